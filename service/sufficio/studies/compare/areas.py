"""Tests of whether areas differ between models, and between wrong and right answers.

Each takes a table with a row for an image and a column for a model.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from sufficio.calibration.evaluation import Estimate
from sufficio.errors import needing
from sufficio.studies.bootstrap import RESAMPLES

with needing("cpu,studies"):
    from statsmodels.regression.mixed_linear_model import MixedLM
    from statsmodels.stats.multitest import multipletests

Table = NDArray[np.float64]

# The mixed model needs this many wrong answers, and as many right ones.
_LEAST_ANSWERS = 5


@dataclass(frozen=True)
class AreaStatistics:
    mean: Estimate
    standard_deviation: float
    geometric_mean: Estimate
    median: float
    quartiles: tuple[float, float]


@dataclass(frozen=True)
class RankTest:
    """The result of a rank test across models. The effect size is ε² for Kruskal-Wallis, Kendall's W for Friedman."""

    statistic: float
    p: float
    effect_size: float


@dataclass(frozen=True)
class AreaPair:
    """How two models' areas differ. The ratio is second over first; effect sizes are positive if that is over 1."""

    first: str
    second: str
    ratio: Estimate
    wilcoxon_p: float
    rank_biserial: float
    mann_whitney_p: float
    cliffs_delta: float


@dataclass(frozen=True)
class Coefficient:
    term: str
    estimate: float
    standard_error: float
    z: float
    p: float
    low: float
    high: float


@dataclass(frozen=True)
class MixedModel:
    coefficients: list[Coefficient]
    image_variance: float
    residual_variance: float
    answers: int
    wrong_answers: int


def mean_of(values: NDArray[np.generic], then: Callable[[float], float] = float) -> Estimate:
    rng = np.random.default_rng(0)
    low, high = np.percentile([rng.choice(values, len(values)).mean() for _ in range(RESAMPLES)], [2.5, 97.5])
    return Estimate(*(float(then(each)) for each in (values.mean(), low, high)))


def geometric_mean_of(values: Table) -> Estimate:
    return mean_of(np.log(values), np.exp)


def spread(areas: Table) -> AreaStatistics:
    low, median, high = np.percentile(areas, [25, 50, 75]).tolist()
    return AreaStatistics(mean_of(areas), float(areas.std()), geometric_mean_of(areas), median, (low, high))


def kruskal_wallis(areas: Table) -> RankTest:
    """The Kruskal-Wallis test. It takes the models' areas as independent, though they share images."""
    if not np.ptp(areas):
        return RankTest(0, 1, 0)
    statistic, p = stats.kruskal(*areas.T)
    # Rounding can take the statistic of equal columns just below zero.
    return (
        RankTest(float(statistic), float(p), float(statistic) / (areas.size - 1))
        if statistic > 0
        else RankTest(0, 1, 0)
    )


def friedman(areas: Table) -> RankTest:
    """Friedman's test, by its general form, since SciPy's refuses two models. For two it is the exact sign test."""
    images, models = areas.shape
    ranks = stats.rankdata(areas, axis=1) - (models + 1) / 2
    if not ranks.any():
        return RankTest(0, 1, 0)
    statistic = float((models - 1) * (ranks.sum(axis=0) ** 2).sum() / (ranks**2).sum())
    ahead, untied = int((ranks[:, 0] > 0).sum()), int(ranks.any(axis=1).sum())
    p = stats.binomtest(ahead, untied).pvalue if models == 2 else stats.chi2.sf(statistic, models - 1)
    return RankTest(statistic, float(p), statistic / (images * (models - 1)))


def signed_rank(differences: Table) -> tuple[float, float]:
    """Wilcoxon's p, and the rank-biserial correlation."""
    differences = differences[differences != 0]
    if not len(differences):
        return 1, 0
    ranks = stats.rankdata(np.abs(differences))
    return float(stats.wilcoxon(differences).pvalue), float(ranks @ np.sign(differences) / ranks.sum())


def holm(p_values: Sequence[float]) -> list[float]:
    return [float(p) for p in multipletests(p_values, method="holm")[1]]


def area_pairs(areas: Table, names: Sequence[str]) -> list[AreaPair]:
    pairs = list(combinations(range(len(names)), 2))
    paired = [signed_rank(np.log(areas[:, second] / areas[:, first])) for first, second in pairs]
    unpaired = [stats.mannwhitneyu(areas[:, second], areas[:, first]) for first, second in pairs]
    corrected = holm([p for p, _ in paired]), holm([np.nan_to_num(test.pvalue, nan=1) for test in unpaired])
    return [
        AreaPair(
            first=names[first],
            second=names[second],
            ratio=geometric_mean_of(areas[:, second] / areas[:, first]),
            wilcoxon_p=corrected[0][place],
            rank_biserial=paired[place][1],
            mann_whitney_p=corrected[1][place],
            cliffs_delta=float(2 * unpaired[place].statistic / len(areas) ** 2 - 1),
        )
        for place, (first, second) in enumerate(pairs)
    ]


def mixed_model(areas: Table, wrong: Table, names: Sequence[str]) -> MixedModel | str:
    """Area in points ~ wrong + model, with a random intercept for each image. Or else why it cannot be fitted.

    `wrong` is NaN for an image with no label.
    """
    images, models = np.nonzero(~np.isnan(wrong))
    is_wrong = wrong[images, models]
    if not len(is_wrong):
        return "the data set has no labels"
    if min(is_wrong.sum(), (1 - is_wrong).sum()) < _LEAST_ANSWERS:
        return f"it needs at least {_LEAST_ANSWERS} wrong answers and as many right ones"
    design = np.column_stack([np.ones(len(images)), is_wrong, *(models == each for each in range(1, len(names)))])
    if np.linalg.matrix_rank(design) < design.shape[1] or not np.ptp(areas, axis=1).any():
        return "the models' answers or areas do not vary enough"
    # Its warning about a variance near zero is no fault, and convergence is checked below.
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = MixedLM(100 * areas[images, models], design, images).fit(method=["bfgs", "powell"])
        except np.linalg.LinAlgError:
            return "the fit is singular"
        terms = design.shape[1]
        rows = np.column_stack(
            [fit.fe_params, fit.bse_fe, fit.tvalues[:terms], fit.pvalues[:terms], fit.conf_int()[:terms]]
        )
    if not fit.converged or not np.isfinite(rows).all():
        return "the fit does not converge"
    labels = ["intercept", "wrong", *(f"model: {name}" for name in names[1:])]
    coefficients = [Coefficient(label, *row) for label, row in zip(labels, rows.tolist(), strict=True)]
    return MixedModel(coefficients, float(fit.cov_re[0, 0]), float(fit.scale), len(images), int(is_wrong.sum()))
