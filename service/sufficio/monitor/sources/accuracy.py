"""Each source's estimated accuracy, and the `harm` signal: its inputs changed, and accuracy has probably fallen."""

import math
from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from sufficio.audit.harm import AnswerShift, HarmModel
from sufficio.audit.input_features import EMBEDDING, Vector
from sufficio.audit.input_normals import SourceNormal

_WINDOW = 100
# A change is seen about this many frames after it begins. Earlier frames would dilute the estimate.
_FRAMES_BEFORE_ALARM = 4
_LEAST_FRAMES = 10
_ESTIMATE_EVERY = 4
_STANDARD_ERRORS = 2.0
_CLEARS_UNDER = 0.6
_RANK_DEVIATION = math.sqrt(1 / 12)


@dataclass(frozen=True)
class EstimatedAccuracy:
    value: float
    low: float
    high: float


class AccuracyEstimator:
    """Keeps a source's recent answers. Harm needs a fall that is over `threshold`, and clear of the window's noise."""

    def __init__(self, model: HarmModel, normal: SourceNormal, threshold: float) -> None:
        self._model, self._normal, self._threshold = model, normal, threshold
        self._classes: deque[int] = deque(maxlen=_WINDOW)
        # The classes from before a change, which still show how long lots are when a fault gives only one class.
        self._earlier_classes: list[int] = []
        self._ranks: deque[float] = deque(maxlen=_WINDOW)
        self._risks: deque[float] = deque(maxlen=_WINDOW)
        self._area_risks: deque[float] = deque(maxlen=_WINDOW)
        self._range = normal.ranges.get(EMBEDDING)
        self._centre = np.array(self._range.centre if self._range else ())
        self._embeddings: deque[Vector] = deque(maxlen=_WINDOW)
        # Where the embeddings lay while the present change was doing no harm.
        self._harmless_offset: Vector | None = None
        self._frames, self._has_changed = 0, False
        self.is_harmed = False
        self.estimate = EstimatedAccuracy(normal.accuracy, 0.0, 1.0)

    def add(self, predicted: int, rank: float, risk: float, embedding: Vector | None, *, has_changed: bool) -> None:
        """`rank` is the margin's within its class, and `risk` the error risk from the logits alone."""
        self._classes.append(predicted)
        self._ranks.append(rank)
        self._risks.append(risk)
        if embedding is not None:
            self._embeddings.append(embedding - self._centre)
        if has_changed != self._has_changed:
            self._start_window(has_changed)
        if self._frames % _ESTIMATE_EVERY == 0:
            self._estimate()
        self._frames += 1

    def add_search(self, risk_from_area: float) -> None:
        """Takes what a search's area added to a frame's error risk. That is nothing unless it helped at calibration."""
        self._area_risks.append(risk_from_area)

    def _start_window(self, has_changed: bool) -> None:
        if has_changed and len(self._classes) > len(self._earlier_classes) / 2:
            self._earlier_classes = list(self._classes)[:-_FRAMES_BEFORE_ALARM]
        self._has_changed, self._frames, self._harmless_offset = has_changed, 0, None
        for window in (self._classes, self._ranks, self._risks, self._area_risks, self._embeddings):
            while len(window) > _FRAMES_BEFORE_ALARM:
                window.popleft()

    def _estimate(self) -> None:
        count, normal, weights = len(self._classes), self._normal, self._model.weights
        doubt = normal.margin_rank - sum(self._ranks) / count
        risk = sum(self._risks) / count + sum(self._area_risks) / max(len(self._area_risks), 1) - normal.risk
        # Until the inputs change, another mix of classes is another mix of products.
        moved, moved_error = self._moved_share() if self._has_changed else (0.0, 0.0)
        shift = AnswerShift(moved, doubt, risk, self._distance() if self._has_changed else 0.0)
        slope = weights["doubt"] + 6 * weights["squared_doubt"] * abs(doubt) + weights["risk"] / 2
        error = math.hypot(
            slope * _RANK_DEVIATION * math.sqrt(1 / count + 1 / normal.rows),
            (weights["moved"] + 2 * weights["squared_moved"] * moved) * self._model.support(shift) * moved_error,
        )
        # A few frames say little.
        fall = self._model.fall(shift) * min(1, count / _LEAST_FRAMES)
        needed = max(self._threshold, _STANDARD_ERRORS * error) * (_CLEARS_UNDER if self.is_harmed else 1)
        self.is_harmed = self._has_changed and count >= _LEAST_FRAMES and fall > needed
        is_settled = self._has_changed and len(self._embeddings) == _WINDOW and fall < _CLEARS_UNDER * self._threshold
        if is_settled and self._harmless_offset is None:
            # A new mix of classes from now on is no harm either, unless the embeddings move on.
            self._harmless_offset = np.mean(self._embeddings, axis=0)
        normal_error = math.sqrt(normal.accuracy * (1 - normal.accuracy) / normal.rows)
        model_error = self._model.spread * (abs(fall) + 0.05 * self._has_changed)
        value, margin = normal.accuracy - fall, math.hypot(2 * error, 2 * normal_error, model_error)
        self.estimate = EstimatedAccuracy(*(min(max(value + step, 0.0), 1.0) for step in (0, -margin, margin)))

    def _moved_share(self) -> tuple[float, float]:
        """The share of answers that has moved between classes, less what chance does, and its standard error."""
        if not (shares := self._normal.class_shares):
            return 0.0, 0.0
        counts, count = Counter(self._classes), len(self._classes)
        inverse_rows = _lot_length(list(self._classes), self._earlier_classes) / count + 1 / self._normal.rows
        moved = gained = 0.0
        for index in counts.keys() | shares.keys():
            now, before = counts[index] / count, shares.get(index, 0.0)
            moved += math.sqrt(max((now - before) ** 2 - before * (1 - before) * inverse_rows, 0)) / 2
            gained += before * (now > before)
        return moved, math.sqrt(max(gained * (1 - gained), 0.05) * inverse_rows)

    def _distance(self) -> float | None:
        if self._range is None or len(self._embeddings) < 2:
            return None
        offsets = np.array(self._embeddings) - (0 if self._harmless_offset is None else self._harmless_offset)
        return mean_distance(clipped(offsets, self._range.reach), self._normal.rows)


def clipped(offsets: Vector, reach: float) -> Vector:
    return np.asarray(offsets * np.minimum(1, reach / (np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-9)))


def mean_distance(offsets: Vector, normal_rows: float = math.inf) -> float:
    """How far the offsets' mean is from zero, less what chance adds, there and in a centre taken from so many rows."""
    mean = offsets.mean(axis=0)
    variance = float(np.square(offsets - mean).sum()) / (len(offsets) - 1)
    return math.sqrt(max(float(mean @ mean) - variance * (1 / len(offsets) + 1 / normal_rows), 0))


def _lot_length(*sequences: list[int]) -> float:
    """How many answers in a row count as one, from how much oftener than by chance a class follows itself."""
    switches = expected = 0.0
    for classes in (each for each in sequences if len(each) > 1):
        switches += sum(map(int.__ne__, classes, classes[1:]))
        expected += len(classes) - sum(count**2 for count in Counter(classes).values()) / len(classes)
    # A switch or two more or less is chance.
    return max(2 * (expected + 2) / (switches + 2) - 1, 1.0)
