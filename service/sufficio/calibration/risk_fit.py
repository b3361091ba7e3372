"""Fits the error risk.

A few dozen errors cannot support six free weights: such a fit ranks errors worse than the margin alone. So the best
single logit score leads, and the other features are let in only as far as cross-validation clearly favours them.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from sufficio.audit.areas import Areas
from sufficio.audit.observation import Observation
from sufficio.audit.risk import LOGIT_FEATURES, RANK_FEATURES, RiskModel, Risks, features

# Of wrong answers, and of right ones.
LEAST_OF_EACH = 5

_FOLDS = 5
# Scaling a feature down under one ridge penalty is the same as penalising it more.
_SCALES_OF_THE_REST = (0.01, 0.03, 0.1, 1.0)
_INVERSE_PENALTY = 10.0


def can_fit(wrong: NDArray[np.bool_]) -> bool:
    return min(int(wrong.sum()), int((~wrong).sum())) >= LEAST_OF_EACH


def fit_risks(observations: Sequence[Observation], wrong: NDArray[np.bool_], areas: Areas | None) -> Risks:
    """Needs at least two wrong answers and two right ones."""
    rows = [features(seen, areas) for seen in observations]
    searched = np.array([seen.area is not None for seen in observations])
    with_areas = None
    if areas and (searched.all() or can_fit(wrong[searched])):
        with_areas = _fit([rows[i] for i in np.flatnonzero(searched)], wrong[searched], LOGIT_FEATURES + RANK_FEATURES)
    return Risks(_fit(rows, wrong, LOGIT_FEATURES), with_areas)


def folds(wrong: NDArray[np.bool_]) -> StratifiedKFold:
    return StratifiedKFold(min(_FOLDS, int(wrong.sum()), int((~wrong).sum())), shuffle=True, random_state=0)


def _fit(rows: Sequence[dict[str, float]], wrong: NDArray[np.bool_], names: Sequence[str]) -> RiskModel:
    values = np.array([[row[name] for name in names] for row in rows])
    centre, spread = values.mean(axis=0), values.std(axis=0)
    spread[spread < 1e-9] = np.inf
    standard = (values - centre) / spread
    lead = np.argmax([abs(roc_auc_score(wrong, column) - 0.5) for column in standard.T[: len(LOGIT_FEATURES)]])
    candidates = [np.where(np.arange(len(names)) == lead, 1.0, scale) for scale in _SCALES_OF_THE_REST]
    scales = candidates[_plainest_near_the_best([_held_out_losses(standard * each, wrong) for each in candidates])]
    fitted = LogisticRegression(C=_INVERSE_PENALTY).fit(standard * scales, wrong)
    weights = fitted.coef_[0] * scales / spread
    return RiskModel(float(fitted.intercept_[0] - weights @ centre), dict(zip(names, weights.tolist(), strict=True)))


def _held_out_losses(values: NDArray[np.float64], wrong: NDArray[np.bool_]) -> NDArray[np.float64]:
    model = LogisticRegression(C=_INVERSE_PENALTY)
    log_odds = cross_val_predict(model, values, wrong, cv=folds(wrong), method="decision_function")
    return np.asarray(np.logaddexp(0, np.where(wrong, -log_odds, log_odds)))


def _plainest_near_the_best(losses: Sequence[NDArray[np.float64]]) -> int:
    """The first candidate that the best does not beat by two standard errors."""
    best = min(losses, key=np.mean)
    gaps = [each - best for each in losses]
    return next(index for index, gap in enumerate(gaps) if gap.mean() <= 2 * gap.std() / np.sqrt(len(gap)))
