"""Multi-label models, from export to the report."""

import csv
import json
import math

import grpc
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sufficio
from sufficio.audit.multi_label import LabelSet, MultiLabelRule
from sufficio.bundle.classes import Classes
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ExportError
from sufficio.inputs.datasets import read_dataset
from sufficio.inputs.truths import truths_of
from sufficio.log.database import LogDatabase
from sufficio.log.label_tally import tally_labels
from sufficio_client import summarize
from sufficio_export.thresholds import read_threshold
from tests.support.few_classes import TAGS, tagged, tagger, write_tagged
from tests.support.images import encode
from tests.support.in_process import metric, served
from tests.support.logs import rows_of
from tests.support.models import colour_model


@pytest.fixture(scope="module")
def tags(make_bundle, tmp_path_factory):
    bundle = make_bundle(tagger(), "tags", labels=TAGS)
    sufficio.calibrate(bundle, write_tagged(tmp_path_factory.mktemp("data") / "tagged"), threads=1)
    return bundle


def mean_of_two_sigmoids(b, scores):
    logits = b.op("Add", scores, b.const([-5, -1, -1]))
    return b.op("Mul", b.op("Add", b.op("Sigmoid", logits), b.op("Sigmoid", logits)), b.const(0.5))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (tagger(), {}),
        (tagger(sigmoid=False), {"multi_label": True}),
        (tagger(), {"black_box": True}),
        (colour_model(tail=mean_of_two_sigmoids), {}),
    ],
    ids=["sigmoid", "logits", "black box", "ensemble"],
)
def test_each_label_is_on_or_off_and_the_strongest_is_explained(make_bundle, model, options):
    auditor = sufficio.Auditor.load(make_bundle(model, labels=TAGS, **options))
    both, neither = auditor.audit(tagged(1, "red", "blue")), auditor.audit(tagged(1))
    assert (both.multi_label.on, both.prediction.label, both.multi_label.explained.label) == (
        ("red", "blue"),
        "red",
        "red",
    )
    assert (both.mps.status, both.mps.mask[24:].any()) == ("found", False)
    assert (neither.multi_label.on, neither.prediction.index, neither.prediction.label) == ((), 3, "no label")
    assert [label.margin for label in neither.multi_label.labels] == pytest.approx([4, 1, 1], abs=1e-3)
    assert neither.band.margin == pytest.approx(1, abs=1e-3)

    blue = auditor.audit(tagged(1, "red", "blue"), target="Blue")
    assert (blue.prediction.label, blue.multi_label.explained.label, blue.mps.mask[:24].any()) == ("red", "blue", False)
    assert max(blue.regions, key=lambda region: region.ior).name.startswith("bottom")


@given(st.lists(st.tuples(st.floats(-30, 30, width=32), st.floats(0.01, 0.99)), min_size=2, max_size=6))
def test_the_rule_agrees_with_sigmoids_and_thresholds(pairs):
    logits, thresholds = np.float32([logit for logit, _ in pairs]), tuple(threshold for _, threshold in pairs)
    rule, count = MultiLabelRule(None, thresholds), len(pairs)
    on = [index for index, (logit, threshold) in enumerate(pairs) if 1 / (1 + math.exp(-logit)) > threshold]
    if rule.answer_margin(logits) > 1e-6:
        assert [index for index in rule.classes_given(logits) if index < count] == on
        assert rule.ranking(logits)[0] in (on or [count])
        for given_class in (*rule.classes_given(logits), rule.ranking(logits)[0]):
            assert rule.margin(logits, given_class) >= rule.answer_margin(logits)
            assert all(rule.margin(logits, rival) < 0 for rival in rule.rivals(logits, given_class))


def test_on_the_rival_baseline_no_label_and_a_label_that_is_off_have_an_mps_too(tags):
    auditor = sufficio.Auditor.load(tags)
    cases = [(("red",), None, "red", "not red"), ((), None, "no label", "red"), (("red",), 2, "not blue", "blue")]
    for on, target, explained, rival in cases:
        audit = auditor.audit(tagged(500, *on), target=target, return_evidence=True)
        assert (audit.multi_label.explained.label, audit.mps.rival.label, audit.mps.status) == (
            explained,
            rival,
            "found",
        )
        assert (audit.mps.percentile is None) == (target is not None)
        passed, bare = (
            auditor.audit(each, target=target, budget=0) for each in (audit.mps.evidence, audit.mps.evidence_background)
        )
        assert passed.multi_label.explained.label == explained != bare.multi_label.explained.label


def test_thresholds_move_each_label_and_the_version(cli, tags, tmp_path):
    (tmp_path / "thresholds.csv").write_text("Label;Threshold\nBLUE;0,2\n")
    (tmp_path / "names.txt").write_text("\n".join(TAGS))
    options = ("--labels", tmp_path / "names.txt", "--threshold", tmp_path / "thresholds.csv")
    done = cli(
        "export",
        tags.parent / "source.onnx",
        "-o",
        tmp_path / "low",
        *options,
        "--check",
        write_tagged(tmp_path / "d", 8),
    )
    # Blue is now always on, which is right for half of the images.
    assert "50.0% (4 of 8 with every label right)" in done.out
    labels = sufficio.Auditor.load(tmp_path / "low").audit(tagged(0)).multi_label.labels
    assert [(each.threshold, each.on, each.flagged) for each in labels[1:]] == [(0.5, False, False), (0.2, True, True)]
    assert labels[2].margin == pytest.approx(math.log(4) - 1, abs=1e-3)
    assert open_bundle(tmp_path / "low").version != open_bundle(tags).version


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "label,threshold\nred,0.3\nblue,0.75\n"),
        ("t.csv", "\ufeffThresholds of May\n\nTag\tThreshold\tNote\r\nBlue\t75%\tnew\r\nRed\t30%\t\r\n"),
        ("t.csv", "red,0.3\nblue,0.75\n"),
        ("t.csv", 'red;0,3\n"blue";0,75\n'),
        ("t.txt", "0.5\n0.3\n\n0.75\n"),
        ("t.txt", "red: 0.3\nblue 0.75\n"),
        ("t.json", '{"red": 0.3, "2": 0.75}'),
        ("t.json", "[0.5, 0.3, 0.75]"),
    ],
)
def test_a_file_of_thresholds_as_people_write_it(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_threshold(tmp_path / name).for_labels(TAGS) == (0.5, 0.3, 0.75)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5\n0.3\n", "has 2 thresholds, and the model has 3"),
        ("label,threshold\ngreen,0.3\n", "'green' is neither"),
        ("label,threshold\nred,0.3\nblue,30\n", "line 3"),
        ("label,threshold\nred,0.3\nRed,0.4\n", "two thresholds"),
        ("label,threshold\nred,nan\n", "between 0 and 1"),
        ("", "has no thresholds"),
    ],
)
def test_a_bad_file_of_thresholds_is_refused(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(sufficio.InvalidInputError, match=message):
        read_threshold(tmp_path / "t.csv").for_labels(TAGS)


def test_what_does_not_go_with_it_is_refused(cli, tags, auditor, make_bundle, tmp_path):
    with pytest.raises(ExportError, match="softmax"):
        make_bundle(colour_model(tail="Softmax"), multi_label=True)
    onnx.save(colour_model(), tmp_path / "plain.onnx")
    with pytest.raises(ExportError, match="add --multi-label"):
        sufficio.export(tmp_path / "plain.onnx", tmp_path / "plain", threshold={"1": 0.3})
    with pytest.raises(sufficio.InvalidInputError, match="target is for a multi-label model"):
        auditor.audit(tagged(0), target="red")
    data = write_tagged(tmp_path / "data", 4)
    assert "'green' is neither" in cli("audit", tags, data, "--target", "green").err
    assert "is multi-label" in cli("study", "regions", tags, data, "-o", tmp_path / "study.html").err
    assert "is multi-label" in cli("repair", "mid", tags, data, "-o", tmp_path / "repaired").err
    cli("audit", tags, data, "--target", "red", "-o", tmp_path / "audits.jsonl")
    assert "another --target" in cli("audit", tags, data, "-o", tmp_path / "audits.jsonl").err


@pytest.mark.parametrize(
    ("text", "on"),
    [
        ("red", {1}),
        ("Red; blue", {1, 2}),
        ("red|2", {1, 2}),
        ("['red', 'blue']", {1, 2}),
        ("red blue", {1, 2}),
        ("None", set()),
    ],
)
def test_true_labels_as_people_write_them(text, on):
    assert Classes(TAGS, multi_label=True).parse(text) == LabelSet(frozenset(on))


def test_a_blank_or_unsure_cell_leaves_that_label_unknown(tmp_path):
    (tmp_path / "labels.csv").write_text("file,red,blue\na.png,1.0,-1\nb.png,-1,0\nc.png,,1\nd.png,,\n")
    truths = truths_of(read_dataset(tmp_path, keep_cells=True), Classes(TAGS, multi_label=True))
    assert truths == [LabelSet({1}, {0, 2}), LabelSet(set(), {0}), LabelSet({2}, {0, 1}), None]


def test_calibration_counts_an_answer_as_wrong_if_any_label_is(tags, copy_of, tmp_path):
    data = write_tagged(tmp_path / "data", 40)
    rows = list(csv.reader((data / "labels.csv").read_text().splitlines()))
    for row in rows[1:11]:
        row[2] = str(1 - int(row[2]))
    (data / "labels.csv").write_text("\n".join(map(",".join, rows)))
    result = sufficio.calibrate(copy_of(tags), data)
    assert (result.held_out.labelled, result.held_out.errors) == (40, 10)
    assert [(each.label, each.images, each.found) for each in result.classes] == [
        ("red", 20, 1),
        ("blue", 10, 1),
        ("no label", 10, 1),
    ]


async def test_it_is_served_monitored_labelled_and_reported(cli, tags, log, tmp_path):
    async with served([tags], log, log_images="originals") as (client, server):
        both = await client.audit(encode(tagged(500, "red", "blue")), request_id="both")
        neither = await client.audit(encode(tagged(501)), request_id="neither")
        aimed = await client.audit(encode(tagged(502, "red")), request_id="aimed", target="blue")
        await client.feedback("both", ["blue", "red"])
        await client.feedback("neither", [])
        with pytest.raises(grpc.RpcError) as refusal:
            await client.feedback("aimed", "red; green")
        assert (await client.list_models())[0].multi_label
    assert "'green' is neither" in refusal.value.details()
    assert [summarize(each).labels_on for each in (both, neither, aimed)] == [("red", "blue"), (), ("red",)]
    assert [summarize(each).explained for each in (neither, aimed)] == ["no label", "not blue"]
    # An area for another class than the predicted one has no place among the reference's.
    assert (metric(server, "sufficio_margin_rank_count"), metric(server, "sufficio_area_rank_count")) == (3, 2)
    assert [(row.labels_on, row.explained) for row in rows_of(log)] == [((1, 2), None), ((), None), ((1,), "not blue")]

    (tmp_path / "late.csv").write_text("request_id,label\naimed,red; blue\n")
    assert cli("log", "feedback", tmp_path / "late.csv", "--log", log).status == 0
    (tally,) = tally_labels(LogDatabase.open(log)).values()
    assert (tally.labelled, tally.right) == (3, 2)
    page = sufficio.report(log=log, output=tmp_path / "report.html").file.read_text()
    assert "<td><bdi>blue</bdi></td><td>1</td><td>33.3%</td><td>0 of 3</td><td>1 of 3</td>" in page
    cli("log", "export", "-o", tmp_path / "out", "--log", log)
    exported = read_dataset(tmp_path / "out", keep_cells=True)
    assert [row.cells["predicted"] for row in exported] == ["red", "no label", "red; blue"]
    assert [truth.on for truth in truths_of(exported, Classes(TAGS, multi_label=True))] == [{1, 2}, set(), {1, 2}]
    line = json.loads(cli("audit", tags, exported[2].file, "--json").out)
    assert (line["multi_label"]["on"], len(line["multi_label"]["labels"])) == (["red", "blue"], 3)


def test_with_more_labels_than_backgrounds_every_answer_still_has_a_rival(make_bundle, tmp_path):
    def many(b, scores):
        logits = b.op("Add", scores, b.const([-5, -1, -1]))
        return b.op("Sigmoid", b.op("Gather", logits, b.ints([0] * 148 + [1, 2]), axis=1))

    result = sufficio.calibrate(
        make_bundle(colour_model(tail=many)), write_tagged(tmp_path / "data", 40), baseline="rival"
    )
    assert [(each.label, each.found) for each in result.classes] == [("148", 1), ("149", 1), ("no label", 1)]


def test_truth_that_is_left_out_is_named(cli, tags, tmp_path):
    data, export = write_tagged(tmp_path / "data", 4), ("export", tags.parent / "source.onnx", "-o", tmp_path / "out")
    (data / "sets.csv").write_text("file,label\n0.png,\n1.png,1\n")
    assert "write `none`" in cli(*export, "--check", data / "sets.csv").err
    (data / "columns.csv").write_text("file,1,is 2\n0.png,0,0\n1.png,1,0\n")
    assert "2 of the model's labels" in cli(*export, "--check", data / "columns.csv").err
    onnx.save(tagger(sigmoid=False), tmp_path / "logits.onnx")
    assert "was multi-label" in sufficio.export(tmp_path / "logits.onnx", tmp_path / "out").summary
