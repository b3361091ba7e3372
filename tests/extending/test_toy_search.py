"""A search that is registered from outside audits everywhere, beside the released one."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import sufficio
from sufficio.audit.searches import SEARCHES
from tests.support.images import patch_image
from tests.support.in_process import metric, served
from tests.support.logs import rows_of
from tests.support.models import LABELS, colour_model
from tests.support.traffic import write_dataset

TOY_ID, RELEASED_ID = "default99-b3-w1-zero-fp32", "default2-b20-w1-zero-fp32"


class HalvesSearch:
    """Tries the image's top half and its bottom half."""

    def default_budget(self, method, *, has_grad_cam, width, proxy, baseline):
        return 3

    def settle(self, asked):
        return replace(asked, width=1, proxy=False)

    def occlusion_grid_side(self, budget):
        return 0

    def find_mps(self, verifier, guide, rng):
        top = np.array([[True], [False]])
        yield from verifier.try_masks([top, ~top])
        return verifier.smallest.area


@pytest.fixture
def toy(monkeypatch, make_bundle, colours):
    """`colours` was exported before the search existed."""
    monkeypatch.setitem(SEARCHES, 99, HalvesSearch())
    return make_bundle(colour_model(), "toy", labels=LABELS)


def test_a_new_export_gets_it_and_an_earlier_bundle_keeps_its_own(toy, colours, cli, tmp_path):
    new, old = (sufficio.Auditor.load(bundle).audit(patch_image()) for bundle in (toy, colours))
    assert (new.model.search_id, new.mps.area, new.mps.passes, old.model.search_id) == (TOY_ID, 0.5, 2, RELEASED_ID)
    again = shutil.copytree(colours, tmp_path / "again")
    sufficio.export(colours.parent / "source.onnx", again)
    assert sufficio.Auditor.load(again).audit(patch_image()).model.search_id == RELEASED_ID

    data = write_dataset(tmp_path / "data", 4)
    assert json.loads(cli("audit", toy, data / "0.png", "--json").out)["model"]["search_id"] == TOY_ID
    study = cli("study", "regions", toy, data, "-o", tmp_path / "study.html", "--json")
    assert json.loads(study.out)["model"]["search_id"] == TOY_ID
    both = cli("study", "compare", colours, toy, "--data", data, "-o", tmp_path / "both.html", "--json")
    assert (both.status, RELEASED_ID in both.out, TOY_ID in both.out) == (0, True, False)


async def test_it_is_calibrated_served_monitored_logged_and_reported(toy, colours, tmp_path):
    assert sufficio.calibrate(toy, write_dataset(tmp_path / "data", 30)).search_id == TOY_ID
    async with served([toy, colours], tmp_path / "log.db") as (client, server):
        new, old = [await client.audit(patch_image(), model=name) for name in ("toy", "colours")]
    assert (new.model.search_id, new.mps.HasField("percentile"), old.model.search_id) == (TOY_ID, True, RELEASED_ID)
    assert metric(server, "sufficio_model_info", search_id=TOY_ID) == metric(server, "sufficio_area_rank_count") == 1
    assert {row.search_id for row in rows_of(tmp_path / "log.db")} == {TOY_ID, RELEASED_ID}
    assert TOY_ID in sufficio.report(log=tmp_path / "log.db", model="toy", output=tmp_path / "a.html").file.read_text()


def test_a_release_without_it_says_to_upgrade(toy, monkeypatch):
    monkeypatch.delitem(SEARCHES, 99)
    with pytest.raises(sufficio.BundleError, match=r"search_version 99.*upgrade"):
        sufficio.Auditor.load(toy)
