"""The study's tests and controls that are more than a mean."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sufficio.audit.probes import Floats
from sufficio.calibration.evaluation import Estimate
from sufficio.studies.bootstrap import RESAMPLES, Replicates, estimate
from sufficio.studies.vlm.groups import LEAST_GROUP

LEAST_CONCEPTS = 4
_SIGNIFICANCE, _FOLDS = 0.05, 5


def beats_chance(counts: NDArray[np.intp]) -> bool:
    """Whether `counts`, by true and then given answer, beat chance. By Fisher's test, so always saying no fails."""
    return bool(stats.fisher_exact(counts, alternative="greater").pvalue < _SIGNIFICANCE)


def balanced_accuracy(counts: NDArray[np.intp]) -> float | None:
    return float(np.mean(counts.diagonal() / counts.sum(axis=1))) if counts.sum(axis=1).all() else None


def correlation(first: Sequence[Replicates], second: Sequence[Replicates]) -> Estimate | None:
    """Spearman's correlation over concepts. Each resample draws the concepts again, as well as the images."""
    if len(first) < LEAST_CONCEPTS:
        return None
    drawn = np.random.default_rng(0).integers(len(first), size=(len(first), RESAMPLES + 1))
    drawn[:, 0] = range(len(first))
    ranks = [stats.rankdata(np.take_along_axis(np.array(values), drawn, axis=0), axis=0) for values in (first, second)]
    with warnings.catch_warnings():
        # A resample in which all values tie has no correlation, and is passed over.
        warnings.simplefilter("ignore")
        return estimate(stats.pearsonr(*ranks, axis=0).statistic)


def probe(vectors: Sequence[Floats], groups: Sequence[str]) -> Estimate | None:
    """How well a linear model tells the groups from the vectors: cross-validated accuracy, averaged over groups."""
    names, labels, counts = np.unique(np.array(groups, str), return_inverse=True, return_counts=True)
    rows = np.flatnonzero(counts[labels] >= LEAST_GROUP)
    if (counts >= LEAST_GROUP).sum() < 2:
        return None
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000))
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    is_right = cross_val_predict(model, np.array(vectors)[rows], labels[rows], cv=folds) == labels[rows]
    rng, recalls = np.random.default_rng(0), []
    for own in (is_right[labels[rows] == group] for group in range(len(names)) if counts[group] >= LEAST_GROUP):
        recalls.append(np.append(own.mean(), rng.binomial(len(own), own.mean(), RESAMPLES) / len(own)))
    return estimate(np.mean(recalls, axis=0))
