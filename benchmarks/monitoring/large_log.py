"""Makes a log of a million audits in one day, by repeating the rows of a staged window under new ids and times."""

import hashlib
import io
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice
from random import Random

import psycopg

from benchmarks.monitoring import faults
from benchmarks.monitoring.staging import stage, windows
from benchmarks.monitoring.suite import SuiteModel
from sufficio.log.database import LogDatabase

AUDITS, SOURCES, BROKEN = 1_000_000, 100, 10
WINDOW = windows("test")[0]
# The shares of the audits that have a picture, a label, and a candidate's answer.
_PICTURED, _LABELLED, _SHADOWED = 0.01, 0.05, 0.1
_CANDIDATE = "0123456789ab"


def source_name(number):
    return f"cam-{number + 1}"


def fill(location):
    """The first `BROKEN` cameras are blurred for the last six hours."""
    with closing(LogDatabase(location)) as database:
        database.prepare()
    with closing(sqlite3.connect(stage(WINDOW))) as staged:
        staged.row_factory = sqlite3.Row
        known = {
            table: [dict(row) for row in staged.execute(f"SELECT * FROM sufficio_{table}")]
            for table in ("audits", "models", "references")
        }
    is_postgres = location.startswith("postgres")
    with closing(psycopg.connect(location) if is_postgres else sqlite3.connect(location)) as connection:
        connection.execute("SET timezone = 'UTC'" if is_postgres else "PRAGMA cache_size = -1000000")
        insert = _copy if is_postgres else _insert
        insert(connection, "models", [*known["models"], known["models"][0] | {"version": _CANDIDATE}])
        insert(connection, "references", known["references"])
        rows = _rows(known["audits"])
        while batch := list(islice(rows, 50_000)):
            for table in {table for table, _ in batch}:
                insert(connection, table, [row for other, row in batch if other == table])
        connection.commit()
        if is_postgres:
            # As autovacuum would have done in the course of a day.
            connection.autocommit = True
            connection.execute("VACUUM ANALYZE")


def _rows(staged):
    random, start = Random(0), datetime.now(UTC) - timedelta(days=1)
    sound = [row for row in staged if row["source"] not in WINDOW.broken and not row["signal"]]
    alarmed = [row for row in staged if row["source"] in WINDOW.broken and row["signal"]]
    pictures, labels = _pictures(), SuiteModel(WINDOW.model).task.classes
    for index in range(AUDITS):
        is_broken = index % SOURCES < BROKEN and index > 0.75 * AUDITS
        time = f"{start + timedelta(days=1) * (index + 1) / AUDITS:%Y-%m-%d %H:%M:%S.%f}"
        key, image_hash = uuid.UUID(int=random.getrandbits(128)).hex, hashlib.sha256(b"%d" % index).hexdigest()
        own = {"id": key, "request_id": key[::-1], "image_hash": image_hash, "time": time}
        row = random.choice(alarmed if is_broken else sound) | own | {"source": source_name(index % SOURCES)}
        yield "audits", row
        if random.random() < _PICTURED:
            data = random.choice(pictures[is_broken])
            yield "images", {"hash": image_hash, "time": time, "size": len(data), "data": data}
        if random.random() < _LABELLED:
            label = {"label": random.choice(labels), "chosen": "random"}
            yield "feedback", {"request_id": row["request_id"], "model": row["model"], "time": time} | label
        if random.random() < _SHADOWED:
            other = random.choice(sound) if random.random() < 0.2 else row
            yield "candidate_audits", other | own | {"source": row["source"], "version": _CANDIDATE, "monitored": 0}


def _pictures():
    def encoded(file, change):
        faults.changed(file, change, 0).save(buffer := io.BytesIO(), "JPEG", quality=90)
        return buffer.getvalue()

    files = [file for file, _ in SuiteModel(WINDOW.model).images("test")[:50]]
    return [[encoded(file, change) for file in files] for change in ("clean", WINDOW.what)]


def _insert(connection, table, rows):
    names = ", ".join(rows[0]), ", ".join(f":{name}" for name in rows[0])
    connection.executemany(f"INSERT INTO sufficio_{table} ({names[0]}) VALUES ({names[1]})", rows)


def _copy(connection, table, rows):
    with connection.cursor().copy(f"COPY sufficio_{table} ({', '.join(rows[0])}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(list(row.values()))
