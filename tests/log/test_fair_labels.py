"""Which labels count towards accuracy: in the console's figures, the metrics and `log feedback`."""

import csv
from dataclasses import replace

import pytest

from sufficio.log import accuracy
from sufficio.log.accuracy import MeasuredAccuracy, measured_accuracy
from sufficio.log.database import LogDatabase
from sufficio.log.label_tally import tally_labels
from sufficio.log.labels import Chosen, how_chosen
from sufficio.log.metrics import LogMetrics
from sufficio.log.queries import AuditQuery
from sufficio.monitor.confidence_sequence import confidence_sequence
from tests.log.made_up import DOCK, add_audits, at, frame, label, new_log
from tests.support.in_process import served
from tests.support.traffic import scenes

PARTS = AuditQuery(model="parts")


def gauges_of(database):
    metrics = LogMetrics(lambda: True, lambda: 0)
    metrics.set_tallies(tally_labels(database, at(-3600)))
    samples = (sample for family in metrics.collect() for sample in family.samples)
    return {each.name.removeprefix("sufficio_"): each.value for each in samples}


def test_picked_labels_never_pass_for_accuracy(log, cli, tmp_path):
    add_audits(database := new_log(log), rows := [frame(n) for n in range(200)])
    label(database, rows[5::10], "bad")
    assert measured_accuracy(database, PARTS) == {"dock": MeasuredAccuracy(other_labels=20)}
    (file := tmp_path / "picked.csv").write_text("request_id,label\ndock-5,bad\n")
    printed = cli("log", "feedback", file, "--log", log).out
    assert ("%" in printed, "20 labels were not drawn at random" in printed) == (False, True)
    gauges = gauges_of(database)
    assert (gauges["labelled_accuracy_low"], gauges["labelled_accuracy_high"]) == (0, 1)

    file.write_text("request_id,label\n" + "".join(f"dock-{n},{'good' if n else 'bad'}\n" for n in range(0, 100, 10)))
    assert "source dock: 90.0% right (9 of 10)" in cli("log", "feedback", file, "--log", log, "--random").out
    bounds, gauges = confidence_sequence(9, 10), gauges_of(database)
    assert measured_accuracy(database, PARTS) == {"dock": MeasuredAccuracy(10, 9, 0.9, *bounds, other_labels=20)}
    assert (gauges["labelled_audits"], gauges["labelled_right_audits"], gauges["source_labelled_audits"]) == (30, 9, 10)
    assert (gauges["labelled_accuracy_low"], gauges["source_labelled_accuracy_high"]) == bounds


def test_a_check_of_nearly_everything_counts_and_is_widened_by_what_it_left_out(log):
    add_audits(database := new_log(log), rows := [frame(n) for n in range(200)])
    label(database, rows[:80])
    label(database, rows[80:95], "bad", Chosen.PICKED)
    low, high = confidence_sequence(80, 95)
    (checked,) = measured_accuracy(database, replace(DOCK, until=at(99))).values()
    assert (checked.labelled, checked.right, checked.other_labels) == (95, 80, 0)
    assert (checked.low, checked.high) == pytest.approx((0.95 * low, 0.95 * high + 0.05))
    assert measured_accuracy(database, DOCK) == {"dock": MeasuredAccuracy(other_labels=95)}
    # The metrics allow for labels that are still on their way.
    assert gauges_of(database)["source_labelled_audits"] == 95


def test_a_file_that_labels_all_of_a_long_stretch_gives_the_accuracy_of_that_stretch(cli, tmp_path):
    add_audits(new_log(log := tmp_path / "log.db"), [frame(n) for n in range(400)])
    for count, is_accuracy in (20, False), (150, True):
        (file := tmp_path / "check.csv").write_text(
            "request_id,label\n" + "".join(f"dock-{n},0\n" for n in range(count))
        )
        printed = cli("log", "feedback", file, "--log", log).out
        assert ("100.0% right" in printed, f"to {at(count - 1):%Y-%m-%d %H:%M}" in printed) == (is_accuracy,) * 2


def test_only_the_windows_audits_count_and_a_retry_counts_once(log):
    rows = [frame(0), frame(1), frame(2, request_id="dock-1"), frame(3, "gate"), frame(4, version="v0"), frame(9)]
    add_audits(database := new_log(log), rows)
    label(database, rows, chosen=Chosen.RANDOM)
    window = AuditQuery(at(1), at(8), "parts", "v1", flagged=True)
    assert {source: each.labelled for source, each in measured_accuracy(database, window).items()} == {
        "dock": 1,
        "gate": 1,
    }
    assert measured_accuracy(database, replace(window, model="another")) == {}


def test_a_correction_keeps_a_label_random_and_a_draw_makes_it_so(log):
    add_audits(database := new_log(log), rows := [frame(n) for n in range(50)])
    label(database, rows[:2], "good", Chosen.RANDOM)
    label(database, rows[:1], "bad")
    label(database, rows[1:4], "bad", Chosen.PICKED)
    label(database, rows[2:3], "bad", Chosen.RANDOM)
    (measured,) = measured_accuracy(database, DOCK).values()
    assert (measured.labelled, measured.right, measured.other_labels) == (3, 0, 1)


def test_very_many_labels_are_measured_on_a_part_of_the_audits(log, monkeypatch):
    monkeypatch.setattr(accuracy, "_MOST_MATCHED", 600)
    checked, picked, quiet = (
        [frame(n, name) for n in range(size)] for name, size in (("a", 1000), ("b", 1000), ("c", 9))
    )
    add_audits(database := new_log(log), checked + picked + quiet)
    label(database, checked[:800] + quiet)
    label(database, checked[800:] + picked[:500], "bad")
    label(database, picked[-7:], "good", Chosen.RANDOM)
    measured = measured_accuracy(database, PARTS)
    assert measured["a"].labelled == 200
    assert 0.6 < measured["a"].low < 0.8 < measured["a"].high < 0.95
    assert (measured["b"].labelled, measured["b"].right, measured["c"].labelled) == (7, 7, 9)
    assert measured["b"].other_labels == pytest.approx(500, abs=100)


async def test_a_client_declares_a_random_label_and_an_export_says_so(colours, cli, tmp_path):
    async with served([colours], log := tmp_path / "log.db", log_images="originals") as (client, _):
        for number, image in enumerate(scenes(0, 3)):
            await client.audit(image, request_id=f"r{number}", budget=0)
        await client.feedback("r0", "red", random=True)
        await client.feedback("r1", "red")
    assert how_chosen(LogDatabase.open(log), ["r0", "r1"]) == {("r0", "colours"): "random", ("r1", "colours"): None}
    cli("log", "export", "--log", log, "-o", tmp_path / "out")
    with (tmp_path / "out/labels.csv").open(encoding="utf-8-sig", newline="") as stream:
        assert [row["chosen"] for row in csv.DictReader(stream)] == ["", "", "random"]
