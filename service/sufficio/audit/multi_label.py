"""How a multi-label model's logits become an answer: each label is on or off by its own threshold.

With N labels, the classes that an audit can explain are numbered: each label on (0 to N − 1), no label on (N), and
each label off (N + 1 to 2N). The predicted class is the strongest label that is on, or else "no label".
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.decision import DecisionRule, finite
from sufficio.audit.probes import Floats, MapRequest

NO_LABEL = "no label"


def class_names(labels: Sequence[str]) -> tuple[str, ...]:
    return (*labels, NO_LABEL, *(f"not {label}" for label in labels))


@dataclass(frozen=True)
class LabelSet:
    """The labels that are truly on for one image. The rest are off, but for those that are `unknown`."""

    on: frozenset[int]
    unknown: frozenset[int] = frozenset()


# An image's true class or, for a multi-label model, its true labels.
Truth = int | LabelSet


def is_right(truth: Truth, predicted: int, labels_on: Collection[int] | None) -> bool:
    """A multi-label answer is right only if every label whose truth is known is."""
    return truth.on == set(labels_on or ()) - truth.unknown if isinstance(truth, LabelSet) else truth == predicted


@dataclass(frozen=True)
class MultiLabelRule(DecisionRule):
    """A label is on when its sigmoid is above its threshold."""

    thresholds: tuple[float, ...] = ()

    def offsets(self, classes: int) -> NDArray[np.float64]:
        thresholds = np.array(self.thresholds)
        return np.asarray(-np.log(thresholds / (1 - thresholds)))

    def scores(self, logits: Floats) -> NDArray[np.float64]:
        """Each label's distance above its threshold, in logits."""
        return finite(logits) + self.offsets(len(logits))

    def ranking(self, logits: Floats) -> NDArray[np.intp]:
        labels = super().ranking(logits)
        return labels if self.scores(logits).max() > 0 else np.insert(labels, 0, len(labels))

    def margin(self, logits: Floats, target: int) -> float:
        scores = self.scores(logits)
        return float(np.concatenate([scores, [-scores.max()], -scores])[target])

    def margins(self, stacked: Floats, target: int) -> list[float]:
        scores = stacked + self.offsets(stacked.shape[1])
        every_class = np.concatenate([scores, -scores.max(axis=1, keepdims=True), -scores], axis=1)
        return [float(margin) for margin in every_class[:, target]]

    def answer_margin(self, logits: Floats) -> float:
        return float(np.abs(self.scores(logits)).min())

    def probabilities(self, logits: Floats) -> NDArray[np.float64]:
        on = (1 + np.tanh(finite(logits) / 2)) / 2
        return np.concatenate([on, [np.prod(1 - on)], 1 - on])

    def entropy(self, logits: Floats) -> float:
        chances = np.delete(self.probabilities(logits), len(logits))
        return -float(chances @ np.log(np.maximum(chances, 1e-30)))

    def classes_given(self, logits: Floats) -> list[int]:
        return [self.state_of(logits, label) for label in range(len(logits))]

    def state_of(self, logits: Floats, label: int) -> int:
        """The class that says whether a label is on or off."""
        return label if self.scores(logits)[label] > 0 else label + len(logits) + 1

    def rivals(self, logits: Floats, target: int) -> list[int]:
        count = len(self.thresholds)
        if target == count:
            return [int(label) for label in super().ranking(logits)]
        return [target + count + 1 if target < count else target - count - 1]

    def map_request(self, target: int, contrast: float) -> MapRequest:
        # Labels do not compete, so there is no contrast. "No label" hangs on the strongest, which is the default.
        count = len(self.thresholds)
        return MapRequest(None if target == count else target % (count + 1))

    def map_sign(self, target: int) -> int:
        return 1 if target < len(self.thresholds) else -1
