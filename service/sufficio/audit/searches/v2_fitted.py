"""Version 2's search over a rival's background: it fits what each place is worth, and keeps the best places.

Between two real images a class's margin is close to a sum over the places that are swapped. So a Gaussian process
models each place's worth. The attribution map is its prior, every pass is a measurement, a failed one too, and the next
mask is the smallest that it expects to pass, with some chance added (Thompson sampling). Its masks are smooth, which
wastes little on their faded edge, and they can move as well as shrink. The constants were tuned on the MobileNets of
`benchmarks/tasks`, with their reference splits.

Margins are counted in spans. One span is the way from the bare background's margin to the whole image's.
"""

import math
from dataclasses import dataclass

import numpy as np

from sufficio.audit.probes import Floats, Mask, Steps
from sufficio.audit.searches.v1 import _coarse_area
from sufficio.audit.searches.v2_masks import MOST_PASSES_WITHOUT_GAIN, Places, centre_bias, upsampled
from sufficio.audit.searches.v2_worth import WorthModel, blurred
from sufficio.audit.verifier import MaskVerifier, Trial

_CELLS_ON_SHORT_SIDE, _MOST_CELLS = 40, 2048
# Maps and margins are rounded to so many levels, or else another batch's rounding would often move a cell.
_MAP_LEVELS, _LEVELS_IN_A_SPAN = 64, 512
# The spans that the prior gives to the whole map.
_MAP_WORTH = 1.2
# Until one passes, each mask's map shows what it has left to gain. That counts this much more in the prior each time.
_LEFT_TO_GAIN = 0.25
_CHANCE, _AIM = 0.4, 0.01
# Bounds on a mask: the first one's area, multiples of the best so far, and the share by which it beats the smallest.
# The last two go by what a mask hides, where that is less than what it keeps.
_MOST_FIRST_AREA, _STEPS, _LEAST_GAIN = 0.8, (0.5, 2.5), 0.07
# Until one passes, each mask grows by at least this share for every failure so far.
_GROWTH = 0.15
# After so many failures in a row the fit is too hopeful, so each mask goes halfway back to the smallest that passed.
_PATIENCE = 2
# A span of margin is worth this much of the area's logarithm, as far as it is near to zero.
_WORTH_OF_A_SPAN, _NEAR, _COST_OF_A_FAR_MISS = 2.8, 0.1, 5.0
# The coarse area is read from the first masks, which follow the map. Later ones adapt to a degraded image, and hide it.
_COARSE_TRIALS = 2


@dataclass(frozen=True)
class Ranking:
    """A grid's cells from best to worst, and what each is expected to add to the margin with all those before it."""

    order: Places
    gains: Floats
    margin_with_none: float

    @classmethod
    def of(cls, scores: Floats, worth: Floats, margin_with_none: float) -> "Ranking":
        order = scores.argsort()[::-1]
        return cls(order, worth.take(order).cumsum(), margin_with_none)

    def cells_for(self, margin: float) -> int:
        enough = self.gains > margin - self.margin_with_none
        first = int(enough.argmax())
        return first + 1 if enough[first] else len(enough)

    def best(self, count: int) -> Mask:
        keep = np.zeros(len(self.order), bool)
        keep[self.order[:count]] = True
        return keep


class Scale:
    """Brings one search's margins to spans, and its maps to spans for each cell of a grid."""

    def __init__(self, verifier: MaskVerifier, guide: Floats, grid: tuple[int, int]) -> None:
        self._bare, self._grid = verifier.bare, grid
        self._span = max(verifier.whole_image.margin - verifier.bare.margin, 1e-3)
        self._map_step = np.abs(guide).max() / _MAP_LEVELS
        self._guide_levels = float(np.abs(self._levels(guide)).sum()) if 0 < self._map_step < math.inf else 0

    def spans(self, margin: float) -> float:
        return round(_LEVELS_IN_A_SPAN * margin / self._span) / _LEVELS_IN_A_SPAN

    def margin_in_spans(self, trial: Trial) -> float:
        return self.spans((trial if trial.is_finite else self._bare).margin)

    def worth(self, coarse: Floats) -> Floats:
        """Where a map is level, the centre is the better guess."""
        cells = math.prod(self._grid)
        towards_centre = centre_bias(self._grid).astype(np.float32) / cells
        if not self._guide_levels or not np.isfinite(coarse).all():
            return np.asarray(towards_centre + 1 / cells)
        return np.asarray(self._levels(coarse) * (_MAP_WORTH / self._guide_levels) + towards_centre)

    def _levels(self, coarse: Floats) -> Floats:
        # A masked pass's map may dwarf a guide that is nearly level.
        most = np.float32(8 * _MAP_LEVELS) * self._map_step
        return upsampled(np.rint(coarse.clip(-most, most) / self._map_step), self._grid, smooth=True)


def fitted_search(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    """Tries one mask at a time, and fits the places' worth again after each."""
    grid, bare = _grid(verifier.shape), verifier.bare
    scale, size = Scale(verifier, guide, grid), math.prod(grid)
    prior, bare_margin = scale.worth(guide), scale.margin_in_spans(bare)
    model, ranking = WorthModel(prior, rng), Ranking.of(prior.ravel(), prior.ravel(), bare_margin)
    trials, promises, best, last_gain = list[Trial](), list[float](), 0, 0
    model.measure(np.ones(grid, bool), 1.0)
    while verifier.remaining and (most := _clearly_fewer(round(verifier.smallest.area * size), size)):
        if len(trials) >= last_gain + MOST_PASSES_WITHOUT_GAIN:
            break
        count = _bounded(ranking.cells_for(_AIM), trials, best, size)
        if last_gain and len(trials) - last_gain >= _PATIENCE:
            count = max(count, round(math.sqrt(trials[-1].cells * most)))
        keep = ranking.best(min(most, count)).reshape(grid)
        (trial,) = yield from verifier.try_masks([keep], None if last_gain else [0.0])
        trials.append(trial)
        promises.append(_promise(trial.area, scale.margin_in_spans(trial), bare_margin))
        if trial.passed:
            last_gain = len(trials)
        has_passed = last_gain > 0
        best = promises.index(min(promises)) if has_passed else len(trials) - 1

        model.measure(keep, scale.margin_in_spans(trial) - bare_margin)
        if trial.map is not None and bare.map is not None:
            left_to_gain = scale.worth(guide - (trial.map - bare.map))
            trust = min(1, _LEFT_TO_GAIN * len(trials)) * (1 - blurred(keep))
            model.set_prior(prior + trust * (left_to_gain - prior))
        worth, chance = model.fit(near=1 + best)
        # Failures alone say little of which places count: one defect that still shows hides what the rest gained.
        scores = worth + _CHANCE * chance * (verifier.remaining > 1) if has_passed else model.prior
        margin_with_none = scale.margin_in_spans(trials[best]) - float(worth @ model.masks[1 + best])
        ranking = Ranking.of(scores, worth, margin_with_none)
    return _coarse_area(trials[:_COARSE_TRIALS], verifier.whole_image)


def _bounded(count: int, trials: list[Trial], best: int, size: int) -> int:
    """Keeps the next mask's cells near to the best one's, since the fit holds only there."""
    if not trials:
        return max(1, min(count, int(_MOST_FIRST_AREA * size)))
    near = trials[best].cells
    least, most = max(_STEPS[0] * near, size - _STEPS[1] * (size - near)), _STEPS[1] * near
    if not any(trial.passed for trial in trials):
        least, most = math.ceil(near * (1 + _GROWTH * len(trials))), min(most, math.ceil((near + size) / 2))
    return max(1, int(min(max(count, least), most)))


def _clearly_fewer(cells: int, size: int) -> int:
    return cells - max(1, math.ceil(_LEAST_GAIN * min(cells, size - cells)))


def _promise(area: float, margin: float, bare_margin: float) -> float:
    """About the logarithm of the area at which a mask of this shape would just pass."""
    growth = -_WORTH_OF_A_SPAN * min(margin, _NEAR) + _COST_OF_A_FAR_MISS * max(0, -margin - _NEAR)
    if margin <= 0:
        # However near the bare background is to passing, a mask that gained little on it must grow much.
        growth = max(growth, 2 * math.log(bare_margin / (bare_margin - margin))) if margin > bare_margin else math.inf
    return math.log(area) + growth


def _grid(shape: tuple[int, int]) -> tuple[int, int]:
    side = max(1, min(shape) / _CELLS_ON_SHORT_SIDE, math.sqrt(math.prod(shape) / _MOST_CELLS))
    return max(1, round(shape[0] / side)), max(1, round(shape[1] / side))
