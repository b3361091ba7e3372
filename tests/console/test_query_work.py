"""A query that SQLite plans badly reads the whole log for each of its rows. Steps are counted, so nothing is timed."""

import sqlite3
from contextlib import closing
from urllib.parse import urljoin

import sqlalchemy as sql

import sufficio
from sufficio.console.visits import link
from tests.support.cameras import FIRST, THIRD
from tests.support.servers import fetch

_COPIES = 100
_STEPS_FOR_AN_AUDIT = 400


def multiply(log):
    """Every audit many times over, with a label and a candidate's answer for one in ten. Gives their number."""
    with closing(sqlite3.connect(log)) as connection, connection:
        names = [row[1] for row in connection.execute("PRAGMA table_info(sufficio_audits)")]
        changed = {name: f"substr({name}, 4) || n" for name in ("id", "request_id", "image_hash")}
        changed |= {
            "time": "strftime('%Y-%m-%d %H:%M:%f000', time, -n || ' minutes')",
            "crop": "NULL",
            "evidence": "NULL",
        }
        connection.execute(
            f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {_COPIES}) "
            f"INSERT INTO sufficio_audits SELECT {', '.join(changed.get(name, name) for name in names)} "
            "FROM sufficio_audits, copies"
        )
        some = "FROM sufficio_audits WHERE rowid % 10 = 0"
        connection.execute(
            f"INSERT OR IGNORE INTO sufficio_feedback SELECT request_id, model, label, time, 'random' {some}"
        )
        connection.execute(f"INSERT INTO sufficio_candidate_audits SELECT * {some}")
        return connection.execute("SELECT count(*) FROM sufficio_audits").fetchone()[0]


def test_no_page_does_more_than_a_few_passes_over_the_log(console, faults_log, tmp_path):
    most, steps = _STEPS_FOR_AN_AUDIT * multiply(faults_log), []

    def count_steps(connection, _):
        # Returning true stops the query, so that a bad plan fails at once.
        connection.set_progress_handler(lambda: steps.append(1000) or len(steps) * 1000 > most, 1000)

    pages = [link(name, source=source) for name in ("incident", "source", "label") for source in (FIRST, THIRD)]
    sql.event.listen(sql.pool.Pool, "connect", count_steps)
    try:
        with console(faults_log) as url:
            for page in ("", "requests?risk=100&band=in", "compare", "find?q=known", *pages):
                steps.clear()
                assert fetch(urljoin(url, page))[0] == 200, page
        steps.clear()
        sufficio.report(log=faults_log, output=tmp_path / "report.html")
        assert 0 < sum(steps) <= most
    finally:
        sql.event.remove(sql.pool.Pool, "connect", count_steps)
