"""The labelling queue, and its way through Label Studio."""

import base64
import csv
import io
import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from sufficio.bundle.classes import Classes
from sufficio.errors import InvalidInputError
from sufficio.log.accuracy import measured_accuracy
from sufficio.log.label_queue import draw_queue, next_to_label
from sufficio.log.label_studio import export_tasks, import_results, labelling_config
from sufficio.log.labels import Chosen
from sufficio.log.pictured import pictured_audits
from tests.log.made_up import DOCK, add_audits, at, frame, hash_of, label, new_log
from tests.support.images import encode, patch_image
from tests.support.logs import rows_of


def queue_of(database, window=DOCK, size=10_000):
    return [audit.id for audit in draw_queue(database, window, size)]


def test_the_order_is_stable_and_only_a_random_label_or_a_skip_moves_it_on(log):
    rows = [frame(n) for n in range(60)]
    add_audits(database := new_log(log), [*rows, gate := frame(1, "gate")], pictured=[*rows, gate])
    order = queue_of(database)
    assert sorted(order) == sorted(row["id"] for row in rows)
    assert order not in ([row["id"] for row in rows], [row["id"] for row in rows[::-1]])
    assert queue_of(database, replace(DOCK, flagged=True, min_risk=0.9)) == order
    first = [row for row in rows if row["id"] == order[0]]
    label(database, first, chosen=Chosen.PICKED)
    assert (next_to_label(database, DOCK).id, next_to_label(database, DOCK, order[:2]).id) == (order[0], order[2])
    label(database, first, chosen=Chosen.RANDOM)
    assert queue_of(database) == order[1:]
    assert next_to_label(database, DOCK, order) is None


def test_a_repeated_image_and_a_retried_request_come_once(log):
    rows = [frame(n, image_hash=hash_of("frozen")) for n in range(30)] + [frame(n, request_id="x") for n in (30, 31)]
    add_audits(database := new_log(log), rows, pictured=rows)
    assert len(queue_of(database)) == 2
    # As when the window has moved on since.
    label(database, rows[20:21], chosen=Chosen.RANDOM)
    assert [audit.request_id for audit in draw_queue(database, DOCK, 9)] == ["x"]


def test_the_queue_follows_the_traffic_and_not_the_pictures(log):
    rows = [frame(n) for n in range(3000)]
    add_audits(database := new_log(log), rows, pictured=rows[:2400:10] + rows[2400:])
    in_alarm = [audit.time >= at(2400) for audit in draw_queue(database, DOCK, 10_000)]
    # The last fifth of the traffic has 71% of the pictures.
    assert len(in_alarm) > 200
    assert (np.mean(in_alarm[:100]), np.mean(in_alarm)) == pytest.approx((0.2, 0.2), abs=0.08)
    assert len(queue_of(database, replace(DOCK, since=at(2400)))) == 600


def test_traffic_from_before_pictures_were_kept_does_not_block_the_queue(log):
    rows = [frame(n) for n in range(2500)]
    add_audits(database := new_log(log), rows, pictured=rows[-500:])
    assert len(queue_of(database)) > 300
    assert next_to_label(database, replace(DOCK, until=at(1999))) is None


def test_the_newest_and_the_oldest_pictures_are_found_however_sparse(log):
    rows = [frame(n) for n in range(2400)] + [frame(2400 + n, image_hash=hash_of("dock-1250")) for n in range(3)]
    add_audits(database := new_log(log), rows, pictured=rows[1100:1300:50])

    def seconds(limit, newest, **window):
        return [int(audit.id[5:]) for audit in pictured_audits(database, replace(DOCK, **window), limit, newest=newest)]

    assert (seconds(3, True), seconds(9, False)) == ([2402, 1200, 1150], [1100, 1150, 1200, 1250])
    assert seconds(2, True, since=at(1000), until=at(1220)) == [1200, 1150]


def annotation(*choices, **fields):
    result = [{"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": list(choices)}}]
    return {"result": result if choices else [], "was_cancelled": False, "ground_truth": False} | fields


def as_json(tasks):
    return json.dumps(tasks).encode()


def flattened(tasks):
    """As Label Studio's converter writes JSON-MIN and CSV: a record for each annotation."""
    for task in tasks:
        for number, each in enumerate(task["annotations"]):
            record = task["data"] | {"annotation_id": number}
            for value in (result["value"] for result in each["result"]):
                record["label"] = value["choices"][0] if len(value["choices"]) == 1 else value
            yield record


def as_json_min(tasks):
    return as_json(list(flattened(tasks)))


def as_csv(tasks):
    records, text = list(flattened(tasks)), io.StringIO()
    writer = csv.DictWriter(text, sorted(records[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict) else v for k, v in each.items()} for each in records)
    return text.getvalue().encode()


@pytest.mark.parametrize("export", [as_json, as_json_min, as_csv])
def test_tasks_go_to_label_studio_and_come_back_as_random_labels(cli, tmp_path, export):
    rows, noise = [frame(n) for n in range(40)], np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    add_audits(database := new_log(log := tmp_path / "log.db"), rows, pictured=rows, picture=encode(noise))
    done = cli("log", "queue", "--source", "dock", "--limit", 5, "-o", tmp_path / "tasks.json", "--log", log)
    tasks = json.loads((tmp_path / "tasks.json").read_text())
    assert ("5 tasks" in done.out, [task["data"]["request_id"] for task in tasks]) == (True, queue_of(database, size=5))
    assert 'value="bad"' in (tmp_path / "tasks-interface.xml").read_text()
    assert set(tasks[0]) | set(tasks[0]["data"]) == {"data", "image", "request_id", "model", "source", "chosen"}
    assert base64.b64decode(tasks[0]["data"]["image"].removeprefix("data:image/png;base64,")) == encode(noise)
    skip = annotation(was_cancelled=True)
    given = [
        [annotation("good")] * 2,
        [skip, annotation("bad")],
        [annotation("good"), annotation("bad")],
        [skip],
        [skip],
    ]
    results = export([task | {"annotations": each} for task, each in zip(tasks, given, strict=True)])
    imported = import_results(database, results)
    assert (imported.labels, imported.conflicting, imported.blank, imported.unmatched) == (2, 1, 2, [])
    (measured,) = measured_accuracy(database, DOCK).values()
    assert (measured.labelled, measured.right) == (2, 1)
    (tmp_path / "results").write_bytes(results)
    assert "1 tasks whose annotators disagree" in cli("log", "feedback", tmp_path / "results", "--log", log).err


@pytest.mark.parametrize("export", [as_json, as_json_min, as_csv])
def test_awkward_class_names_of_a_multi_label_model_survive_the_interface(tmp_path, export):
    classes = Classes(('<a> & "b"', "twin", "twin", "$5", "x;y", "bell\a"), multi_label=True)
    database = new_log(log := tmp_path / "log.db", classes.labels, multi_label=True)
    add_audits(database, rows := [frame(0), frame(1)], pictured=rows, picture=encode(patch_image(), "TIFF"))
    choices = ElementTree.fromstring(labelling_config(classes)).find("Choices")
    assert (choices.get("choice"), len({each.get("value") for each in choices})) == ("multiple", 7)
    *every, none = (each.get("alias") or each.get("value") for each in choices)
    tasks = sorted(json.loads(export_tasks(database, DOCK, 2)), key=lambda task: task["data"]["request_id"])
    assert Image.open(io.BytesIO(base64.b64decode(tasks[0]["data"]["image"].partition(",")[2]))).format == "JPEG"
    tasks[0]["annotations"], tasks[1]["annotations"] = [annotation(*every)], [annotation(none)]
    import_results(database, export(tasks))
    assert [classes.parse(row.true_label).on for row in rows_of(log)] == [set(range(6)), set()]


def test_a_cancelled_choice_is_no_label_and_a_ground_truth_settles_a_dispute(tmp_path):
    add_audits(database := new_log(log := tmp_path / "log.db"), [frame(n) for n in range(30)])
    given = [annotation("bad", was_cancelled=True)], [annotation("good"), annotation("bad", ground_truth=True)]
    tasks = [{"data": {"request_id": f"dock-{n}"}, "annotations": each} for n, each in enumerate(given)]
    import_results(database, as_json(tasks))
    assert [row.true_label for row in rows_of(log)[:2]] == [None, "bad"]
    # These tasks were not the queue's.
    assert measured_accuracy(database, DOCK)["dock"].labelled == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"data": {"image": "a.png"}}]', "task 1: it has no request_id"),
        (b'[{"data": {"request_id": "a"}}]', "no task with a label"),
        (b'[{"data": {"request_id": "a"}, "annotations": [7]}]', "task 1: it holds no choice"),
        (b'[{"request_id": "a", "label": "good"}, {"request_id": "b", "label": "ugly"}]', "task 2: the label 'ugly'"),
        (b'[{"request_id": "a", "la', "not valid JSON"),
        (b"PK\x03\x04\0\0\0\0\xff", "not a text file"),
    ],
)
def test_results_that_cannot_be_used_say_why(tmp_path, content, message):
    with pytest.raises(InvalidInputError, match=message):
        import_results(new_log(tmp_path / "log.db"), content)
