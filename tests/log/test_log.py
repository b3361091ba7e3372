"""The audit log and feedback, in SQLite and in PostgreSQL."""

import csv
import hashlib
import resource
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import grpc
import numpy as np
import psycopg
import pytest

from sufficio.inputs.datasets import read_dataset
from sufficio.log import schema
from sufficio.log.database import LogDatabase
from sufficio.log.queries import read_image
from sufficio.log.retention import Retention, prune
from sufficio_client import Client, decode_mask
from tests.support.images import encode, patch_image
from tests.support.logs import rows_of
from tests.support.postgres import PASSWORD
from tests.support.servers import free_port, running_server, wait_until
from tests.support.traffic import scene, scenes

HOSTILE = "=cmd|'/c calc'!A1\"; DROP TABLE sufficio_audits; --\n<b>é"


def fill(bundle, log, count, *arguments):
    """Request N has the id rN, and comes from camera N mod 2."""
    with running_server(bundle, "--log", log, *arguments) as server, Client(server.address) as client:
        for index, image in enumerate(scenes(1000, count)):
            client.audit(image, request_id=f"r{index}", source=f"camera-{index % 2}")


def test_a_row_holds_the_audit_and_no_image(calibrated, log):
    image = scene(1)[0]
    with running_server(calibrated, "--log", log) as server, Client(server.address) as client:
        answer = client.audit(image, source=HOSTILE, request_id="a\0b", return_mask=True)
        client.audit(image, unmonitored=True)
        assert PASSWORD not in str(client.get_settings())
    (row,) = rows_of(log)
    assert (row.source, row.request_id, row.version) == (HOSTILE, "a\ufffdb", answer.model.version)
    assert (row.area, row.percentile, row.error_risk) == (answer.mps.area, answer.mps.percentile, answer.error_risk)
    assert (row.unpack_mask() * np.uint8(255)).tobytes() == decode_mask(answer.mps.mask)
    assert abs(row.time - datetime.now(UTC)) < timedelta(minutes=5)
    assert row.image_hash == hashlib.sha256(image).hexdigest()
    assert (row.crop, read_image(LogDatabase.open(log), row.image_hash)) == (None, None)


def test_feedback_is_idempotent_reaches_any_replica_and_may_come_first(calibrated, log):
    with (
        running_server(calibrated, "--log", log) as first,
        running_server(calibrated, "--log", log) as second,
        Client(first.address) as here,
        Client(second.address) as there,
    ):

        def measured(labelled, right):
            counts = "sufficio_labelled_audits", "sufficio_labelled_right_audits"
            wait_until(lambda: [second.metric(name, model="colours") for name in counts] == [labelled, right])

        there.feedback("early", "RED")
        for request_id in ("early", "late", "late"):
            here.audit(patch_image(), request_id=request_id)
        wait_until(lambda: first.metric("sufficio_log_written_total") == 3)
        for _ in range(3):
            there.feedback("late", "blue")
        measured(2, 1)
        here.feedback("late", 1)
        there.feedback("late", 1)
        measured(2, 2)
        assert 0 < second.metric("sufficio_labelled_estimated_accuracy") < 1
        for arguments, message in ((("late", "green"), "neither a class name"), (("", "red"), "request_id")):
            with pytest.raises(grpc.RpcError, match=message) as refusal:
                there.feedback(*arguments)
            assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_feedback_without_a_log_says_so(client):
    with pytest.raises(grpc.RpcError, match="--log") as refusal:
        client.feedback("a", "red")
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION


def test_an_outage_fails_no_prediction_and_every_audit_is_written_or_counted(colours, postgres, tmp_path):
    log = postgres.new_database()
    postgres.stop()
    with (
        (tmp_path / "messages").open("w") as messages,
        running_server(colours, "--log", log, "--log-buffer-megabytes", 0.1, stderr=messages) as server,
        Client(server.address) as client,
    ):
        for outage in range(2):
            try:
                wait_until(lambda: client.audit(patch_image(), budget=0) and not server.metric("sufficio_log_up"))
                assert all(client.audit(image, budget=0).prediction.label for image in scenes(0, 60))
                with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                    client.feedback("a", "red")
            finally:
                postgres.start()
            wait_until(lambda: server.metric("sufficio_log_up") and not server.metric("sufficio_log_buffered"))
            if outage == 0:
                postgres.stop()
        dropped = server.metric("sufficio_log_dropped_total")
        answered = server.metric("sufficio_requests_total", code="OK")
    assert 0 < dropped == answered - len(rows_of(log))
    assert "wait in memory" in (tmp_path / "messages").read_text()
    assert PASSWORD not in (tmp_path / "messages").read_text()


def test_a_full_disk_fails_no_prediction_and_loses_nothing(colours, tmp_path):
    log = str(tmp_path / "log.db")
    with running_server(colours, "--log", log, stderr=subprocess.DEVNULL) as server, Client(server.address) as client:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, -1))
        assert all(client.audit(image).prediction.label for image in scenes(0, 20))
        wait_until(lambda: not server.metric("sufficio_log_up"))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    assert len(rows_of(log)) == 20


def test_replicas_may_make_the_tables_at_once(log):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: LogDatabase(log).prepare(), range(6)))
    assert rows_of(log) == []


def test_retention_by_count_bytes_and_age(colours, log):
    fill(colours, log, 12, "--log-images", "originals")
    database, rows = LogDatabase.open(log), rows_of(log)
    sizes = [len(read_image(database, row.image_hash)) for row in rows]
    prune(database, Retention(days=1, audits=5, image_bytes=sum(sizes[-3:])))
    assert [row.request_id for row in rows_of(log)] == ["r7", "r8", "r9", "r10", "r11"]
    assert [read_image(database, row.image_hash) is not None for row in rows] == [False] * 9 + [True] * 3
    with running_server(colours, "--log", log, "--log-days", 1e-9):
        wait_until(lambda: rows_of(log) == [])


def test_a_later_schema_and_a_wrong_place_are_refused(cli, colours, tmp_path):
    LogDatabase(log := str(tmp_path / "log.db")).prepare()
    with sqlite3.connect(log) as connection:
        connection.execute(f"UPDATE {schema.versions.name} SET version = 99")
    ports = "--grpc", "127.0.0.1:0", "--metrics", "127.0.0.1:0"
    assert "schema version 99" in cli("serve", colours, "--log", log, *ports).err
    assert "schema version 99" in cli("report", "--log", log).err
    assert "no audit log at" in cli("report", "--log", tmp_path / "typo.db").err
    assert not (tmp_path / "typo.db").exists()


def test_labels_import_as_spreadsheets_save_them(cli, calibrated, log, tmp_path):
    fill(calibrated, log, 4)
    truths, file = [scene(1000 + index)[1] for index in range(3)], tmp_path / "labels.csv"
    text = "Labels from May;\r\n\r\nRequest ID;LABEL\r\n"
    text += f"r0;{truths[0].upper()}\r\nr1; {truths[1]}\r\n;\r\nr2;0\r\nr3;\r\nlost;red\r\n"
    file.write_text(text, encoding="utf-8-sig")
    for _ in range(2):
        result = cli("log", "feedback", file, "--log", log, "--random")
        assert ("66.7% right (2 of 3)" in result.out, "1 match no audit yet, such as 'lost'" in result.err) == (
            True,
            True,
        )
    for bad, message in (
        ("r3,red\nr2,green", "line 3: the label 'green'"),
        ("r3,red\nr3,blue", "line 2 gives this request another"),
    ):
        file.write_text(f"request_id,label\n{bad}\n")
        assert message in cli("log", "feedback", file, "--log", log).err
    assert sum(row.true_label is not None for row in rows_of(log)) == 3


def test_an_export_is_a_data_set_and_its_text_is_safe_and_survives(cli, calibrated, log, tmp_path):
    fill(calibrated, log, 6, "--log-images", "originals")
    with (
        running_server(calibrated, "--log", log, "--log-images", "originals") as server,
        Client(server.address) as client,
    ):
        client.audit(patch_image(), request_id="-1+1", source=HOSTILE)
        client.feedback("-1+1", "blue")
    assert cli("log", "export", "--log", log, "-o", tmp_path / "all").status == 0
    newest, *others = read_dataset(tmp_path / "all")
    assert (newest.label, newest.file.suffix, {row.label for row in others}) == ("blue", ".png", {None})
    assert [row.file.read_bytes() for row in others] == scenes(1000, 6)[::-1]
    cells = next(csv.DictReader((tmp_path / "all/labels.csv").open(encoding="utf-8-sig", newline="")))
    assert (cells["request_id"], cells["source"]) == ("'-1+1", f"'{HOSTILE}")
    assert "match no audit" not in cli("log", "feedback", tmp_path / "all/labels.csv", "--log", log).err
    assert "is in use" in cli("log", "export", "--log", log, "-o", tmp_path / "all").err

    rows = rows_of(log)
    for index, (arguments, expected) in enumerate(
        [
            (["--source", "camera-1"], 3),
            (["--labelled"], 1),
            (["--since", "1h", "--limit", 2], 2),
            (["--until", rows[1].time.isoformat()], 2),
            (["--class", "Red"], sum(row.label == "red" for row in rows)),
            (["--max-percentile", 50], sum(row.percentile <= 50 for row in rows)),
        ]
    ):
        cli("log", "export", "--log", log, "-o", tmp_path / str(index), *arguments)
        assert len(read_dataset(tmp_path / str(index))) == expected
    assert "It has 7 of colours" in cli("log", "export", "--log", log, "--until", "2d", "-o", tmp_path / "none").err


def test_an_export_finds_the_users_own_copies(cli, colours, tmp_path):
    fill(colours, log := str(tmp_path / "log.db"), 2)
    with running_server(colours, "--log", log) as server, Client(server.address) as client:
        client.audit(patch_image())
    bare = cli("log", "export", "--log", log, "-o", tmp_path / "bare")
    assert (bare.status, "--log-images originals" in bare.err) == (1, True)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/renamed.png").write_bytes(scene(1000)[0])
    (tmp_path / "mine/sent-as-pixels.bmp").write_bytes(encode(patch_image(), "BMP"))
    found = cli("log", "export", "--log", log, "-o", tmp_path / "found", "--images", tmp_path / "mine")
    assert ("2 audits with their images" in found.out, "1 with no image" in found.err) == (True, True)


def test_a_row_that_the_database_refuses_is_dropped_alone(colours, postgres):
    log = postgres.new_database("TEMPLATE template0 ENCODING LATIN1")
    with running_server(colours, "--log", log) as server, Client(server.address) as client:
        for source in ("first", "カメラ", "last"):
            client.audit(patch_image(), source=source, budget=0)
        wait_until(lambda: server.metric("sufficio_log_dropped_total") == 1)
    assert [row.source for row in rows_of(log)] == ["first", "last"]


def test_a_locked_database_counts_as_down_and_does_not_hold_up_a_stop(colours, postgres):
    log = postgres.new_database()
    with (
        running_server(colours, "--log", log) as server,
        Client(server.address) as client,
        psycopg.connect(log) as lock,
    ):
        lock.execute("LOCK TABLE sufficio_audits, sufficio_feedback")
        client.audit(patch_image())
        wait_until(lambda: not server.metric("sufficio_log_up"))
        server.process.terminate()
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("location", ["postgresql://me@corp:SECRET@127.0.0.1:PORT/db", "host=db password='SECRET too'"])
def test_no_form_of_password_reaches_a_message(cli, location):
    message = cli("report", "--log", location.replace("PORT", str(free_port()))).err
    assert ("***" in message, "SECRET" in message, "no audit log at" in message) == (True, False, False)
