"""Version 2's search over a rival's background, on models that are plain functions of the mask."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sufficio.audit.results import MpsStatus
from tests.support.mask_models import audit_of_masks, backgrounds_of_both_classes

SHAPE = (80, 80)


def over_a_rival(score, shape=SHAPE, *, version=2, backgrounds=None, **options):
    backgrounds = backgrounds or backgrounds_of_both_classes(shape)
    return audit_of_masks(score, shape, baseline="rival", version=version, backgrounds=backgrounds, **options)


def hill(row, column, reach=9):
    """A model that needs half of a round hill's weight, and its true map at 5×5."""
    rows, columns = np.indices(SHAPE)
    weights = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * reach**2))
    weights *= 10 / weights.sum()

    def heat(mask):
        return np.float32((weights * mask).reshape(5, 16, 5, 16).sum(axis=(1, 3)))

    least_area = (np.sort(weights, axis=None)[::-1].cumsum() < 5).mean()
    return lambda mask: weights[mask].sum() - 5, heat, least_area


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    budget=st.integers(1, 60),
    kind=st.sampled_from(["none", "level", "random", "negative", "not finite"]),
    size=st.sampled_from([1e-3, 1, 1e4]),
)
def test_any_model_gets_its_smallest_verified_mask_within_budget(seed, shape, budget, kind, size):
    rng = np.random.default_rng(seed)
    weights = size * rng.normal(0.3, 1, shape)

    def score(mask):
        return weights[mask].sum() - 0.2 * abs(weights.sum()) - 0.01

    def heat(mask):
        noise = rng.normal(size=(3, 3)).astype(np.float32)
        return {"level": noise * 0, "random": noise, "negative": -abs(noise) * mask.any()}.get(kind, noise * np.nan)

    evidence, shown = over_a_rival(score, shape, budget=budget, heat=None if kind == "none" else heat)
    mps, sign = evidence.mps, 1 if evidence.prediction.index else -1
    assert mps.passes == len(shown) <= budget
    assert mps.area == mps.mask.mean() <= mps.coarse_area <= 1
    assert sign * score(mps.mask) > 0
    assert mps.mask.all() or any(np.array_equal(mask, mps.mask) for mask in shown)


def test_in_fourteen_passes_it_comes_nearer_to_the_true_minimum_than_version_1_in_twenty():
    excess = {1: [], 2: []}
    for row, column in np.random.default_rng(0).uniform(10, 70, (12, 2)):
        score, heat, least_area = hill(row, column)
        for version, budget in ((1, 20), (2, 14)):
            excess[version].append(
                over_a_rival(score, heat=heat, version=version, budget=budget)[0].mps.area / least_area
            )
    assert np.mean(excess[2]) < min(1.15, np.mean(excess[1]))


def test_it_finds_a_mask_when_the_map_points_elsewhere():
    (score, _, _), (_, heat, _) = hill(65, 65), hill(10, 10)
    assert over_a_rival(score, heat=heat, budget=40)[0].mps.area < 0.4


def test_masks_on_which_the_model_gives_nan_only_fail():
    score, heat, _ = hill(40, 40)
    mps = over_a_rival(lambda mask: np.nan if 0 < mask.mean() < 0.2 else score(mask), heat=heat)[0].mps
    assert mps.status is MpsStatus.FOUND
    assert 0.2 <= mps.area < 0.5


def test_a_remembered_background_saves_a_pass_and_changes_no_answer():
    (score, heat, _), backgrounds = hill(30, 50), backgrounds_of_both_classes(SHAPE)
    (first, asked), (second, asked_again) = (over_a_rival(score, heat=heat, backgrounds=backgrounds) for _ in range(2))
    assert len(asked_again) == len(asked) - 1
    assert first.mps == second.mps
    assert np.array_equal(first.mps.mask, second.mps.mask)


@pytest.mark.parametrize("place", [(20, 20), (33, 61), (70, 45)])
def test_another_batch_s_rounding_leaves_the_mask_as_it_is(place):
    (score, heat, _), rng = hill(*place), np.random.default_rng(0)
    exact = over_a_rival(score, heat=heat, budget=14)[0].mps
    rounded = over_a_rival(
        lambda mask: score(mask) + rng.normal(0, 2e-6),
        heat=lambda mask: heat(mask) + np.float32(rng.normal(0, 1e-6, (5, 5))),
        budget=14,
    )[0].mps
    assert np.array_equal(exact.mask, rounded.mask)


@pytest.mark.parametrize("is_over_a_rival", [True, False])
def test_a_huge_budget_is_spent_only_while_it_gains(is_over_a_rival):
    score, heat, least_area = hill(30, 50)
    search = partial(over_a_rival, heat=heat) if is_over_a_rival else partial(audit_of_masks, shape=SHAPE, version=2)
    mps = search(score, budget=100_000)[0].mps
    assert (mps.passes < 1500, mps.area < 1.5 * least_area) == (True, True)


def test_a_masked_pass_s_map_may_dwarf_the_guide():
    score, heat, _ = hill(30, 50)
    mps = over_a_rival(score, heat=lambda mask: heat(mask) * np.float32(1e-30 if mask.all() else 1e6))[0].mps
    assert mps.status is MpsStatus.FOUND


@pytest.mark.parametrize("least_area", [0.04, 0.07, 0.12])
def test_a_small_mask_that_gains_nothing_does_not_hold_the_search_back(least_area):
    """The bare background is near to passing, and the margin stays there until the mask is nearly large enough."""
    _, heat, _ = hill(40, 40)
    mps = over_a_rival(lambda mask: np.clip(4 * (mask.mean() / least_area - 1), -1, 7), heat=heat, budget=12)[0].mps
    assert mps.area < 1.15 * least_area
