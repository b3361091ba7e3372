"""Fits the harm estimate to degraded copies of the reference: one point for each degradation."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import exp
from statistics import fmean

import numpy as np
from scipy.optimize import nnls

from sufficio.audit.harm import MOST_CLASSES_FOR_A_MIX, PRIOR_WEIGHTS, AnswerShift, HarmModel
from sufficio.audit.input_features import InputFeatures, Vector
from sufficio.audit.ranks import LEAST_ROWS
from sufficio.audit.reference import Reference
from sufficio.calibration.examples import Example
from sufficio.calibration.input_readings import DegradedCopies, Reading
from sufficio.monitor.sources.accuracy import mean_distance

PRIOR_HARM = HarmModel(PRIOR_WEIGHTS, telling_distance=None, spread=1.0)

# A model that few degradations hurt says little of the weights, so each is drawn to its prior this strongly.
_PRIOR_STRENGTH = 0.35
_HARMFUL = 0.1
_LEAST_SPREAD = 0.5


@dataclass(frozen=True)
class HarmPoint:
    family: str
    shift: AnswerShift
    fall: float


def harm_points(
    reference: Reference,
    examples: Sequence[Example],
    copies: Sequence[DegradedCopies],
    embedding_offset: Callable[[Example, int, InputFeatures], Vector] | None,
) -> list[HarmPoint]:
    """Each copy is set against its own original. `embedding_offset` is from the normal of that original's source."""
    uses_labels = sum(each.label is not None for each in examples) >= max(LEAST_ROWS, len(examples) / 2)
    points = []
    for each in copies:
        pairs = [(examples[place], reading) for place, reading in zip(each.places, each.readings, strict=True)]
        before, after = [example.seen for example, _ in pairs], [reading.seen for _, reading in pairs]
        changed = Counter(seen.predicted for seen in after) - Counter(seen.predicted for seen in before)
        ranks, risks = (
            [fmean(map(figure, window)) for window in (before, after)]
            for figure in (
                lambda seen: reference.margins.rank(seen.predicted, seen.scores.margin),
                reference.logit_risk,
            )
        )
        distance = None
        if embedding_offset:
            steps = [
                embedding_offset(example, reading.seen.predicted, reading.inputs)
                - embedding_offset(example, example.seen.predicted, example.inputs)
                for example, reading in pairs
                if example.inputs
            ]
            distance = mean_distance(np.array(steps))
        moved = changed.total() / len(pairs) if len(reference.classes) <= MOST_CLASSES_FOR_A_MIX else 0.0
        shift = AnswerShift(moved, ranks[0] - ranks[1], risks[1] - risks[0], distance)
        falls = [_fall(example, reading, uses_labels=uses_labels) for example, reading in pairs]
        points.append(HarmPoint(each.degradation.family, shift, fmean(falls)))
    return points


def _fall(original: Example, copy: Reading, *, uses_labels: bool) -> float:
    if uses_labels and original.label is not None:
        return bool(replace(original, seen=copy.seen).wrong) - bool(original.wrong)
    before, after = original.seen, copy.seen
    if (before.predicted, before.labels_on) == (after.predicted, after.labels_on):
        return 0.0
    # By the model's own account, a changed answer loses what the first led the runner-up by.
    return before.scores.probability * (1 - exp(-before.scores.margin))


def fit_harm(points: Sequence[HarmPoint]) -> HarmModel:
    """The spread comes from fits that leave out the family that they are scored on."""
    if not points:
        return PRIOR_HARM
    errors = []
    for family in sorted({each.family for each in points}):
        model = _fit([each for each in points if each.family != family])
        estimates = [(model.fall(each.shift), each.fall) for each in points if each.family == family]
        errors += [abs(estimate - fall) / (abs(estimate) + 0.05) for estimate, fall in estimates]
    return replace(_fit(points), spread=max(float(np.quantile(errors, 0.8)), _LEAST_SPREAD))


def _fit(points: Sequence[HarmPoint]) -> HarmModel:
    model = replace(PRIOR_HARM, telling_distance=_telling_distance(points))
    values = [list(model.features(each.shift).values()) for each in points]
    weights, _ = nnls(
        np.vstack([*values, _PRIOR_STRENGTH * np.eye(len(PRIOR_WEIGHTS))]),
        [*(each.fall for each in points), *(_PRIOR_STRENGTH * weight for weight in PRIOR_WEIGHTS.values())],
    )
    return replace(model, weights=dict(zip(PRIOR_WEIGHTS, weights.tolist(), strict=True)))


def _telling_distance(points: Sequence[HarmPoint]) -> float | None:
    """What four in five harmful degradations reach or, if none is harmful, what the furthest does."""
    distances = [(each.shift.distance, each.fall) for each in points if each.shift.distance]
    if harmful := [distance for distance, fall in distances if fall >= _HARMFUL]:
        return float(np.quantile(harmful, 0.2))
    return max((distance for distance, _ in distances), default=None)
