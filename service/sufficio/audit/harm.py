"""Estimates how far accuracy has fallen from a window of answers, with no labels.

With few classes a damaged input seldom makes a model unsure. It makes it give one class, often firmly, so the best sign
is the share of answers that has moved between classes (compare Lu et al., 2023, arXiv 2305.15640). A new mix of
products moves answers too, so they count only as far as the embedding or the margins are also unlike their class's.
"""

from collections.abc import Mapping
from dataclasses import dataclass

# With more classes than this, a window is too short to show their mix.
MOST_CLASSES_FOR_A_MIX = 20
# Stored models name these, so a name must keep its meaning. The weights are for a calibration that has no images.
PRIOR_WEIGHTS = {"moved": 0.75, "squared_moved": 0.4, "doubt": 0.1, "squared_doubt": 0.4, "risk": 0.2, "distance": 0.0}

_TELLING_DOUBT = 0.25
# The first answers to move are those at the boundary, which were as often wrong as right.
_HARMLESS_MOVE = 0.04


@dataclass(frozen=True)
class AnswerShift:
    """How a window of answers differs from normal.

    `moved` is the share that has changed class, `doubt` the fall in the margins' mean rank within their class, `risk`
    the rise in mean error risk, and `distance` that of the mean embedding from its classes', if the model gives one.
    """

    moved: float
    doubt: float
    risk: float
    distance: float | None


@dataclass(frozen=True)
class HarmModel:
    """`telling_distance` is a distance that harmful changes reach. `spread` is the estimate's relative error."""

    weights: Mapping[str, float]
    telling_distance: float | None
    spread: float

    def __post_init__(self) -> None:
        if self.weights.keys() != PRIOR_WEIGHTS.keys() or (self.telling_distance or 1) <= 0 or self.spread < 0:
            raise ValueError("the harm estimate has unknown weights, or a negative scale")

    def fall(self, shift: AnswerShift) -> float:
        return sum(self.weights[name] * value for name, value in self.features(shift).items())

    def features(self, shift: AnswerShift) -> dict[str, float]:
        distance = shift.distance / self.telling_distance if shift.distance and self.telling_distance else 0.0
        moved = max(shift.moved - _HARMLESS_MOVE, 0) * self.support(shift)
        return {
            "moved": moved,
            "squared_moved": moved**2,
            "doubt": shift.doubt,
            "squared_doubt": 3 * shift.doubt * abs(shift.doubt),
            "risk": shift.risk,
            "distance": min(distance, 2) ** 2 / 10,
        }

    def support(self, shift: AnswerShift) -> float:
        """How far the moved answers count, from 0 to 1."""
        if shift.distance is None or not self.telling_distance:
            return 1.0
        return min(max(shift.distance / self.telling_distance, abs(shift.doubt) / _TELLING_DOUBT), 1) ** 2
