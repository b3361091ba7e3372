"""A search id covers the proxy's contents, and references from before it did still match."""

import re
import shutil

import onnx
import pytest

import sufficio
from sufficio_export import exporting
from sufficio_export.options import ExportOptions
from tests.compatibility.copies import copy_bundle
from tests.support.images import patch_image
from tests.support.traffic import write_dataset

RELEASED_ID = "default1-b28-w1-zero-fp32-proxy"


def change_proxy(bundle):
    proxy = onnx.load(bundle / "proxy.onnx")
    proxy.doc_string += "another"
    onnx.save(proxy, bundle / "proxy.onnx")


def id_and_match(bundle):
    audit = sufficio.Auditor.load(bundle, threads=1).audit(patch_image())
    return audit.model.search_id, audit.mps.percentile is not None


def test_a_released_reference_matches_until_a_new_one_covers_the_proxy(tmp_path):
    bundle = copy_bundle("calibrated", tmp_path)
    assert id_and_match(bundle) == (RELEASED_ID, True)
    result = sufficio.calibrate(bundle, write_dataset(tmp_path / "data", 20))
    assert re.fullmatch(RELEASED_ID + "-[0-9a-f]{8}", result.search_id)
    assert (id_and_match(bundle), list((bundle / "references").iterdir())) == ((result.search_id, True), [result.file])
    change_proxy(bundle)
    search_id, matches = id_and_match(bundle)
    assert (search_id in (RELEASED_ID, result.search_id), matches) == (False, False)


def test_a_search_that_leaves_the_proxy_out_does_not_name_it(tmp_path):
    shutil.rmtree((bundle := copy_bundle("calibrated", tmp_path)) / "references")
    assert sufficio.Auditor.load(bundle).audit(patch_image(), budget=9).model.search_id == "default1-b9-w1-zero-fp32"


@pytest.mark.parametrize("is_changed", [False, True])
def test_an_export_does_not_lend_a_released_reference_to_another_proxy(tmp_path, monkeypatch, is_changed):
    bundle = copy_bundle("calibrated", tmp_path)
    old_proxy = (bundle / "proxy.onnx").read_bytes()

    def write_the_same_model(spec, folder, options, earlier):
        shutil.copytree(bundle, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("references"))
        if is_changed:
            change_proxy(folder)
        return exporting.ExportReport(earlier, (1, 2), 0, None)

    monkeypatch.setattr(exporting, "_write", write_the_same_model)
    exporting.export("model.onnx", bundle, ExportOptions())
    assert id_and_match(bundle)[1] is not is_changed
    # The reference is kept, for the proxy that it was made on.
    (bundle / "proxy.onnx").write_bytes(old_proxy)
    assert id_and_match(bundle)[1]


def test_an_audit_run_that_a_release_began_is_resumed(cli, tmp_path):
    bundle, images, results = copy_bundle("calibrated", tmp_path), write_dataset(tmp_path / "data", 2), tmp_path / "out"
    cli("audit", bundle, images / "0.png", "-o", results)
    shutil.rmtree(bundle / "references")
    assert "already has 1 of 2" in cli("audit", bundle, images, "-o", results).err
    assert re.findall(r"-proxy(-?)", results.read_text()) == ["", "-"]
