"""Tries masks on the model, within a budget, and remembers the smallest that passed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from sufficio.audit.decision import DecisionRule, noise_floors
from sufficio.audit.probes import Floats, Mask, MaskableImage, Outcome, Probe, Steps, search_grid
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
    is_finite: bool = True

    @cached_property
    def cells(self) -> int:
        return int(np.count_nonzero(self.keep))

    @property
    def area(self) -> float:
        return self.cells / self.keep.size


class MaskVerifier:
    """Runs every masked pass of an audit, so that each is counted and `smallest` has passed on the served model.

    `image`, if set, takes the place of the audit's own. `bare` is the trial with nothing kept, once that is known. Each
    trial's margin is counted from `least_lead`.
    """

    def __init__(
        self, rule: DecisionRule, target: int, shape: tuple[int, int], plain: Outcome, search: SearchSettings
    ) -> None:
        self.target, self.shape, self.grid = target, shape, search_grid(shape)
        self._rule, self.search = rule, search
        self.whole_image = Trial(np.ones(self.grid, bool), rule.margin(plain.logits, target), True, self._map(plain))
        self.smallest = self.whole_image
        self.passes, self.least_lead = 0, 0.0
        self.image: MaskableImage | None = None
        self.bare = Trial(np.zeros(self.grid, bool), 0.0, passed=False, is_finite=False)

    @property
    def remaining(self) -> int:
        return self.search.budget - self.passes

    def demand_lead(self, lead: float) -> None:
        """Starts again, and passes only masks whose margin is above `lead`."""
        self.least_lead = lead
        self.smallest = self.whole_image = replace(self.whole_image, margin=self.whole_image.margin - self.least_lead)
        self.bare = replace(self.bare, margin=self.bare.margin - lead, passed=False)

    def guide_whole_image(self, guide: Floats) -> None:
        """Gives a search that must start from the whole image this map, in place of the prediction's."""
        self.whole_image = replace(self.whole_image, map=guide)
        if self.smallest.area == 1:
            self.smallest = self.whole_image

    def judge(self, keep: Mask, outcome: Outcome, *, proxy: bool = False) -> Trial:
        return self._judge_round([keep], [outcome], proxy)[0]

    def try_masks(
        self, masks: Sequence[Mask], contrasts: Sequence[float] | None = None, *, proxy: bool = False
    ) -> Steps[list[Trial]]:
        """Runs one round of masks. Given `contrasts` (see `MapRequest`), each trial gets its Grad-CAM map too."""
        self.passes += len(masks)
        requests = {each: self._rule.map_request(self.target, each) for each in set(contrasts or ())}
        maps = [requests[each] for each in contrasts] if contrasts else [None] * len(masks)
        outcomes = yield [
            Probe(keep, wanted, proxy=proxy, image=self.image) for keep, wanted in zip(masks, maps, strict=True)
        ]
        return self._judge_round(masks, outcomes, proxy) if masks else []

    def _judge_round(self, masks: Sequence[Mask], outcomes: Sequence[Outcome], proxy: bool) -> list[Trial]:
        logits = np.array([outcome.logits for outcome in outcomes])
        if not np.isfinite(logits).all():
            if len(masks) > 1:
                return [self.judge(keep, outcome, proxy=proxy) for keep, outcome in zip(masks, outcomes, strict=True)]
            # A model that normalises each image divides by zero on a blank one. That mask just fails.
            return [Trial(masks[0], 0.0, passed=False, is_finite=False)]
        margins = [margin - self.least_lead for margin in self._rule.margins(logits, self.target)]
        judged = zip(masks, outcomes, margins, noise_floors(logits, self.search.precision), strict=True)
        trials = [Trial(keep, margin, margin > floor, self._map(outcome)) for keep, outcome, margin, floor in judged]
        if proxy and self.search.version > 1:
            # A transformer's proxy has no map of its own, and gives zeros.
            return [trial if np.any(trial.map) else replace(trial, map=None) for trial in trials]
        if not proxy:
            self.smallest = min([self.smallest, *(each for each in trials if each.passed)], key=attrgetter("area"))
        return trials

    def _map(self, outcome: Outcome) -> Floats | None:
        return outcome.map if outcome.map is None or self._rule.map_sign(self.target) > 0 else -outcome.map
