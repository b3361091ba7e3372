"""What a calibration is worth for this model. Each row is scored by a risk and a band fitted without it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from sufficio.audit.areas import Areas
from sufficio.calibration.examples import Example, labelled_part
from sufficio.calibration.risk_fit import can_fit, fit_risks, folds

_RESAMPLES = 1000
_CALIBRATION_BINS = 10

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% bootstrap interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class HeldOut:
    labelled: int
    errors: int
    accuracy: Estimate | None
    area_auroc: Estimate | None
    margin_auroc: Estimate | None
    risk_auroc: Estimate | None
    risk_calibration_error: Estimate | None
    band_error_capture: Estimate | None
    band_enrichment: Estimate | None


def evaluate(examples: Sequence[Example], band_share: float, areas: Areas | None) -> HeldOut | None:
    """None if there are too few wrong or right answers to judge by."""
    observations, wrong = labelled_part(examples)
    if not can_fit(wrong):
        return None
    margins = np.array([seen.scores.margin for seen in observations])
    unlabelled_margins = [example.seen.scores.margin for example in examples if example.label is None]
    risks, flagged = np.empty(len(wrong)), np.empty(len(wrong), bool)
    for fitted_on, held_out in folds(wrong).split(margins, wrong):
        model = fit_risks([observations[row] for row in fitted_on], wrong[fitted_on], areas)
        risks[held_out] = [model.risk(observations[row], areas) for row in held_out]
        flagged[held_out] = margins[held_out] < np.quantile([*margins[fitted_on], *unlabelled_margins], band_share)
    percentiles = np.array([areas and areas.percentile(seen) for seen in observations], float)
    searched = ~np.isnan(percentiles)
    return HeldOut(
        labelled=len(wrong),
        errors=int(wrong.sum()),
        accuracy=estimate(lambda _, wrong: 1 - wrong.mean(), wrong, wrong),
        area_auroc=estimate(auroc, percentiles[searched], wrong[searched]) if can_fit(wrong[searched]) else None,
        margin_auroc=estimate(auroc, -margins, wrong),
        risk_auroc=estimate(auroc, risks, wrong),
        risk_calibration_error=estimate(calibration_error, risks, wrong),
        band_error_capture=estimate(lambda inside, wrong: (inside & wrong).sum() / wrong.sum(), flagged, wrong),
        band_enrichment=estimate(
            lambda inside, wrong: (inside & wrong).sum() / inside.sum() / wrong.mean(), flagged, wrong
        ),
    )


def auroc(scores: NDArray[Any], wrong: Flags) -> float:
    """From the rank sum, which is quick enough to bootstrap."""
    errors, others = wrong.sum(), (~wrong).sum()
    return float((rankdata(scores)[wrong].sum() - errors * (errors + 1) / 2) / (errors * others))


def calibration_error(risks: NDArray[Any], wrong: Flags) -> float:
    """The mean gap between risk and error rate, over ten bins of equal width."""
    bins = np.minimum(risks * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, risks - wrong)).sum() / len(risks))


def estimate(statistic: Callable[[NDArray[Any], Flags], float], scores: NDArray[Any], wrong: Flags) -> Estimate | None:
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(wrong), size=len(wrong)) for _ in range(_RESAMPLES))
    # A resample may hold no error, or nothing inside the band.
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(statistic(scores, wrong))
        resampled = [statistic(scores[rows], wrong[rows]) for rows in draws]
    if not np.isfinite(value):
        return None
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return Estimate(value, float(low), float(high))
