"""Large and untidy label files, many classes, and a SQLite file that leaves its path."""

import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import pytest
import sqlalchemy as sql

from sufficio.bundle import names
from sufficio.bundle.classes import Classes
from sufficio.errors import InvalidInputError, LogError
from sufficio.log import label_import, schema
from sufficio.log.accuracy import measured_accuracy
from sufficio.log.database import LogDatabase
from sufficio.log.label_files import LabelFile, import_labels
from sufficio.log.label_queue import next_to_label
from sufficio.log.pictured import pictured_audits
from sufficio.log.queries import AuditQuery, logged_classes, read_audits
from tests.compatibility.copies import copy_sqlite_log
from tests.log.made_up import add_audits, frame, new_log
from tests.log.test_migrations import refusing_writes
from tests.support.images import patch_image
from tests.support.in_process import metric, served, until
from tests.support.logs import rows_of


def import_text(database, text):
    return import_labels(database, LabelFile(text, "labels.csv"))


def stored(database):
    with database.transaction() as connection:
        return {row.request_id: row.label for row in connection.execute(schema.feedback.select())}


def test_reading_a_label_does_not_go_through_every_class(monkeypatch):
    classes, folded, fold = Classes(tuple(f"kind {n}, sort {n}" for n in range(21_000))), [], names.fold
    assert classes.parse("Sort 7") == 7
    monkeypatch.setattr(names, "fold", lambda text: folded.append(text) or fold(text))
    assert [classes.parse(f"{n}") for n in range(100)] == list(range(100))
    assert len(folded) <= 200


def test_a_large_file_is_stored_in_short_transactions_and_its_last_row_can_refuse_it(log, monkeypatch):
    monkeypatch.setattr(label_import, "_ROWS_AT_ONCE", 100)
    database, text = new_log(log), "request_id,label\n" + "".join(f"r{n},good\n" for n in range(1000))
    for last, message in ("x,ugly", "line 1002: the label 'ugly'"), ("r0,bad", "line 1002: line 2 gives this request"):
        with pytest.raises(InvalidInputError, match=message):
            import_text(database, text + last)
    assert stored(database) == {}
    assert import_text(database, text + "r0,0").labels == 1000
    with database.transaction() as connection:
        assert connection.scalar(sql.select(sql.func.count(schema.feedback.c.time.distinct()))) == 10


def test_memory_does_not_grow_with_the_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(label_import, "_ROWS_AT_ONCE", 100)
    add_audits(database := new_log(tmp_path / "log.db"), [frame(n) for n in range(5000)])
    text = "request_id,label\n" + "".join(f"dock-{n},good\n" for n in range(5000))
    import_text(database, text[:995])
    tracemalloc.start()
    try:
        import_text(database, text)
        assert tracemalloc.get_traced_memory()[1] < 5000 * 200
    finally:
        tracemalloc.stop()


def test_marks_for_no_value_are_passed_over_unless_a_class_has_that_name(log):
    database = new_log(log, labels=("good", "NA"))
    marks = "#N/A", "#n/a", "#NV", "#VALUE!", "#¡REF!", "#DIV/0!", "#NAME?", "N/A", "NULL", "nan", "<NA>", "-", "?"
    rows = [f"r{n},{mark}," for n, mark in enumerate(marks)] + ["#N/A,good,", "a,NA,#N/A", "b,good, PARTS "]
    imported = import_text(database, "\n".join(["request_id,label,model", *rows]))
    assert (imported.blank, stored(database)) == (len(marks) + 1, {"a": "NA", "b": "good"})
    with pytest.raises(InvalidInputError, match="line 2: the log has no model 'ports'; it has parts"):
        import_text(database, "request_id,label,model\na,good,ports")


def test_a_stray_space_may_be_in_the_file_or_in_the_log(log):
    ids = "a", "b ", " c", "d", "d "
    add_audits(database := new_log(log), [frame(n, request_id=each) for n, each in enumerate(ids)])
    imported = import_text(database, 'request_id,label\n" a\u00a0\u200b",good\nb,good\n c,good\nd,good\nd ,bad\ne ,bad')
    assert stored(database) == dict.fromkeys(ids[:4], "good") | {"d ": "bad", "e": "bad"}
    assert imported.unmatched == ["e"]


@pytest.mark.parametrize("change", ["move", "delete", "delete all", "replace", "move folder", "delete folder"])
async def test_a_server_and_a_reader_follow_the_path(colours, tmp_path, caplog, change):
    (folder := tmp_path / "logs").mkdir()
    log, aside, there_before = folder / "log.db", None, []
    async with served([colours], log) as (client, server):
        await client.audit(patch_image(), request_id="before", budget=0)
        await until(lambda: metric(server, "sufficio_log_written_total") == 1)
        reader = LogDatabase.open(log)
        if change == "move":
            aside = log.rename(tmp_path / "aside.db")
        elif change == "move folder":
            aside = folder.rename(tmp_path / "aside") / log.name
        elif change == "delete folder":
            shutil.rmtree(folder)
        elif change == "replace":
            (tmp_path / "other").mkdir()
            there_before = [row.request_id for row in rows_of(copy_sqlite_log(tmp_path))]
            shutil.move(copy_sqlite_log(tmp_path / "other"), log)
        else:
            for file in list(folder.iterdir()) if change == "delete all" else [log]:
                file.unlink()
        await client.audit(patch_image(), request_id="after", budget=0)
        if "folder" in change:
            await until(lambda: not metric(server, "sufficio_log_up"))
            with pytest.raises(LogError, match="no audit log at"):
                logged_classes(reader)
            folder.mkdir()
        await until(lambda: metric(server, "sufficio_log_written_total") == 2)
    assert [row.request_id for row in read_audits(reader, AuditQuery())][::-1] == [*there_before, "after"]
    assert "colours" in {model for model, _ in logged_classes(reader)}
    assert "moved, deleted or replaced" in caplog.text
    with closing(sqlite3.connect(log)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert not aside or [row.request_id for row in rows_of(aside)] == ["before"]


def test_a_released_log_that_may_not_be_changed_gives_accuracy_and_pictures(tmp_path):
    log = copy_sqlite_log(tmp_path)
    with refusing_writes():
        database = LogDatabase.open(log)
        assert (database.has(schema.audits), database.has(schema.candidate_audits)) == (True, False)
        labelled = next(row for row in rows_of(log) if row.true_label)
        window = AuditQuery(model=labelled.model, source=labelled.source)
        assert labelled.source in measured_accuracy(database, window)
        assert next_to_label(database, window) in pictured_audits(database, window, 9, newest=False)
    assert LogDatabase.open(log).has(schema.sampled_images)
