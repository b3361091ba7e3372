"""Audits on the rival baseline, and the pictures that show their evidence."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

import sufficio
from sufficio.audit.probes import OPACITIES, MaskableImage, expand
from sufficio.bundle.manifest import Preprocessing
from sufficio.inputs.tensors import normalise, to_picture
from sufficio_client import Client, summarize
from tests.support.few_classes import PART_LABELS, part, write_parts
from tests.support.images import encode
from tests.support.in_process import served
from tests.support.logs import rows_of
from tests.support.models import colour_model
from tests.support.servers import running_server

KINDS = ("evidence", "masks", "overlays")


def source_says(inspector, pixels):
    session = onnxruntime.InferenceSession(inspector.parent / "source.onnx")
    return PART_LABELS[
        int(session.run(None, {"pixels": np.float32(pixels).transpose(2, 0, 1)[None] / 255})[0][0, 0] > 0)
    ]


@pytest.mark.parametrize(
    "options", [{}, {"width": 8}, {"backend": "torch-cpu", "width": 1}, {"black_box": True}], ids=str
)
def test_every_class_gets_a_mask_that_the_source_model_passes(inspector, on_rival, make_bundle, parts, options):
    if options.pop("black_box", False):
        on_rival = make_bundle(colour_model(binary=True), labels=PART_LABELS, black_box=True)
        sufficio.calibrate(on_rival, parts, threads=1)
    auditor = sufficio.Auditor.load(on_rival, threads=1, **options)
    for seed in range(500, 510):
        audit = auditor.audit(image := part(seed, seed % 2), return_evidence=True)
        mps, label, other = audit.mps, PART_LABELS[seed % 2], PART_LABELS[1 - seed % 2]
        assert (audit.prediction.label, mps.status, mps.baseline, mps.rival.label) == (label, "found", "rival", other)
        assert (source_says(inspector, mps.evidence), source_says(inspector, mps.evidence_background)) == (label, other)
        stored = np.asarray(Image.open(on_rival / "backgrounds" / f"{mps.rival.background}.png"))
        assert np.array_equal(mps.evidence_background, stored)
        assert np.array_equal(mps.evidence[~mps.mask], stored[~mps.mask])
        assert (mps.area, mps.passes <= mps.budget) == (mps.mask.mean(), True)
        assert auditor.audit(image).mps == mps
        if label == "defective":
            assert (image[mps.mask] == (255, 0, 0)).all(axis=1).mean() > 0.7


@pytest.mark.parametrize("search", ["fast", "default", "reference"])
@pytest.mark.parametrize("budget", [1, 2, 5, 6, 7, 60])
def test_a_budget_is_never_exceeded(on_rival, search, budget):
    mps = sufficio.Auditor.load(on_rival).audit(part(501, True), budget=budget, search=search).mps
    assert (mps.passes <= budget, mps.margin > 0, mps.area > 0) == (True, True, True)


@given(st.integers(0, 10**6), st.sampled_from([1, 3]), st.booleans(), st.integers(1, 60), st.integers(1, 60))
def test_a_feathered_blend_is_exactly_an_8_bit_picture(seed, channels, bgr, height, width):
    rng = np.random.default_rng(seed)
    mean, std = (tuple(rng.uniform(0.1, 1, channels)) for _ in range(2))
    steps = Preprocessing(size=(height, width), mean=mean, std=std, bgr=bgr)
    image, background = rng.integers(0, 256, (2, height, width, channels), np.uint8)
    keep = rng.random((max(1, height // 9), max(1, width // 9))) < 0.6
    maskable = MaskableImage(normalise(image, steps), normalise(background, steps), steps.level_steps)
    picture = np.atleast_3d(to_picture(maskable.painted(keep), steps))
    assert np.allclose(normalise(picture, steps), maskable.painted(keep), atol=1e-5)
    assert (np.minimum(image, background) <= picture).all()
    assert (picture <= np.maximum(image, background)).all()
    opacity = maskable.opacity(keep)
    assert np.array_equal(picture[opacity == 0], background[opacity == 0])
    assert np.array_equal(picture[opacity == 1], image[opacity == 1])
    assert (opacity > 0).mean() == pytest.approx(keep.mean(), abs=0.15)


@given(st.integers(0, 10**6), st.integers(1, 260), st.integers(1, 260), st.integers(1, 7))
def test_feathering_around_the_mask_alone_gives_the_whole_picture_s_pixels(seed, height, width, cell):
    rng, image = np.random.default_rng(seed), np.ones((1, height, width), np.float32)
    keep = np.zeros((max(1, height // cell), max(1, width // cell)), bool)
    box = tuple(slice(*np.sort(rng.integers(cells + 1, size=2))) for cells in keep.shape)
    keep[box] = rng.random(keep[box].shape) < rng.choice([0.7, 1])
    inside = expand(keep, (height, width))
    blur = ImageFilter.GaussianBlur(0.03 * min(height, width))
    expected = OPACITIES[np.asarray(Image.fromarray(inside * np.uint8(255)).filter(blur))] * inside
    assert np.array_equal(MaskableImage(image, 0 * image, np.ones((1, 1, 1), np.float32)).opacity(keep), expected)


def test_a_class_that_no_background_opposes_falls_back_on_zero(inspector, copy_of, tmp_path):
    shutil.rmtree(write_parts(tmp_path / "data", 50) / "good")
    result = sufficio.calibrate(bundle := copy_of(inspector), tmp_path / "data", baseline="rival")
    assert any("every image one class" in note for note in result.notes)
    good, defective = (sufficio.Auditor.load(bundle).audit(part(500, kind)).mps for kind in (False, True))
    assert (good.status, good.rival.label) == ("found", "defective")
    assert (defective.status, defective.baseline, defective.rival) == ("found", "zero", None)


def test_rival_with_no_backgrounds_says_how_to_get_them(inspector):
    with pytest.raises(sufficio.InvalidInputError, match=r"needs backgrounds.*calibrate"):
        sufficio.Auditor.load(inspector).audit(part(0, True), baseline="rival")


def test_evidence_files_are_the_same_from_a_bundle_and_a_server(cli, on_rival, inspector, tmp_path):
    (images := tmp_path / "images").mkdir()
    # The second one's name is that of the first one's background.
    for seed, name in enumerate(("a", "a-background", "b")):
        (images / f"{name}.png").write_bytes(encode(part(500 + seed, seed % 2)))
    with running_server(on_rival) as server:
        runs = [
            cli("audit", *where, images, "--json", *(f"--{kind}={tmp_path / name / kind}" for kind in KINDS))
            for name, where in (("local", [on_rival]), ("served", ["--server", server.address]))
        ]
        with Client(server.address) as client:
            (info,) = client.list_models()
    assert (info.default_search.baseline, info.reference_images) == (5, 80)
    for local, remote in zip(*(map(json.loads, run.out.splitlines()) for run in runs), strict=True):
        assert local["mps"] == remote["mps"]
        assert "evidence" not in local["mps"]
        for key in ("evidence_file", "evidence_background_file", "mask_file", "overlay_file"):
            assert Image.open(local[key]).tobytes() == Image.open(remote[key]).tobytes()
        assert source_says(inspector, np.asarray(Image.open(local["evidence_file"]))) == local["prediction"]["label"]
        assert Image.open(local["overlay_file"]).width > 4 * 336
    assert len(list((tmp_path / "local" / "evidence").iterdir())) == 6


@pytest.mark.parametrize("kept", ["none", "crops"])
async def test_the_log_and_the_report_show_what_was_passed_only_if_images_are_kept(on_rival, tmp_path, kept):
    async with served([on_rival], tmp_path / "log.db", log_images=kept) as (client, _):
        answers = [await client.audit(part(seed, seed % 2)) for seed in range(500, 510)]
    for answer, row in zip(answers, rows_of(tmp_path / "log.db"), strict=True):
        assert (row.rival, row.background) == (answer.mps.rival.label, answer.mps.rival.background)
        assert (row.evidence is None) == (kept == "none")
    page = sufficio.report(log=tmp_path / "log.db", output=tmp_path / "report.html").file.read_text()
    assert (page.count('class="passed"'), "against <bdi>good" in page) == (0 if kept == "none" else 20, True)


async def test_a_summary_has_none_where_protobuf_reads_zero(inspector, on_rival, tmp_path):
    plain = shutil.copytree(inspector, tmp_path / "plain")
    async with served([plain, on_rival], "off") as (client, _):
        bare = await client.audit(part(501, True), model="plain", budget=0)
        full = await client.audit(part(501, True), model="inspector")
    assert (bare.mps.percentile, bare.error_risk) == (0, 0)
    nothing, everything = summarize(bare), summarize(full)
    assert (nothing.area, nothing.percentile, nothing.flag, nothing.error_risk, nothing.rival) == (None,) * 5
    assert (nothing.label, nothing.status, nothing.labels_on) == ("defective", "not_requested", None)
    assert (everything.area, everything.percentile, everything.rival) == (full.mps.area, full.mps.percentile, "good")
    assert (everything.status, everything.flag in ("small", "typical", "large")) == ("found", True)


def test_a_study_and_a_repair_run_on_it(cli, on_rival, parts, tmp_path):
    study = cli("study", "regions", on_rival, parts, "--limit", 12, "-o", tmp_path / "study.html", "--json")
    assert "-rival-" in json.loads(study.out)["model"]["search_id"]
    both = (on_rival, shutil.copytree(on_rival, tmp_path / "copy"))
    options = ("--baseline", "rival", "--limit", 12, "--sensitivity", 4, "-o", tmp_path / "compare.html")
    assert cli("study", "compare", *both, "--data", parts, *options).status == 0
    options = ("-o", tmp_path / "new", "--force", "--report", tmp_path / "repair.html")
    done = cli("repair", "mid", on_rival, write_parts(tmp_path / "more", 300), *options)
    assert done.status == 0, done.err
    mps = sufficio.Auditor.load(tmp_path / "new").audit(part(900, False)).mps
    assert (mps.baseline, mps.status, mps.percentile is None) == ("rival", "found", False)
