"""Ranks within the predicted class, so that a changed mix of classes is no drift."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import kstest

from sufficio.audit.ranks import Ranker
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import references_for
from sufficio.calibration.class_figures import class_figures
from sufficio.calibration.examples import Example
from sufficio.monitor.drift_monitor import SignalSet
from tests.compatibility.copies import copy_bundle
from tests.support.traffic import made_up, reference_of


def stream(rng, count, rare_share, size=0.0):
    """The rare class has far smaller areas and margins, looks elsewhere, and more often needs the whole image."""
    return [
        made_up(rng, predicted=1, size=size - 2.5, margin=-1.5, left=2, area=1 if rng.random() < 0.2 else None)
        if rng.random() < rare_share
        else made_up(rng, size=size + 1)
        for _ in range(count)
    ]


def alarms_and_findings(reference, audits):
    signals, alarms = SignalSet(reference, seed=0), set()
    for seen in audits:
        signals.observe(seen)
        alarms.update(signals.firing)
    return alarms, [finding for signal in signals.signals for finding in signal.findings(audits)]


def test_a_changed_mix_is_no_drift():
    within, pooled = [], []
    for rng in map(np.random.default_rng, range(8)):
        known, live = stream(rng, 500, 0.08), stream(rng, 500, 0.7)
        within.append(any(alarms_and_findings(reference_of(known), live)))
        known, live = ([replace(seen, predicted=0) for seen in audits] for audits in (known, live))
        pooled.append(any(alarms_and_findings(reference_of(known), live)))
    assert (sum(within), sum(pooled)) == (0, 8)


def test_larger_areas_in_every_class_still_are():
    rng = np.random.default_rng(0)
    alarms, findings = alarms_and_findings(reference_of(stream(rng, 500, 0.08)), stream(rng, 100, 0.5, size=1.5))
    assert (("mps_area", "larger") in alarms, findings[0].headline.startswith("Areas are larger")) == (True, True)


def test_percentiles_are_uniform_in_each_class():
    rng = np.random.default_rng(0)
    areas = reference_of([made_up(rng, predicted=i % 2, size=-2 * (i % 2)) for i in range(2000)]).areas
    for index in (0, 1):
        percentiles = [areas.percentile(made_up(rng, predicted=index, size=-2 * index)) / 100 for _ in range(300)]
        assert kstest(percentiles, "uniform").pvalue > 0.01


@pytest.mark.parametrize(("rows", "expected"), [(9, 1), (10, 0.75), (30, 0.55), (300, 0.5)])
def test_a_class_with_few_rows_borrows_from_the_pool(rows, expected):
    # The class's median is above nearly all of the pool.
    ranker = Ranker.of([*((0, value) for value in range(10**4)), *((1, 10**5 + value) for value in range(rows))])
    assert ranker.rank(1, 10**5 + (rows - 1) / 2) == pytest.approx(expected, abs=0.01)


def test_a_released_reference_ranks_as_it_did(tmp_path):
    (stored,) = references_for(open_bundle(copy_bundle("calibrated", tmp_path))).values()
    ranker = stored.reference.areas.final
    assert (ranker.by_class, ranker.rows_for(1), ranker.rank(1, 0.03)) == ({}, ranker.size, ranker.pooled.rank(0.03))
    # A class that had rows enough then took nothing from the pool.
    large = replace(ranker, by_class={1: Ranker.of((1, value) for value in range(20)).pooled})
    assert large.rank(1, 9.5) == 0.5


@pytest.mark.parametrize(("class_count", "listed"), [(3, 3), (1000, 2)])
def test_a_rare_class_is_listed_only_among_few_and_says_how_it_is_ranked(tmp_path, class_count, listed):
    labels = tuple(f"class {index}" for index in range(class_count))
    manifest = open_bundle(copy_bundle("calibrated", tmp_path)).manifest.model_copy(update={"labels": labels})
    rng = np.random.default_rng(0)
    examples = [Example(made_up(rng, predicted=index)) for index, rows in enumerate((40, 12, 1)) for _ in range(rows)]
    caveats = [each.expect.partition("of its images here, ")[2] for each in class_figures(examples, manifest)]
    assert caveats == ["", "its percentiles are rough.", "it is ranked among other classes."][:listed]
