"""Properties of every search, on models that are plain functions of the mask."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import Baseline, SearchMethod
from tests.support.mask_models import audit_of_masks


@pytest.fixture(scope="module", params=[1, 2], ids="version {}".format)
def audit(request):
    return partial(audit_of_masks, version=request.param)


def patch_score(mask):
    """Half of the 8×8 patch at (16, 16) is enough."""
    return (mask[16:24, 16:24].sum() - 31.5) / 8


CENTRE = np.float32([[0, 0, 0], [0, 1, 0], [0, 0, 0]])


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    method=st.sampled_from(SearchMethod),
    baseline=st.sampled_from(Baseline),
    budget=st.integers(1, 150),
    guided=st.booleans(),
    width=st.sampled_from([1, 2, 8, 64]),
)
def test_any_model_gets_the_smallest_verified_mask_within_budget(
    audit, seed, shape, method, baseline, budget, guided, width
):
    rng = np.random.default_rng(seed)
    weights = rng.normal(0.3, 1, shape)

    def score(mask):
        return weights[mask].sum() - 0.2 * abs(weights.sum()) - 0.01

    heat = rng.normal(size=(3, 3)).astype(np.float32) if guided else None
    evidence, shown = audit(score, shape, method, budget, baseline, heat, width)
    mps, sign = evidence.mps, 1 if evidence.prediction.index else -1
    assert mps.passes == len(shown) <= budget
    assert mps.area == mps.mask.mean() <= mps.coarse_area
    assert mps.margin == pytest.approx(sign * score(mps.mask), abs=1e-4)
    assert mps.margin > 0
    assert all(mask.sum() >= mps.mask.sum() for mask in shown if sign * score(mask) > 0.1)
    if mps.status is MpsStatus.FOUND:
        assert any(np.array_equal(mask, mps.mask) for mask in shown)


@pytest.mark.parametrize(("method", "budget"), [("default", 128), ("reference", 10_000)])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (14, 20), (32, 5)])
def test_a_planted_patch_is_found_from_logits_alone(audit, method, budget, top, left):
    patch = np.zeros((40, 40), bool)
    patch[top : top + 8, left : left + 8] = True
    mps = audit(lambda mask: ((mask & patch).sum() - 31.5) / 8, method=method, budget=budget)[0].mps
    assert 32 <= (mps.mask & patch).sum() <= mps.mask.sum() <= 48


def test_a_misleading_map_does_not_stop_the_search(audit):
    heat = np.float32([[1, 0], [0, 0]])
    mps = audit(lambda mask: (mask[32:, 32:].sum() - 31.5) / 8, budget=100, heat=heat)[0].mps
    assert mps.area < 0.1


@pytest.mark.parametrize("baseline", Baseline)
def test_baseline_suffices(audit, baseline):
    mps = audit(lambda mask: 3.0, baseline=baseline, heat=np.eye(2, dtype=np.float32))[0].mps
    assert (mps.status, mps.area, mps.passes) == (MpsStatus.BASELINE_SUFFICES, 0, baseline not in ("zero", "rival"))


@pytest.mark.parametrize("method", SearchMethod)
def test_whole_image_needed(audit, method):
    mps = audit(lambda mask: 1.0 if mask.all() else -1.0, method=method, budget=60)[0].mps
    assert (mps.status, mps.area, mps.mask.all()) == (MpsStatus.WHOLE_IMAGE_NEEDED, 1, True)


def test_a_lead_within_rounding_does_not_pass(audit):
    assert audit(lambda mask: 1.0 if mask.all() else 1e-5)[0].mps.status is MpsStatus.WHOLE_IMAGE_NEEDED


def test_budget_zero_skips_the_search_but_not_the_regions(audit):
    evidence, shown = audit(lambda mask: mask[:10, :10].mean() - 0.5, budget=0)
    assert (evidence.mps.status, evidence.mps.area, evidence.mps.passes) == (MpsStatus.NOT_REQUESTED, None, 0)
    assert evidence.attribution.passes == len(shown) == 36
    assert max(evidence.regions, key=lambda region: region.ior).name == "top_left"
    assert all(region.mps_share is None for region in evidence.regions)


def test_the_reference_search_tries_the_fourteen_subsets_of_four_boxes(audit):
    _, shown = audit(lambda mask: mask.mean() - 0.1, method="reference", budget=500, heat=np.eye(2, dtype=np.float32))
    assert len({mask.tobytes() for mask in shown[:14]}) == 14
    assert (np.sum(shown[:4], axis=0) == 1).all()
    assert (np.sum(shown[:14], axis=0) == 7).all()


@given(seed=st.integers(0, 10**6), budget=st.integers(10, 80), bias=st.floats(-5, 5), spread=st.floats(0, 3))
def test_whatever_a_proxy_says_the_mask_was_passed_by_the_served_model(audit, seed, budget, bias, spread):
    rng, rounds = np.random.default_rng(seed), []
    evidence, shown = audit(
        patch_score,
        budget=budget,
        heat=CENTRE,
        proxy=lambda mask: patch_score(mask) + rng.normal(bias, spread),
        log=rounds,
    )
    mps = evidence.mps
    assert not rounds[0][0].proxy
    assert evidence.band.margin == pytest.approx(patch_score(np.ones((40, 40), bool)))
    assert mps.passes == sum(map(len, rounds[1:])) <= budget
    assert mps.margin == pytest.approx(patch_score(mps.mask))
    assert mps.margin > 0
    assert mps.mask.all() or any(np.array_equal(mask, mps.mask) for mask in shown)


def test_a_true_proxy_takes_most_of_the_passes(audit):
    evidence, shown = audit(patch_score, heat=CENTRE, proxy=patch_score)
    assert len(shown) <= 2
    assert evidence.mps.passes >= 12
    assert evidence.mps.area < 0.04


@pytest.mark.parametrize("lie", [-100.0, 100.0, np.nan])
def test_a_useless_proxy_still_leads_to_a_mask(audit, lie):
    assert audit(patch_score, heat=CENTRE, proxy=lambda mask: lie)[0].mps.area < 0.3


@pytest.mark.parametrize("flattery", [1.5, 2.5, 3.5])
def test_masks_that_only_the_proxy_passed_are_widened_until_the_served_model_agrees(flattery):
    def needs_a_large_patch(mask):
        return (mask[12:28, 12:28].sum() - 127.5) / 32

    def proxy(mask):
        return needs_a_large_patch(mask) + flattery

    mps = audit_of_masks(needs_a_large_patch, budget=48, heat=CENTRE, proxy=proxy, version=2)[0].mps
    assert mps.status is MpsStatus.FOUND
    assert 0.08 <= mps.area < 0.2


@given(rows=st.integers(1, 9), columns=st.integers(1, 9), flattery=st.floats(-2, 5), seed=st.integers(0, 10**6))
def test_with_a_proxy_on_tokens_every_mask_is_of_whole_tokens(rows, columns, flattery, seed):
    rng, rounds = np.random.default_rng(seed), []
    weights, heat = rng.random((4 * rows, 4 * columns)), rng.random((rows, columns), np.float32)

    def score(mask):
        return 10 * (weights[mask].sum() / weights.sum() - 0.3)

    options = {"heat": heat, "proxy": lambda mask: score(mask) + flattery, "log": rounds, "on_tokens": True}
    mps = audit_of_masks(score, weights.shape, budget=40, version=2, **options)[0].mps
    assert all(probe.keep.shape == heat.shape for probes in rounds[1:] for probe in probes)
    assert mps.passes <= 40
    assert score(mps.mask) > 0


def test_the_wide_search_takes_a_few_full_rounds(audit):
    rounds = []
    mps = audit(patch_score, budget=48, heat=CENTRE, width=8, log=rounds)[0].mps
    assert [len(probes) for probes in rounds] == [1, *[8] * 6]
    assert all(len({probe.keep.tobytes() for probe in probes}) > 2 for probes in rounds[1:])
    assert mps.area < mps.coarse_area
    assert mps.area < 0.03


@pytest.mark.parametrize("shape", [(224, 224), (225, 301)])
def test_masks_of_a_large_input_travel_as_cells_and_the_area_counts_pixels(audit, shape):
    rounds = []
    mps = audit(lambda mask: mask[90:130, 130:170].mean() - 0.5, shape, heat=CENTRE, log=rounds)[0].mps
    assert all(probes[0].keep.size <= mps.mask.size / 16 for probes in rounds[1:])
    assert mps.mask.shape == shape
    assert mps.area == mps.mask.mean() < 0.1


@pytest.mark.parametrize("width", [1, 8])
def test_the_coarse_area_is_where_the_margin_becomes_clear_even_between_the_masks_tried(audit, width):
    for clear_at in (0.07, 0.08, 0.2, 0.23):
        evidence, _ = audit(
            lambda mask, at=clear_at: 1 + np.log(max(mask.mean(), 1e-6) / at), heat=CENTRE, budget=40, width=width
        )
        assert evidence.mps.coarse_area == pytest.approx(clear_at, rel=1e-3)
