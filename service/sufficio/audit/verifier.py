"""Tries masks on the model, within a budget, and remembers the smallest that passed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sufficio.audit.decision import DecisionRule, noise_floor
from sufficio.audit.probes import Floats, MapRequest, Mask, Outcome, Probe, Steps, search_grid
from sufficio.audit.settings import SearchSettings


@dataclass(frozen=True)
class Trial:
    """A mask that was tried, and how the model answered.

    `keep` may be on a coarser grid than the input. Where its cells are uneven, `area` is approximate.
    """

    keep: Mask
    margin: float
    passed: bool
    map: Floats | None = None

    @cached_property
    def cells(self) -> int:
        return int(np.count_nonzero(self.keep))

    @property
    def area(self) -> float:
        return self.cells / self.keep.size


class MaskVerifier:
    """Runs every masked pass of an audit, so that each is counted and `smallest` has passed on the served model."""

    def __init__(
        self, rule: DecisionRule, target: int, shape: tuple[int, int], plain: Outcome, search: SearchSettings
    ) -> None:
        self.target, self.shape, self.grid = target, shape, search_grid(shape)
        self.whole_image = Trial(np.ones(self.grid, bool), rule.margin(plain.logits, target), True, plain.map)
        self.smallest = self.whole_image
        self.passes = 0
        self._rule = rule
        self.search = search

    @property
    def remaining(self) -> int:
        return self.search.budget - self.passes

    def judge(self, keep: Mask, outcome: Outcome, *, proxy: bool = False) -> Trial:
        if not np.isfinite(outcome.logits).all():
            # A model that normalises each image divides by zero on a blank one. That mask just fails.
            return Trial(keep, 0.0, passed=False)
        margin = self._rule.margin(outcome.logits, self.target)
        trial = Trial(keep, margin, margin > noise_floor(outcome.logits, self.search.precision), outcome.map)
        if trial.passed and not proxy and trial.area < self.smallest.area:
            self.smallest = trial
        return trial

    def try_masks(
        self, masks: Sequence[Mask], contrasts: Sequence[float] | None = None, *, proxy: bool = False
    ) -> Steps[list[Trial]]:
        """Runs one round of masks. Given `contrasts` (see `MapRequest`), each trial gets its Grad-CAM map too."""
        self.passes += len(masks)
        maps = [MapRequest(self.target, each) for each in contrasts] if contrasts else [None] * len(masks)
        outcomes = yield [Probe(keep, wanted, proxy=proxy) for keep, wanted in zip(masks, maps, strict=True)]
        return [self.judge(keep, outcome, proxy=proxy) for keep, outcome in zip(masks, outcomes, strict=True)]
