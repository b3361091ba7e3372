"""A replaced reference is kept, listed and restored."""

import json
import shlex
import shutil
from dataclasses import replace

import onnx
import pytest

import sufficio
from sufficio.bundle import reference_history
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.reference_history import history_files
from sufficio.bundle.references import reference_files, references_for, write_reference
from tests.bundle.test_proxy_hash import RELEASED_ID, change_proxy, id_and_match
from tests.compatibility.copies import copy_bundle
from tests.support.cameras import FIRST, LABELS, SECOND, inspection_model, write_cameras
from tests.support.in_process import until
from tests.support.lines import line_of
from tests.support.traffic import write_dataset


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_cameras(tmp_path_factory.mktemp("data") / "cameras", 80, cameras=(FIRST, SECOND))


@pytest.fixture(scope="module")
def calibrated_once(make_bundle, images):
    folder = make_bundle(inspection_model(), "parts", labels=LABELS)
    sufficio.calibrate(folder, images, baseline="zero", threads=1)
    return folder


@pytest.fixture
def bundle(calibrated_once, tmp_path):
    return shutil.copytree(calibrated_once, tmp_path / "my models" / "parts")


@pytest.fixture
def listed(cli):
    return lambda bundle: json.loads(cli("reference", "list", bundle, "--json").out)["references"]


def current(bundle):
    (stored,) = references_for(open_bundle(bundle)).values()
    return stored


def replace_with(bundle, origin):
    """Returns the id of the one that was replaced."""
    earlier = current(bundle)
    write_reference(bundle, replace(earlier.reference, origin=origin))
    return earlier.id


def test_a_calibration_gives_the_command_that_undoes_it_and_a_restore_can_be_undone(bundle, images, cli, listed):
    (file,), first = reference_files(bundle), current(bundle).id
    content = file.read_bytes()
    summary = cli("calibrate", bundle, images, "--band-share", 0.3, "--threads", 1).out
    second = current(bundle).id
    assert reference_files(bundle) == [file]
    assert [(each["id"], each["current"]) for each in listed(bundle)] == [(second, True), (first, False)]
    assert (listed(bundle)[1]["images"], listed(bundle)[1]["sources"]) == (80, {FIRST: 40, SECOND: 40})

    restored = cli(*shlex.split(summary.rpartition(": sufficio ")[2]))
    assert (restored.status, file.read_bytes()) == (0, content)
    assert restored.out.endswith(f" {second}\n")
    assert cli("reference", "restore", bundle).status == 0
    assert [(each["id"], each["current"]) for each in listed(bundle)] == [(second, True), (first, False)]


async def test_a_renewed_source_is_told_apart_and_a_running_server_takes_the_restored_one(
    bundle, cli, listed, tmp_path
):
    async with line_of(bundle, tmp_path / "log.db") as line:
        await line.send(30, FIRST, "size", sample_rate=None)
    for _ in range(2):
        sufficio.calibrate(bundle, from_log=True, log=tmp_path / "log.db", source=FIRST, only_source=True, force=True)
    renewed, *_, first = listed(bundle)
    assert (first["origin"], renewed["created"] >= first["replaced"][:16]) == ("cameras", True)
    assert renewed["origin"].startswith(f"cameras; last renewed for {FIRST}, on live traffic")
    assert renewed["origin"].count("renewed") == 1

    async with line_of(bundle, reload_seconds=0.05) as line:
        await line.send(20, FIRST, "size")
        assert not line.alarms
        assert cli("reference", "restore", bundle, first["id"][:8].upper()).status == 0
        await until(lambda: line.server.engine.repository.get("").reference_id == first["id"])
        await line.send(20, FIRST, "size")
        assert line.alarms.keys() == {FIRST}


def test_only_the_newest_are_kept_and_the_oldest_of_them_can_be_restored(bundle, cli, listed, monkeypatch):
    monkeypatch.setattr(reference_history, "MOST_KEPT", 3)
    for number in range(6):
        replace_with(bundle, str(number))
    assert [each["origin"] for each in listed(bundle)] == list("5432")
    cli("reference", "restore", bundle, listed(bundle)[-1]["id"])
    assert ([each["origin"] for each in listed(bundle)], len(history_files(bundle))) == (list("2543"), 3)


def test_history_survives_an_export_and_is_refused_for_another_model(bundle, cli, tmp_path):
    first = replace_with(bundle, "second")
    onnx.save(inspection_model(), tmp_path / "source.onnx")
    sufficio.export(str(tmp_path / "source.onnx"), bundle, labels=LABELS, threshold=0.3)
    refused = cli("reference", "restore", bundle)
    assert (refused.status, f"{first} can no longer work: it is for model version" in refused.err) == (1, True)
    assert f"{first}  unusable" in cli("reference", "list", bundle).out
    sufficio.export(str(tmp_path / "source.onnx"), bundle, labels=LABELS)
    assert (cli("reference", "restore", bundle).status, current(bundle).id) == (0, first)


def test_a_replaced_baseline_or_backgrounds_are_refused(bundle, images, cli, tmp_path):
    on_zero = replace_with(bundle, "second")
    few = {"budget": 4, "threads": 1}
    # The bundle's baseline stays zero, and a server that is given --baseline rival uses these.
    sufficio.calibrate(bundle, images, baseline="rival", **few)
    on_rival = sufficio.calibrate(bundle, images, baseline="rival", band_share=0.2, **few).replaced
    assert cli("reference", "restore", bundle, on_rival).status == 0
    cli("reference", "restore", bundle)

    others = write_cameras(tmp_path / "others", 24, cameras=(SECOND,))
    sufficio.calibrate(bundle, others, baseline="rival", new_backgrounds=True, **few)
    assert "backgrounds that it was made on have been replaced" in cli("reference", "restore", bundle, on_rival).err
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"zero"', '"blur"'))
    assert "the zero baseline, which blur has replaced" in cli("reference", "restore", bundle, on_zero).err


def test_a_released_reference_comes_back_only_on_its_own_proxy(tmp_path, cli):
    bundle = copy_bundle("calibrated", tmp_path)
    released = sufficio.calibrate(bundle, write_dataset(tmp_path / "data", 20), threads=1).replaced
    cli("reference", "restore", bundle)
    assert (id_and_match(bundle), current(bundle).id) == ((RELEASED_ID, True), released)
    cli("reference", "restore", bundle)
    assert current(bundle).id != released
    change_proxy(bundle)
    assert "the proxy that it was made on" in cli("reference", "restore", bundle, released).err


def test_wrong_ids_and_damaged_files_are_named_and_change_nothing(bundle, cli, listed):
    assert "has no earlier reference" in cli("reference", "restore", bundle).err
    first, _ = replace_with(bundle, "second"), replace_with(bundle, "third")
    third = current(bundle).id
    history_files(bundle)[0].write_text("{")
    for arguments, message in (((), "is damaged; give the id"), (("xyz",), "no reference's id"), ((third,), "already")):
        refused = cli("reference", "restore", bundle, *arguments)
        assert (refused.status, message in refused.err, current(bundle).id) == (1, True, third)
    assert [each["id"] for each in listed(bundle)] == [third, first]

    reference_files(bundle)[0].write_text("damaged")
    assert (cli("reference", "restore", bundle, first).status, current(bundle).id) == (0, first)
