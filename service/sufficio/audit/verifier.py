"""Tries masks on the model, within a budget, and remembers the smallest that passed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sufficio.audit.decision import DecisionRule, noise_floor
from sufficio.audit.probes import Floats, MapRequest, Mask, Outcome, Probe, Steps, search_grid
from sufficio.audit.settings import SearchSettings

# In a small mask, what counts is what keeps the class ahead of its rivals. Doing the same in a large one
# shrinks wrong answers' masks most, which blunts area as an error signal. On a proxy's maps it gains nothing.
_CONTRAST = 0.8
_CONTRAST_BELOW_AREA = 0.05


@dataclass(frozen=True)
class Trial:
    """`keep` may be on a coarser grid than the input. Where its cells are uneven, `area` is approximate."""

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
    """Every masked pass of an audit goes through here, so none is uncounted and no result is unverified."""

    def __init__(
        self, rule: DecisionRule, target: int, shape: tuple[int, int], plain: Outcome, search: SearchSettings
    ) -> None:
        self.target, self.shape, self.grid = target, shape, search_grid(shape)
        self.whole_image = Trial(np.ones(self.grid, bool), rule.margin(plain.logits, target), True, plain.map)
        self.smallest = self.whole_image
        self.passes = 0
        self._rule = rule
        self._search = search

    @property
    def remaining(self) -> int:
        return self._search.budget - self.passes

    def judge(self, keep: Mask, outcome: Outcome, *, proxy: bool = False) -> Trial:
        if not np.isfinite(outcome.logits).all():
            # A model that normalises each image divides by zero on a blank one. That mask just fails.
            return Trial(keep, 0.0, passed=False)
        margin = self._rule.margin(outcome.logits, self.target)
        trial = Trial(keep, margin, margin > noise_floor(outcome.logits, self._search.precision), outcome.map)
        if trial.passed and not proxy and trial.area < self.smallest.area:
            self.smallest = trial
        return trial

    def try_masks(self, masks: Sequence[Mask], *, maps: bool = False, proxy: bool = False) -> Steps[list[Trial]]:
        self.passes += len(masks)
        outcomes = yield [Probe(keep, self._map_for(keep) if maps else None, proxy=proxy) for keep in masks]
        return [self.judge(keep, outcome, proxy=proxy) for keep, outcome in zip(masks, outcomes, strict=True)]

    def _map_for(self, keep: Mask) -> MapRequest:
        is_small = np.count_nonzero(keep) < _CONTRAST_BELOW_AREA * keep.size
        return MapRequest(self.target, _CONTRAST if is_small and not self._search.proxy else 0.0)
