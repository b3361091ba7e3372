"""The tests behind an incident and a verdict, on made-up numbers."""

import numpy as np
import pytest

from sufficio.audit.ranks import Distribution
from sufficio.incidents.incident import Accuracy
from sufficio.incidents.significance import SIGNIFICANCE, strongest_area_shift
from sufficio.incidents.verdicts import Verdict, verdict_of
from sufficio.monitor.confidence_sequence import confidence_sequence


def ranks_of(values, reference):
    return list(map(Distribution.of(reference).rank, values))


@pytest.mark.parametrize("reference_rows", [20, 60, 2000])
def test_areas_like_the_references_pass_for_none_however_small_the_reference(reference_rows):
    rng = np.random.default_rng(reference_rows)
    windows = (ranks_of(rng.normal(size=320), rng.normal(size=reference_rows)) for _ in range(150))
    shifts = (strongest_area_shift(ranks, reference_rows, 320) for ranks in windows)
    assert not any(shift and shift.chance < SIGNIFICANCE for shift in shifts)


@pytest.mark.parametrize("step", [-2, 2])
def test_a_stretch_of_shifted_areas_is_found_where_it_lies(step):
    rng = np.random.default_rng(0)
    values = rng.normal(size=300) + step * (np.arange(300) // 80 == 1)
    shift = strongest_area_shift(ranks_of(values, rng.normal(size=300)), 300, 10_000)
    assert (shift.chance < SIGNIFICANCE, shift.is_smaller, shift.start) == (True, step < 0, pytest.approx(80, abs=6))


def labels_until_a_verdict(accuracy, normal, rng):
    for count, right in enumerate(np.cumsum(rng.random(1000) < accuracy).tolist(), 1):
        verdict = verdict_of(Accuracy(right / count, *confidence_sequence(right, count)), normal)
        if verdict is not Verdict.NEEDS_MORE:
            return verdict, count
    raise AssertionError("labelling would never end")


@pytest.mark.parametrize(
    ("accuracy", "normal", "wrong", "usual_labels"),
    [
        (0.45, 0.9, Verdict.HOLDS, (1, 20)),
        (0.85, 0.85, Verdict.FALLEN, (50, 200)),
        (0.99, 0.99, Verdict.FALLEN, (50, 200)),
    ],
)
def test_stopping_at_the_first_verdict_is_seldom_wrong_and_takes_as_long_as_the_page_says(
    accuracy, normal, wrong, usual_labels
):
    rng = np.random.default_rng(0)
    verdicts, counts = zip(*(labels_until_a_verdict(accuracy, normal, rng) for _ in range(100)), strict=True)
    assert verdicts.count(wrong) <= 5
    assert usual_labels[0] <= np.median(counts) <= usual_labels[1]
