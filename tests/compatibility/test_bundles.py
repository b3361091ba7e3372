"""Format 1 bundles and references open whole."""

import asyncio
import json

import pytest
import safetensors.numpy
from pydantic import TypeAdapter

from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import references_for
from sufficio.repair.head import read_head
from tests.compatibility.copies import FORMAT_1, copy_bundle, copy_remote_bundle
from tests.support.in_process import served

EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text(encoding="utf-8"))
IMAGES = FORMAT_1 / "images"


def holds(now, stored):
    """Keys that a later release adds are no loss."""
    if isinstance(stored, dict):
        return isinstance(now, dict) and all(key in now and holds(now[key], stored[key]) for key in stored)
    return now == stored


@pytest.mark.parametrize("name", EXPECTED["versions"])
def test_a_manifest_keeps_its_version_and_every_setting(name, tmp_path):
    bundle = open_bundle(copy_bundle(name, tmp_path))
    stored = json.loads((FORMAT_1 / "bundles" / name / "manifest.json").read_bytes())
    del stored["format_version"]
    assert bundle.version == EXPECTED["versions"][name]
    assert holds(bundle.manifest.model_dump(mode="json"), stored)


@pytest.mark.parametrize("old", EXPECTED["audits"], ids=lambda old: f"{old['bundle']}-{old['search_id']}")
def test_an_audit_gives_what_it_gave(old, tmp_path):
    auditor = Auditor.load(copy_bundle(old["bundle"], tmp_path), threads=1)
    audit = auditor.audit(IMAGES / old["image"], **old["options"])
    assert (audit.model.version, audit.model.search_id) == (EXPECTED["versions"][old["bundle"]], old["search_id"])
    assert (audit.prediction.label, audit.mps.status) == (old["label"], old["status"])
    assert (audit.attribution.method, audit.region_source) == (old["attribution"], old["region_source"])
    assert list(audit.logits) == pytest.approx(old["logits"], abs=1e-3)
    assert (audit.band.margin, audit.band.width) == pytest.approx((old["margin"], old["band_width"]), abs=1e-3)
    assert {region.name: region.ior for region in audit.regions} == pytest.approx(old["regions"], abs=1e-3)
    # Another CPU's rounding may move a few pixels, and with them the area's rank by a place or two.
    assert audit.mps.area == pytest.approx(old["area"], rel=0.03)
    assert audit.mps.percentile == pytest.approx(old["percentile"], abs=8)
    assert audit.error_risk == pytest.approx(old["error_risk"], abs=2e-3)


def test_a_reference_is_read_whole(tmp_path):
    (file,) = (FORMAT_1 / "bundles/calibrated/references").iterdir()
    found = references_for(open_bundle(copy_bundle("calibrated", tmp_path)))[file.stem].reference
    assert holds(TypeAdapter(type(found)).dump_python(found, mode="json"), json.loads(file.read_bytes())["reference"])


def test_a_repaired_head_is_still_the_model_s(tmp_path):
    bundle = copy_bundle("repaired", tmp_path)
    audit = Auditor.load(bundle, threads=1).audit(IMAGES / "deep.png", budget=0)
    head = safetensors.numpy.load_file(bundle / "head.safetensors")
    assert head["weight"] @ audit.embedding + head["bias"] == pytest.approx(audit.logits, abs=1e-3)
    # A second repair starts from this.
    assert read_head(open_bundle(bundle))[0].weight == pytest.approx(head["weight"])


async def test_a_server_uses_the_reference_and_a_remote_bundle_knows_its_model(tmp_path):
    async with served([copy_bundle("calibrated", tmp_path)], "off") as (client, server):
        (model,) = await client.list_models()
        assert model.reference_images == 40
        # Loading checks the stored fingerprint.
        remote = await asyncio.to_thread(
            Auditor.load, copy_remote_bundle(tmp_path, server.addresses["grpc"]), threads=1
        )
        assert (await asyncio.to_thread(remote.predict, IMAGES / "blue.png")).label == "blue"
