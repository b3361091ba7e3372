"""How logits become a class, a probability and a margin."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.probes import Floats, MapRequest
from sufficio.audit.settings import Precision
from sufficio.errors import ModelError

# What rounding can do to a margin: at least this much, and this share of the top logit.
_ROUNDING = {"fp32": (1e-3, 1e-4), "fp16": (0.03, 4e-3), "int8": (0.1, 1e-2)}


@dataclass(frozen=True)
class DecisionRule:
    """Picks the largest logit. With a threshold, picks class 1 when its probability is above it."""

    threshold: float | None = None

    def offsets(self, classes: int) -> NDArray[np.float64]:
        """What is added to each class's logit, so that the predicted class is the largest."""
        offsets = np.zeros(classes)
        if self.threshold is not None:
            offsets[1] = -math.log(self.threshold / (1 - self.threshold))
        return offsets

    def scores(self, logits: Floats) -> NDArray[np.float64]:
        per_class = _per_class(logits)
        return per_class + self.offsets(len(per_class))

    def ranking(self, logits: Floats) -> NDArray[np.intp]:
        """The classes from best to worst, the lower index first in a tie."""
        return np.argsort(-self.scores(logits), kind="stable")

    def margin(self, logits: Floats, target: int) -> float:
        """The target's lead over the best other class: negative if it is not predicted."""
        scores = self.scores(logits)
        own, scores[target] = scores[target], -np.inf
        return float(own - scores.max())

    def margins(self, stacked: Floats, target: int) -> list[float]:
        """`margin` for each row of finite logits."""
        if self.threshold is not None or stacked.shape[1] == 1:
            return [self.margin(logits, target) for logits in stacked]
        others = stacked.copy()
        others[:, target] = -np.inf
        return [own - best for own, best in zip(stacked[:, target].tolist(), others.max(axis=1).tolist(), strict=True)]

    def answer_margin(self, logits: Floats) -> float:
        """How far the logits are from giving another answer."""
        return self.margin(logits, int(self.scores(logits).argmax()))

    def probabilities(self, logits: Floats) -> NDArray[np.float64]:
        return probabilities(logits)

    def entropy(self, logits: Floats) -> float:
        chances = probabilities(logits)
        return -float(chances @ np.log(np.maximum(chances, 1e-30)))

    def classes_given(self, logits: Floats) -> list[int]:
        """Every class that the logits give. Only a multi-label model has more than one."""
        return [int(self.scores(logits).argmax())]

    def rivals(self, logits: Floats, target: int) -> list[int]:
        """The classes that rule out the target, the nearest first."""
        return [index for index in self.ranking(logits).tolist() if index != target]

    def map_request(self, target: int, contrast: float) -> MapRequest:
        return MapRequest(target, contrast)

    def map_sign(self, target: int) -> int:
        """−1 if the map that `map_request` asks for is evidence against the target, and otherwise 1."""
        return 1


def probabilities(logits: Floats) -> NDArray[np.float64]:
    per_class = _per_class(logits)
    weights: NDArray[np.float64] = np.exp(per_class - per_class.max())
    return weights / float(weights.sum())


def noise_floor(logits: Floats, precision: Precision) -> float:
    """A lead above this is too large for another batch size or runtime to overturn by rounding."""
    return noise_floors(logits[None], precision)[0]


def noise_floors(stacked: Floats, precision: Precision) -> list[float]:
    """`noise_floor` for each row."""
    least, share = _ROUNDING[precision]
    return [max(least, share * abs(top)) for top in stacked.max(axis=1).tolist()]


def finite(logits: Floats) -> NDArray[np.float64]:
    if not np.isfinite(logits).all():
        raise ModelError("the model gave NaN or infinite logits; check its precision and preprocessing")
    return logits.astype(np.float64)


def _per_class(logits: Floats) -> NDArray[np.float64]:
    # A single logit is class 1's lead over class 0.
    return np.array([0.0, finite(logits)[0]]) if len(logits) == 1 else finite(logits)
