"""Tries masks on the model, within a budget, and remembers the smallest that passed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sufficio.audit.decision import DecisionRule, noise_floor
from sufficio.audit.probes import Floats, MapRequest, Mask, Probe, Steps


@dataclass(frozen=True)
class Trial:
    keep: Mask
    margin: float
    passed: bool
    map: Floats | None = None

    @property
    def pixels(self) -> int:
        return int(np.count_nonzero(self.keep))

    @property
    def area(self) -> float:
        return self.pixels / self.keep.size


class Examiner:
    """Every masked pass of an audit goes through here, so none is uncounted and no mask is unverified."""

    def __init__(self, rule: DecisionRule, target: int, whole_image: Trial, budget: int) -> None:
        self.target = target
        self.whole_image = whole_image
        self.shape = (whole_image.keep.shape[0], whole_image.keep.shape[1])
        self.smallest = whole_image
        self.passes = 0
        self._rule = rule
        self._budget = budget

    @property
    def remaining(self) -> int:
        return self._budget - self.passes

    def judge(self, keep: Mask, logits: Floats, signed_map: Floats | None = None) -> Trial:
        if not np.isfinite(logits).all():
            # A model that normalises each image divides by zero on a blank one. That mask just fails.
            return Trial(keep, 0.0, passed=False)
        margin = self._rule.margin(logits, self.target)
        trial = Trial(keep, margin, margin > noise_floor(logits), signed_map)
        if trial.passed and trial.pixels < self.smallest.pixels:
            self.smallest = trial
        return trial

    def examine(self, masks: Sequence[Mask], wanted: MapRequest | None = None) -> Steps[list[Trial]]:
        self.passes += len(masks)
        outcomes = yield [Probe(keep, wanted) for keep in masks]
        return [self.judge(keep, out.logits, out.map) for keep, out in zip(masks, outcomes, strict=True)]
