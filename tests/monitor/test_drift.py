"""The detectors, on made-up audits."""

import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from sufficio.audit.ranks import Distribution, Ranker
from sufficio.monitor.drift_monitor import DriftMonitor, SignalSet
from tests.support.traffic import made_up, reference_of

LARGER, SMALLER = ("mps_area", "larger"), ("mps_area", "smaller")


@pytest.fixture(scope="module")
def reference():
    rng = np.random.default_rng(0)
    return reference_of([made_up(rng) for _ in range(2000)])


def feed(detectors, observations):
    """What is firing after each."""
    for seen in observations:
        detectors.observe(seen)
        yield detectors.firing


def objects_in(root):
    """All that can be reached from it, apart from code."""
    seen, waiting = {}, [root]
    while waiting:
        if id(each := waiting.pop()) not in seen and not callable(each):
            seen[id(each)] = each
            waiting += gc.get_referents(each)
    return len(seen)


def test_clean_traffic_raises_nothing_and_takes_no_more_memory(reference):
    rng, detectors = np.random.default_rng(1), SignalSet(reference, seed=0)
    before = objects_in(detectors)
    assert not any(feed(detectors, (made_up(rng) for _ in range(20_000))))
    assert objects_in(detectors) < before + 100


@pytest.mark.parametrize(
    ("shift", "share", "alarm", "within"),
    [
        ({"size": 1}, 1, LARGER, 60),
        ({"size": -3}, 0.1, SMALLER, 700),
        ({"area": 0}, 0.1, SMALLER, 700),
        ({"area": 0}, 0.1, ("baseline_suffices_rate", "larger"), 200),
        ({"area": 1}, 0.1, ("whole_image_needed_rate", "larger"), 200),
        ({"margin": -1}, 1, ("margin", "smaller"), 60),
        ({"margin": 3}, 0.2, ("margin", "larger"), 300),
        ({"margin": -1}, 1, ("band_rate", "larger"), 150),
        ({"left": 1}, 1, ("region_profile", "shifted"), 80),
        ({"left": -1}, 1, ("region_profile", "shifted"), 80),
    ],
)
def test_each_shift_raises_its_alarm_which_clears_however_long_it_lasted(reference, shift, share, alarm, within):
    rng, detectors = np.random.default_rng(2), SignalSet(reference, seed=0)
    shifted = list(feed(detectors, (made_up(rng, **shift if rng.random() < share else {}) for _ in range(3000))))
    assert any(alarm in firing for firing in shifted[:within])
    assert alarm in shifted[-1]
    assert list(feed(detectors, (made_up(rng) for _ in range(900))))[-1] == []


def test_a_small_reference_does_not_alarm_on_its_own_sampling_error():
    rng = np.random.default_rng(3)
    detectors = (SignalSet(reference_of([made_up(rng) for _ in range(50)]), seed) for seed in range(20))
    alarmed = [
        any({LARGER, SMALLER} & {*firing} for firing in feed(each, (made_up(rng) for _ in range(500))))
        for each in detectors
    ]
    assert sum(alarmed) <= 1


def test_a_change_in_the_mix_of_large_classes_is_no_drift():
    rng = np.random.default_rng(4)
    reference = reference_of([made_up(rng, predicted=index % 2, size=2 * (index % 2)) for index in range(2000)])
    assert not any(feed(SignalSet(reference, 0), (made_up(rng, predicted=1, size=2) for _ in range(2000))))


def test_common_zeros_stay_out_of_the_ranks():
    rng = np.random.default_rng(5)
    reference = reference_of([made_up(rng, area=0 if index % 2 else None) for index in range(800)])
    assert reference.areas.percentile(made_up(rng, area=0)) is None
    assert reference.areas.percentile(made_up(rng, size=-4)) < 1


@pytest.mark.parametrize("levels", [1, 3, 10**6])
def test_ranks_are_uniform_whatever_the_ties(levels):
    rng = np.random.default_rng(levels)
    known = Distribution.of(rng.integers(levels, size=50_000))
    assert kstest([known.rank(rng.integers(levels), rng.random()) for _ in range(2000)], "uniform").pvalue > 0.01


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(-9, 9)), min_size=20), st.floats(-9, 9), st.floats(0, 9))
def test_a_rank_is_a_share_that_never_falls(sample, value, step):
    ranker = Ranker.of(sample)
    assert 0 < ranker.rank(0, value) <= ranker.rank(0, value + step) < 1


def test_a_frozen_camera_stays_a_repeat_and_an_old_image_does_not():
    monitor = DriftMonitor("model", "version", "search", None, repeat_window=3)
    assert "".join(filter(monitor.is_new_image, "fafbfcfdfa")) == "fabcda"
