"""Version 2's wide search beside version 1's, and the judging of a whole round beside that of each mask."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sufficio.audit.decision import DecisionRule, noise_floor
from sufficio.audit.multi_label import MultiLabelRule
from sufficio.audit.probes import Outcome, drive
from sufficio.audit.searches import v1
from sufficio.audit.searches.v2_wide import wide_search
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings
from sufficio.audit.verifier import MaskVerifier


def searched(search, seed, shape, width=8, budget=40, guide=None):
    """On a model that adds up smooth evidence. Gives the verifier, the coarse area and each round's masks."""
    rng, rounds = np.random.default_rng(seed), []
    evidence = rng.normal(0.3, 1, (4, 5)).astype(np.float32)
    settings = SearchSettings(SearchMethod.DEFAULT, budget, Baseline.ZERO, width)

    def answer(keep):
        rows, columns = np.nonzero(keep)
        shown = np.zeros_like(evidence)
        np.add.at(shown, (4 * rows // keep.shape[0], 5 * columns // keep.shape[1]), 20 / keep.size)
        lead = (np.abs(evidence) * np.sqrt(shown)).sum() - 2
        return Outcome(np.float32([0, lead]), evidence * (1 + shown) if guide is None else None)

    def evaluate(probes):
        rounds.append([probe.keep for probe in probes])
        return [answer(probe.keep) for probe in probes]

    verifier = MaskVerifier(DecisionRule(), 1, shape, answer(np.ones(shape, bool)), settings)
    coarse = drive(search(verifier, evidence if guide is None else guide, rng), evaluate)
    return verifier, coarse, rounds


def test_it_finds_the_masks_of_version_1_but_for_rounding():
    cases = [(seed, shape) for seed in range(10) for shape in ((224, 224), (30, 90))]
    old, new = ([searched(search, *case)[0].smallest for case in cases] for search in (v1.find_mps, wide_search))
    assert max(each.area for each in new) < 0.2
    assert sum(np.array_equal(one.keep, other.keep) for one, other in zip(old, new, strict=True)) >= 17


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 130), st.integers(1, 130)),
    width=st.sampled_from([2, 8, 64]),
    budget=st.integers(1, 100),
    fill=st.sampled_from([None, 0.0, 1.0, np.nan, np.inf]),
)
def test_with_any_map_it_keeps_to_its_budget_and_tries_no_empty_mask(seed, shape, width, budget, fill):
    guide = None if fill is None else np.full((3, 3), fill, np.float32)
    verifier, coarse, rounds = searched(wide_search, seed, shape, width, budget, guide)
    assert verifier.passes == sum(map(len, rounds)) <= budget
    assert all(len(masks) <= width and all(keep.any() for keep in masks) for masks in rounds)
    assert 0 < coarse <= 1
    cells = [max(1, int(area * rounds[0][0].size)) for area in np.geomspace(0.01, 0.6, len(rounds[0]))]
    assert [keep.sum() for keep in rounds[0]] == cells


@pytest.mark.parametrize(
    ("rule", "outputs", "classes"),
    [
        (DecisionRule(), 5, 5),
        (DecisionRule(), 1, 2),
        (DecisionRule(0.3), 2, 2),
        (MultiLabelRule(thresholds=(0.2, 0.5, 0.9)), 3, 7),
    ],
)
@pytest.mark.parametrize("broken", [None, np.nan, -np.inf])
def test_a_round_is_judged_exactly_as_each_of_its_masks_is(rule, outputs, classes, broken):
    rng = np.random.default_rng(0)
    logits = (rng.normal(size=(8, outputs)) * 10 ** rng.uniform(-3, 3, (8, 1))).astype(np.float32)
    if broken is not None:
        logits[3, 0] = broken
    masks, settings = list(rng.random((8, 6, 6)) < 0.5), SearchSettings(SearchMethod.DEFAULT, 8, Baseline.ZERO, 8)
    for target in range(classes):
        verifier = MaskVerifier(rule, target, (6, 6), Outcome(logits[0]), settings)
        trials = drive(verifier.try_masks(masks), lambda _: list(map(Outcome, logits)))
        margins = [rule.margin(row, target) if np.isfinite(row).all() else 0.0 for row in logits]
        passed = [margin > noise_floor(row, "fp32") for margin, row in zip(margins, logits, strict=True)]
        assert [(each.margin, each.passed) for each in trials] == list(zip(margins, passed, strict=True))
        areas = [keep.mean() for keep, has_passed in zip(masks, passed, strict=True) if has_passed]
        assert verifier.smallest.area == min(areas, default=1)
