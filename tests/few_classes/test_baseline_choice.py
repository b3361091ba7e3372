"""`calibrate` chooses the baseline, and keeps or replaces a bundle's backgrounds."""

import json
import shutil
from unittest import mock

import numpy as np
import onnx
import pytest
from PIL import Image

import sufficio
from sufficio.bundle.reading import open_bundle
from sufficio.calibration import search_setup
from tests.compatibility.copies import copy_bundle
from tests.support.few_classes import PART_LABELS, part, tied_model, write_parts
from tests.support.images import encode
from tests.support.in_process import served
from tests.support.models import Builder, colour_model
from tests.support.traffic import write_dataset


def search_id(bundle):
    return sufficio.Auditor.load(bundle).audit(part(0, True)).model.search_id


def baseline_of(bundle):
    return open_bundle(bundle).manifest.audit.baseline


def test_the_first_calibration_finds_an_mps_for_the_class_that_a_blank_gives(cli, inspector, parts, copy_of, on_rival):
    bundle = copy_of(inspector)
    assert sufficio.Auditor.load(bundle).audit(part(500, False)).mps.status == "baseline_suffices"
    done = cli("calibrate", bundle, parts, "--no-labels", "--threads", 1)
    assert "`defective` is recognised by a part of the picture" in done.out
    assert "of your images are now stored in inspector/backgrounds" in done.out
    # Labels play no part, and the same images give the same backgrounds.
    assert (search_id(bundle), open_bundle(bundle).version) == (search_id(on_rival), open_bundle(inspector).version)
    stored = {Image.open(file).tobytes() for file in (bundle / "backgrounds").glob("*.png")}
    assert len(stored) == 24
    assert stored <= {Image.open(file).tobytes() for file in parts.rglob("*.png")}


def test_it_reports_on_each_class(cli, inspector, parts, copy_of):
    bundle = copy_of(inspector)
    zero = json.loads(cli("calibrate", bundle, parts, "--baseline", "zero", "--json").out)
    assert [(each["label"], each["empty"], each["found"]) for each in zero["classes"]] == [
        ("good", 1, 0),
        ("defective", 0, 1),
    ]
    assert "has no MPS" in zero["classes"][0]["expect"]
    assert any("--baseline auto" in note for note in zero["notes"])
    chosen = sufficio.calibrate(bundle, parts, baseline="auto")
    assert (chosen.baseline, [(each.found, each.outline < 0.5) for each in chosen.classes]) == (
        "rival",
        [(1, True)] * 2,
    )


def test_the_outline_control_catches_a_model_that_sees_only_edges(make_bundle, tmp_path):
    # Every image is flat, so any mask's edge against black is what makes the second class win.
    b = Builder()
    edges = b.op("Abs", b.op("Conv", "pixels", b.const(np.reshape([[1, -1]] * 3, (1, 3, 1, 2)))))
    features = b.op("Concat", b.op("ReduceMax", edges, axes=[2, 3]), b.op("GlobalAveragePool", "pixels"), axis=1)
    weights = [[0, 0, 0, 0], [5, 4, 0, -4], [0, -4, 0, 4]]
    scores = b.op("Gemm", b.op("Flatten", features), b.const(weights), b.const([0.5, 0, 0]), transB=1)
    bundle = make_bundle(b.model(["n", 3, 16, 16], {"y": scores}))
    for level in range(180, 220):
        colour = (level, 0, 0) if level % 2 else (0, 0, level)
        (tmp_path / f"{level}.png").write_bytes(encode(np.full((16, 16, 3), colour, np.uint8)))
    edgy, plain = sufficio.calibrate(bundle, tmp_path, baseline="zero", threads=1).classes
    assert (edgy.outline, plain.outline, "outline alone" in edgy.expect) == (1, 0, True)


def test_zero_stays_where_it_works_and_no_image_is_stored(calibrated):
    assert (baseline_of(calibrated), (calibrated / "backgrounds").exists()) == ("zero", False)
    assert json.loads((calibrated / "manifest.json").read_text())["audit"]["baseline"] != "rival"


def test_a_bundle_that_a_release_calibrated_keeps_its_search(tmp_path):
    bundle = copy_bundle("calibrated", tmp_path)
    manifest = (bundle / "manifest.json").read_bytes()
    # With scenes of nothing among them, a first calibration would take the rival baseline.
    data = write_dataset(tmp_path / "data", 30)
    for seed in range(12):
        (data / f"nothing-{seed}.png").write_bytes(encode(part(seed, False)))
    assert sufficio.calibrate(bundle, data).baseline == "zero"
    assert sufficio.calibrate(bundle, data, baseline="blur").notes[0].startswith("The bundle's baseline stays zero")
    assert (bundle / "manifest.json").read_bytes() == manifest
    assert sufficio.calibrate(bundle, data, baseline="auto").baseline == baseline_of(bundle) == "rival"


def test_a_baseline_given_the_first_time_becomes_the_default(inspector, parts, copy_of):
    sufficio.calibrate(bundle := copy_of(inspector), parts, baseline="mean")
    assert sufficio.calibrate(bundle, parts).baseline == baseline_of(bundle) == "mean"


def test_a_new_reference_keeps_the_backgrounds_unless_asked(on_rival, copy_of, tmp_path):
    bundle, others = copy_of(on_rival), write_parts(tmp_path / "others", 40, start=1000)
    again = sufficio.calibrate(bundle, others)
    assert (again.search_id, again.images) == (search_id(on_rival), 40)
    assert not any("stored" in note for note in again.notes)
    assert sufficio.calibrate(bundle, others, new_backgrounds=True).search_id == search_id(bundle) != again.search_id


def test_no_backgrounds_stores_none_and_removes_those_there(inspector, on_rival, parts, tmp_path):
    for place, source in enumerate((inspector, on_rival)):
        bundle = shutil.copytree(source, tmp_path / str(place))
        result = sufficio.calibrate(bundle, parts, no_backgrounds=True)
        assert (result.baseline != "rival", list(bundle.rglob("*.png"))) == (True, [])
        assert search_id(bundle) == result.search_id


def test_a_calibration_that_fails_changes_nothing(inspector, copy_of, tmp_path):
    bundle, data = copy_of(inspector), write_parts(tmp_path / "data", 18)
    for name in range(6):
        (data / "good" / f"bad-{name}.png").write_bytes(b"no image")
    with pytest.raises(sufficio.InvalidInputError, match="only 18 distinct"):
        sufficio.calibrate(bundle, data)
    assert (baseline_of(bundle), (bundle / "backgrounds").exists()) == ("zero", False)


def test_the_users_own_files_among_the_backgrounds_stay(inspector, parts, copy_of):
    (folder := copy_of(inspector) / "backgrounds").mkdir()
    (folder / "mine.png").write_text("mine")
    sufficio.calibrate(folder.parent, parts)
    assert len(list(folder.iterdir())) == 26
    assert "backgrounds are deleted" in sufficio.calibrate(folder.parent, parts, no_backgrounds=True).summary
    assert [file.read_text() for file in folder.iterdir()] == ["mine"]


def test_a_calibration_that_lacked_a_class_is_mended_by_one_that_has_it(inspector, on_rival, parts, copy_of):
    first = sufficio.calibrate(bundle := copy_of(inspector), parts / "good")
    assert (first.classes[0].empty, "images of every class" in first.summary) == (1, True)
    assert sufficio.calibrate(bundle, parts).search_id == search_id(on_rival)


def test_the_choice_is_still_made_after_a_run_that_could_not_make_it(inspector, parts, copy_of, monkeypatch):
    sufficio.calibrate(bundle := copy_of(inspector), parts, budget=0)
    with monkeypatch.context() as patch:
        patch.setattr(search_setup, "write_backgrounds", mock.Mock(side_effect=OSError(28, "No space left")))
        with pytest.raises(sufficio.BundleError, match="No space left"):
            sufficio.calibrate(bundle, parts)
    assert sufficio.calibrate(bundle, parts).baseline == baseline_of(bundle) == "rival"


async def test_traffic_on_backgrounds_that_were_replaced_gives_no_reference(on_rival, copy_of, tmp_path):
    async with served([bundle := copy_of(on_rival)], log := tmp_path / "log.db") as (client, _):
        for seed in range(500, 530):
            await client.audit(part(seed, seed % 2))
    assert sufficio.calibrate(bundle, from_log=True, log=log).search_id == search_id(on_rival)
    sufficio.calibrate(bundle, write_parts(tmp_path / "others", 40, start=1000), new_backgrounds=True)
    with pytest.raises(sufficio.InvalidInputError, match=f"no audit .* with search {search_id(bundle)}"):
        sufficio.calibrate(bundle, from_log=True, log=log)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "rival", "no_backgrounds": True}, "goes with neither"),
        ({"baseline": "blur", "new_backgrounds": True}, "has no backgrounds"),
        ({"baseline": "auto", "server": "127.0.0.1:1"}, "calibrate on a data set without"),
    ],
)
def test_options_that_conflict_are_refused(inspector, parts, options, message):
    with pytest.raises(sufficio.InvalidInputError, match=message):
        sufficio.calibrate(inspector, parts, **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: next(folder.glob("*.png")).unlink(), "cannot read"),
        (lambda folder: next(folder.glob("*.png")).write_bytes(encode(part(999, False))), "has been changed"),
        (lambda folder: (folder / "index.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "index.json").write_text('{"format_version": 2}'), "upgrade"),
    ],
)
def test_damaged_backgrounds_are_named_and_can_be_replaced(on_rival, parts, copy_of, damage, message):
    damage((bundle := copy_of(on_rival)) / "backgrounds")
    with pytest.raises(sufficio.BundleError, match=message):
        sufficio.Auditor.load(bundle)
    assert sufficio.calibrate(bundle, parts, new_backgrounds=True).search_id == search_id(on_rival)


def test_an_export_over_the_bundle_keeps_backgrounds_only_while_they_fit(on_rival, parts, copy_of, tmp_path):
    bundle = copy_of(on_rival)
    onnx.save(colour_model(binary=True), tmp_path / "same.onnx")
    sufficio.export(tmp_path / "same.onnx", bundle, labels=PART_LABELS, threshold=0.7)
    assert search_id(bundle) == search_id(on_rival)
    sufficio.calibrate(bundle, parts)
    assert open_bundle(bundle).backgrounds.model_version == open_bundle(bundle).version

    for changes in ({"tail": lambda b, logit: b.op("Neg", logit)}, {"size": (32, 32)}):
        onnx.save(colour_model(binary=True, **changes), tmp_path / "other.onnx")
        assert "do not fit" in sufficio.export(tmp_path / "other.onnx", bundle, labels=PART_LABELS).summary
        assert (search_id(bundle).endswith("-zero-fp32"), (bundle / "backgrounds").exists()) == (True, False)
        assert sufficio.calibrate(bundle, parts).baseline == "rival"


def test_export_and_audit_warn_of_what_a_blank_gives(cli, inspector, on_rival, parts, tmp_path):
    exported = cli("export", inspector.parent / "source.onnx", "-o", tmp_path / "bundle")
    assert "a blank picture gives '0'" in exported.out
    audited = cli("audit", inspector, parts / "defective" / "1.png", "--json")
    assert ("a blank picture gives 'good'" in audited.err, "--baseline auto" in audited.err) == (True, True)
    assert "Warning" not in cli("audit", on_rival, parts / "good" / "0.png").err
    assert "the bare mean baseline gives 'good'" in cli("audit", on_rival, parts / "good", "--baseline", "mean").err


@pytest.mark.parametrize("bias", [(0, 0, 0), (0.01, 0, -0.01)])
@pytest.mark.parametrize("black_box", [False, True])
def test_a_mask_must_do_more_than_break_a_tie(cli, make_bundle, tmp_path, bias, black_box):
    bundle = make_bundle(tied_model(bias), black_box=black_box)
    for channel in range(3):
        pixels = np.zeros((32, 32, 3), np.uint8)
        pixels[..., channel] = 255
        mps = sufficio.Auditor.load(bundle).audit(pixels).mps
        # A tenth of the picture gives one logit.
        assert (mps.status, mps.margin > 1, 0.098 < mps.area < 0.2) == ("found", True, True)
    (tmp_path / "image.png").write_bytes(encode(pixels))
    assert "a blank picture ties" in cli("audit", bundle, tmp_path / "image.png").err
