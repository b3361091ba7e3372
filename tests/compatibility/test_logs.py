"""Schema 1 logs, and a folder exported from one, open whole."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sufficio.log.database import LogDatabase
from sufficio.log.queries import logged_classes, read_logged_reference
from tests.compatibility.copies import FORMAT_1, copy_bundle, copy_postgres_log, copy_sqlite_log
from tests.support.images import patch_image
from tests.support.in_process import served
from tests.support.logs import rows_of

EXPORT = FORMAT_1 / "export"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.external)])
def old_log(request, tmp_path):
    """The two hold the same rows."""
    if request.param == "sqlite":
        return copy_sqlite_log(tmp_path)
    return copy_postgres_log(request.getfixturevalue("postgres"))


def stored_audits():
    """Oldest first, and read with none of Sufficio's code."""
    with closing(sqlite3.connect(f"{(FORMAT_1 / 'log.db').as_uri()}?immutable=1", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        rows = [dict(row) for row in connection.execute("SELECT * FROM sufficio_audits ORDER BY time")]
    for row in rows:
        row["time"] = datetime.fromisoformat(row["time"]).replace(tzinfo=UTC)
        row |= {name: json.loads(row[name]) for name in ("regions", "geometry", "peak", "alarms")}
    return rows


def table(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def assert_holds_the_old_rows(folder):
    new = {row["request_id"]: row for row in table(folder / "labels.csv")}
    for old in table(EXPORT / "labels.csv"):
        assert old.items() <= new[old["request_id"]].items()
        assert (folder / old["file"]).read_bytes() == (EXPORT / old["file"]).read_bytes()


def test_every_column_is_read(old_log):
    for audit, stored in zip(rows_of(old_log), stored_audits(), strict=True):
        assert {name: getattr(audit, name) for name in stored} == stored
        if audit.area:
            assert audit.unpack_mask().mean() == pytest.approx(audit.area)
    database, first = LogDatabase.open(old_log), stored_audits()[0]
    assert logged_classes(database)["calibrated", first["version"]].labels == ("nothing", "red", "blue")
    assert read_logged_reference(database, first["reference_id"]).reference.images == 40


def test_an_export_gives_every_row_label_and_image(old_log, cli, tmp_path):
    done = cli("log", "export", "--log", old_log, "-o", tmp_path / "out")
    assert done.status == 0, done.err
    assert_holds_the_old_rows(tmp_path / "out")


async def test_a_server_appends_and_loses_nothing(old_log, cli, tmp_path):
    async with served([copy_bundle("calibrated", tmp_path)], old_log, log_images="originals") as (client, _):
        # Its label has waited in the sample for this audit.
        await client.audit(FORMAT_1 / "images/blue.png", request_id="early")
        await client.audit(patch_image(), request_id="new")
        await client.feedback("new", "red")
    assert cli("log", "export", "--log", old_log, "-o", tmp_path / "out").status == 0
    assert_holds_the_old_rows(tmp_path / "out")
    labels = {row["request_id"]: row["label"] for row in table(tmp_path / "out/labels.csv")}
    assert (len(labels), labels["early"], labels["new"]) == (8, "blue", "red")
    references = {audit.request_id: audit.reference_id for audit in rows_of(old_log)}
    assert references["new"] == references["red"]


def test_an_old_export_goes_back_as_feedback(old_log, cli):
    done = cli("log", "feedback", EXPORT / "labels.csv", "--log", old_log, "--random")
    assert done.status == 0, done.err
    assert "(2 of 3)" in done.out
    assert "(1 of 1)" in done.out
    assert "match no audit" not in done.err


def test_an_old_export_is_a_data_set(cli, tmp_path):
    folder = shutil.copytree(EXPORT, tmp_path / "export")
    done = cli("audit", copy_bundle("calibrated", tmp_path), folder, "--json", "--budget", 0, "--threads", 1)
    assert done.status == 0, done.err
    files = {Path(json.loads(line)["file"]).name for line in done.out.splitlines()}
    assert files == {file.name for file in (EXPORT / "images").iterdir()}


def test_a_report_is_written(cli, tmp_path):
    done = cli("report", "--log", copy_sqlite_log(tmp_path), "--model", "calibrated", "-o", tmp_path / "page.html")
    assert done.status == 0, done.err
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert stored_audits()[0]["version"] in page
    assert "quai n° 2" in page
