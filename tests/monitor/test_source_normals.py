"""How calibration gives each source its normal: from a column, or from the log."""

import json
import shutil

import pytest

import sufficio
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import references_for
from sufficio.errors import BundleError, InvalidInputError
from tests.compatibility.copies import copy_bundle
from tests.support.cameras import FIRST, LOOKS, SECOND, THIRD, write_cameras
from tests.support.in_process import until
from tests.support.lines import line_of
from tests.support.servers import running_server
from tests.support.traffic import scenes, write_dataset


def reference_in(bundle):
    (stored,) = references_for(open_bundle(bundle)).values()
    return stored.reference


@pytest.fixture
def copy_of(tmp_path):
    return lambda bundle: shutil.copytree(bundle, tmp_path / "parts")


def test_sources_come_from_a_named_column_and_small_ones_are_noted(inspection, copy_of, tmp_path, cli):
    bundle = copy_of(inspection)
    images = write_cameras(tmp_path / "images", 64, "Camera ID", (FIRST, FIRST, FIRST, SECOND))
    result = cli("calibrate", bundle, images, "--source-column", "camera id", "--budget", 0)
    assert f"Sources:  {FIRST} (48)" in result.out
    assert f"1 source has no normal of its own, such as '{SECOND}'" in result.out
    assert sufficio.calibrate(bundle, images, budget=0).sources == {}
    assert (
        "has no column 'line'; it has file, label, camera id"
        in cli("calibrate", bundle, images, "--source-column", "line").err
    )


async def test_with_no_labels_and_no_sources_harm_comes_from_changed_answers(
    inspection, camera_images, copy_of, tmp_path
):
    bundle = copy_of(inspection)
    sufficio.calibrate(bundle, write_cameras(tmp_path / "images", 120, "lane", (FIRST,)), no_labels=True, budget=0)
    async with line_of(bundle) as line:
        await line.send(50, source="a")
        await line.send(50, fault="size", source="b")
        await line.send(50, fault="blur", source="c")
        assert line.alarms == {"b": {"input"}, "c": {"input", "harm"}}
        assert (line.value("new", "b"), line.samples("reference_accuracy")) == (0, [])


async def test_the_log_renews_one_source_or_all_and_keeps_what_needs_images(watched, copy_of, tmp_path):
    bundle, log = copy_of(watched), tmp_path / "log.db"
    before = reference_in(bundle)
    async with line_of(bundle, log) as line:
        await line.send(60, FIRST, "size", sample_rate=None)
        await line.send(60, SECOND, "colour", sample_rate=None)
        assert line.alarms.keys() == {FIRST, SECOND}

    result = sufficio.calibrate(bundle, from_log=True, log=log, source=FIRST, only_source=True)
    after = reference_in(bundle)
    assert (result.sources[FIRST], after.margins, after.inputs.pool) == (60, before.margins, before.inputs.pool)
    async with line_of(bundle) as line:
        await line.send(40, FIRST, "size")
        await line.send(40, SECOND, "colour")
        assert line.alarms.keys() == {SECOND}

    assert sufficio.calibrate(bundle, from_log=True, log=log).sources == {FIRST: 60, SECOND: 60, THIRD: 80}
    after = reference_in(bundle)
    assert (after.inputs.harm, after.evidence, after.images) == (before.inputs.harm, before.evidence, 120)
    async with line_of(bundle) as line:
        await line.send(40, SECOND, "colour")
        await line.send(40, THIRD)
        await line.send(20, FIRST)
        assert line.causes == {FIRST: "size"}


async def test_a_first_calibration_from_the_log_watches_each_source(inspection, copy_of, tmp_path):
    bundle, log = copy_of(inspection), tmp_path / "log.db"
    async with line_of(bundle, log, search_mode="inline") as line:
        await line.send_all(50)
    with pytest.raises(InvalidInputError, match="calibrate once without it"):
        sufficio.calibrate(bundle, from_log=True, log=log, source=FIRST, only_source=True)
    result = sufficio.calibrate(bundle, from_log=True, log=log)
    assert (result.sources, "watched by their early layers" in result.summary) == (dict.fromkeys(LOOKS, 50), True)
    assert any("harm estimate is not fitted" in note for note in result.notes)
    async with line_of(bundle) as line:
        await line.send(200, FIRST)
        await line.send(60, SECOND, "blur")
        assert line.alarms == {SECOND: {"input", "harm"}}


def test_only_source_needs_a_source_and_the_log(watched, camera_images, cli):
    assert "needs --from-log and --source" in cli("calibrate", watched, camera_images, "--only-source").err


async def test_a_released_bundle_gains_the_signals_with_its_version_unchanged(tmp_path, caplog):
    bundle = copy_bundle("calibrated", tmp_path)
    version, model = open_bundle(bundle).version, (bundle / "model.onnx").read_bytes()
    async with line_of(bundle, reload_seconds=0.1) as line:
        assert "run `sufficio calibrate` again" in caplog.text
        result = sufficio.calibrate(bundle, write_dataset(tmp_path / "images", 80), threads=1)
        assert (result.model_version, (bundle / "model.onnx").read_bytes()) == (version, model)
        await until(lambda: line.server.engine.repository.get("").model.any_reference.inputs)
        assert line.server.engine.repository.get("").model.has_early_layers
        for image in scenes(1000, 20):
            await line.client.audit(image, source="sound")
        await line.send(10, fault="noise", source="broken")
        assert {source: "input" in signals for source, signals in line.alarms.items()} == {"broken": True}


@pytest.mark.external
def test_calibrating_on_a_server_gives_the_same_normals(inspection, copy_of, tmp_path):
    bundle, images = copy_of(inspection), write_cameras(tmp_path / "images", 60)
    sufficio.calibrate(bundle, images, baseline="zero", threads=1)
    local = reference_in(bundle)
    with running_server(bundle) as server:
        sufficio.calibrate(bundle, images, server=server.address)
    served = reference_in(bundle)
    assert served.inputs.sources[FIRST].ranges["early_layers"].limit == pytest.approx(
        local.inputs.sources[FIRST].ranges["early_layers"].limit, rel=0.01
    )
    assert len(served.evidence) == len(local.evidence) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: fields["inputs"]["spaces"]["early_layers"]["mean"].pop(),
        lambda fields: fields["inputs"]["sources"][FIRST]["ranges"].pop("properties"),
        lambda fields: fields["inputs"]["pool"]["ranges"]["properties"].update(limit=0),
        lambda fields: fields["inputs"]["harm"]["weights"].update(luck=1),
        lambda fields: fields["evidence"][0].update(rows="no base64"),
    ],
)
def test_a_damaged_normal_is_refused_when_the_bundle_loads(watched, copy_of, damage):
    (file,) = (copy_of(watched) / "references").glob("*.json")
    document = json.loads(file.read_text())
    damage(document["reference"])
    file.write_text(json.dumps(document))
    with pytest.raises(BundleError, match=r"is not a reference.*calibrate"):
        sufficio.Auditor.load(file.parents[1])
