"""Heat maps and IoR keep the values that stored references hold, however they are computed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sufficio.audit.attribution import make_attribution, scale_to_unit, upsample
from sufficio.audit.regions import RegionMap, grid_regions, profile
from sufficio.audit.results import AttributionMethod, RegionSource

SEEDS = st.integers(0, 10**6)
SHAPES = st.tuples(st.integers(1, 300), st.integers(1, 300))


def attribution_of(signed, shape):
    return make_attribution(signed, shape, AttributionMethod.GRAD_CAM, 0)


@given(seed=SEEDS, cells=st.tuples(st.integers(1, 20), st.integers(1, 20)), shape=SHAPES, power=st.integers(-20, 20))
def test_the_heat_map_is_pillows_bilinear_one(seed, cells, shape, power):
    signed = np.random.default_rng(seed).standard_normal(cells, np.float32) * np.float32(10.0**power)
    attribution, expected = attribution_of(signed, shape), scale_to_unit(upsample(np.maximum(signed, 0), shape))
    np.testing.assert_allclose(attribution.heat_map, expected, atol=1e-5, strict=True)
    assert attribution.flat is not bool(expected.any())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_one_value_that_is_not_finite_makes_a_flat_map(value):
    attribution = attribution_of(np.float32([[0, 1, 2], [3, 4, value]]), (20, 30))
    assert attribution.flat
    assert not attribution.heat_map.any()


@given(seed=SEEDS, shape=SHAPES, layout=st.sampled_from(["grid", "bands", "one", "none"]))
def test_ior_is_each_regions_mean_heat(seed, shape, layout):
    rng, regions = np.random.default_rng(seed), grid_regions(shape)
    if layout != "grid":
        by_row = {"bands": np.sort(rng.integers(4, size=shape[0])), "one": 1, "none": 3}[layout]
        regions = RegionMap(np.full(shape[::-1], by_row).T, ("a", "b", "c"), RegionSource.MASK)
    heat = rng.random(shape, np.float32)
    masks = {name: regions.indices == index for index, name in enumerate(regions.names)}
    found = profile(regions, heat, np.zeros(shape, bool))
    assert {each.name: (each.ior, each.area, each.mps_share) for each in found} == {
        name: (pytest.approx(heat[mask].mean(dtype=float), abs=1e-6), mask.mean(), None)
        for name, mask in masks.items()
        if mask.any()
    }
