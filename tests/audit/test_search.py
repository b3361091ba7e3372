"""Properties of both searches, on models that are plain functions of the mask."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sufficio.audit.decision import DecisionRule
from sufficio.audit.probes import Outcome, drive
from sufficio.audit.procedure import Classifier, opening_steps
from sufficio.audit.regions import grid_regions
from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings


def audit(score, shape=(40, 40), method="adaptive", budget=24, baseline="zero", heat=None):
    """Audits a binary model whose logit is `score(mask)`. Returns the evidence and the masks it was shown."""
    shown = []

    def evaluate(probes):
        shown.extend(probe.keep for probe in probes if probe.keep is not None)
        masks = [np.ones(shape, bool) if probe.keep is None else probe.keep for probe in probes]
        return [Outcome(np.float32([score(mask)]), heat) for mask in masks]

    classifier = Classifier(("no", "yes"), DecisionRule(), 0.5, np.float32([score(np.zeros(shape, bool))]))
    search = SearchSettings(SearchMethod(method), budget, Baseline(baseline))
    steps = opening_steps(classifier, np.ones((1, *shape), np.float32), grid_regions(shape), search, 2)
    return drive(drive(steps, evaluate).search(), evaluate), shown


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    method=st.sampled_from(SearchMethod),
    baseline=st.sampled_from(Baseline),
    budget=st.integers(1, 150),
    guided=st.booleans(),
)
def test_any_model_gets_the_smallest_verified_mask_within_budget(seed, shape, method, baseline, budget, guided):
    rng = np.random.default_rng(seed)
    weights = rng.normal(0.3, 1, shape)

    def score(mask):
        return weights[mask].sum() - 0.2 * abs(weights.sum()) - 0.01

    heat = rng.normal(size=(3, 3)).astype(np.float32) if guided else None
    evidence, shown = audit(score, shape, method, budget, baseline, heat)
    mps, sign = evidence.mps, 1 if evidence.prediction.index else -1
    assert mps.passes == len(shown) <= budget
    assert mps.area == mps.mask.mean() <= mps.coarse_area
    assert mps.margin == pytest.approx(sign * score(mps.mask), abs=1e-4)
    assert mps.margin > 0
    assert all(mask.sum() >= mps.mask.sum() for mask in shown if sign * score(mask) > 0.1)
    if mps.status is MpsStatus.FOUND:
        assert any(np.array_equal(mask, mps.mask) for mask in shown)


@pytest.mark.parametrize(("method", "budget"), [("adaptive", 128), ("reference", 10_000)])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (14, 20), (32, 5)])
def test_a_planted_patch_is_found_from_logits_alone(method, budget, top, left):
    patch = np.zeros((40, 40), bool)
    patch[top : top + 8, left : left + 8] = True
    mps = audit(lambda mask: ((mask & patch).sum() - 31.5) / 8, method=method, budget=budget)[0].mps
    assert 32 <= (mps.mask & patch).sum() <= mps.mask.sum() <= 48


def test_a_misleading_map_does_not_stop_the_search():
    heat = np.float32([[1, 0], [0, 0]])
    mps = audit(lambda mask: (mask[32:, 32:].sum() - 31.5) / 8, budget=100, heat=heat)[0].mps
    assert mps.area < 0.1


@pytest.mark.parametrize("baseline", Baseline)
def test_baseline_suffices(baseline):
    mps = audit(lambda mask: 3.0, baseline=baseline, heat=np.eye(2, dtype=np.float32))[0].mps
    assert (mps.status, mps.area, mps.passes) == (MpsStatus.BASELINE_SUFFICES, 0, baseline != "zero")


@pytest.mark.parametrize("method", SearchMethod)
def test_whole_image_needed(method):
    mps = audit(lambda mask: 1.0 if mask.all() else -1.0, method=method, budget=60)[0].mps
    assert (mps.status, mps.area, mps.mask.all()) == (MpsStatus.WHOLE_IMAGE_NEEDED, 1, True)


def test_a_lead_within_rounding_does_not_pass():
    assert audit(lambda mask: 1.0 if mask.all() else 1e-5)[0].mps.status is MpsStatus.WHOLE_IMAGE_NEEDED


def test_budget_zero_skips_the_search_but_not_the_regions():
    evidence, shown = audit(lambda mask: mask[:10, :10].mean() - 0.5, budget=0)
    assert (evidence.mps.status, evidence.mps.area, evidence.mps.passes) == (MpsStatus.NOT_REQUESTED, None, 0)
    assert evidence.attribution.passes == len(shown) == 36
    assert max(evidence.regions, key=lambda region: region.ior).name == "top_left"
    assert all(region.mps_share is None for region in evidence.regions)


def test_the_reference_search_tries_the_fourteen_subsets_of_four_boxes():
    _, shown = audit(lambda mask: mask.mean() - 0.1, method="reference", budget=500, heat=np.eye(2, dtype=np.float32))
    assert len({mask.tobytes() for mask in shown[:14]}) == 14
    assert (np.sum(shown[:4], axis=0) == 1).all()
    assert (np.sum(shown[:14], axis=0) == 7).all()
