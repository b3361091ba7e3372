"""The decision rule, the baselines, the heat map and the regions."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from sufficio import ModelError
from sufficio.audit.attribution import make_attribution
from sufficio.audit.baselines import make_maskable
from sufficio.audit.decision import DecisionRule, probabilities
from sufficio.audit.regions import RegionMap, grid_regions, profile
from sufficio.audit.results import AttributionMethod, RegionSource
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings


def test_margin_is_the_lead_over_the_runner_up_wherever_zero_is():
    for shift in (0, 50):
        assert DecisionRule().margin(np.float32([1, 4, 2.5]) + shift, 1) == 1.5
        assert DecisionRule().margin(np.float32([1, 4, 2.5]) + shift, 0) == -3


@given(logit=st.floats(-9, 9, width=32), threshold=st.floats(0.01, 0.99))
def test_one_logit_and_two_follow_the_threshold_alike(logit, threshold):
    rule, distance = DecisionRule(threshold), logit - math.log(threshold / (1 - threshold))
    for logits in (np.float32([logit]), np.float32([-logit / 2, logit / 2])):
        assert probabilities(logits)[1] == pytest.approx(1 / (1 + math.exp(-logit)))
        assert rule.margin(logits, 1) == pytest.approx(distance, abs=1e-6)
        assert abs(distance) < 1e-6 or rule.ranking(logits)[0] == (distance > 0)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_logits_are_an_error(bad):
    with pytest.raises(ModelError, match="NaN or infinite"):
        DecisionRule().ranking(np.float32([0, bad]))


def test_baselines():
    image = np.random.default_rng(0).normal([[[1]], [[2]], [[3]]], 0.5, (3, 80, 100)).astype(np.float32)
    fills = {baseline: make_maskable(image, baseline).baseline for baseline in Baseline}
    assert not fills["zero"].any()
    assert np.allclose(fills["mean"], image.mean(axis=(1, 2), keepdims=True))
    inner = np.s_[:, 20:-20, 20:-20]
    assert np.allclose(fills["blur"][inner], gaussian_filter(image, (0, 4, 4))[inner], atol=1e-3)
    assert np.allclose(fills["noise"].std(axis=(1, 2)), 0.5, atol=0.02)
    assert np.array_equal(fills["noise"], make_maskable(image.copy(), Baseline.NOISE).baseline)


def test_every_search_setting_changes_the_search_id():
    choices = product(SearchMethod, (1, 24), Baseline, (1, 8), ("fp32", "fp16", "int8"), (False, True))
    # The rival baseline has no proxy, and has backgrounds instead.
    settings = [SearchSettings(*choice, backgrounds_hash="ab"[choice[-1]]) for choice in choices]
    ids = [each.search_id for each in settings]
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize("value", [0.0, -1.0, 3.0, np.nan])
def test_a_flat_map_is_reported(value):
    attribution = make_attribution(np.full((7, 7), value, np.float32), (20, 30), AttributionMethod.GRAD_CAM, 0)
    assert attribution.flat
    assert not attribution.heat_map.any()


def test_the_heat_map_is_rectified_and_scaled():
    heat = make_attribution(np.float32([[-9, 0], [1, 2]]), (20, 30), AttributionMethod.GRAD_CAM, 0).heat_map
    assert (heat.shape, heat[0, 0], heat[0, -1], heat[-1, 0], heat[-1, -1]) == ((20, 30), 0, 0, 0.5, 1)


@given(seed=st.integers(0, 1000))
def test_ior_and_shares_follow_their_definitions(seed):
    rng = np.random.default_rng(seed)
    indices = rng.choice([0, 2, 3], (9, 13))
    heat, mps = rng.random((9, 13), np.float32), rng.random((9, 13)) < 0.4
    regions = profile(RegionMap(indices, ("a", "absent", "c"), RegionSource.MASK), heat, mps)
    assert [region.name for region in regions] == ["a", "c"]
    for region, mask in zip(regions, (indices == 0, indices == 2), strict=True):
        assert region.ior == pytest.approx((heat * mask).sum() / mask.sum())
        assert region.mps_share == pytest.approx((mps & mask).sum() / mps.sum())
        assert region.area == mask.mean()


def test_the_grid_is_named_by_row_then_column():
    grid = grid_regions((30, 60))
    assert [grid.names[grid.indices[at]] for at in ((0, 59), (15, 30), (29, 0))] == [
        "top_right",
        "center",
        "bottom_left",
    ]
    assert set(np.bincount(grid.indices.ravel())) == {200}
