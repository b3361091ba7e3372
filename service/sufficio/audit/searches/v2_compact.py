"""Version 2's search over a plain baseline: it starts small, and wears one compact mask down in bold steps.

A proxy computes only around the mask, so its pass costs about what the mask's bounding box covers. A small, compact
mask thus buys more passes, and a large one gets fewer. The constants were tuned on ResNet-18 with `photos/reference`.
"""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.probes import Floats, Mask, Steps
from sufficio.audit.searches.v1 import _coarse_area
from sufficio.audit.searches.v2_masks import (
    MOST_PASSES_WITHOUT_GAIN,
    Places,
    centre_bias,
    less_weakest_pieces,
    upsampled,
)
from sufficio.audit.searches.v2_worth import blurred
from sufficio.audit.verifier import MaskVerifier, Trial

# The first mask's area. Each one after a failure is so many times as large, but adds no more than this to the area.
_FIRST_AREA, _GROWTH, _MOST_GROWTH = 0.05, 2.4, 0.26
_FINEST_GUIDE = 7
# How much of a mask to drop at once. After a few failures on one mask, the share is drawn from between the last two.
_SHARE_AT_NO_MARGIN, _SHARE_FOR_EACH_LOGIT, _SHARE_AFTER_FAILURE, _MOST_SHARE = 0.35, 0.2, 0.7, 0.55
_FAILURES_BEFORE_DRAWING, _DRAWN_SHARES = 3, (0.1, 0.35)
_PIECES = 2
# How much more a piece is worth once dropping it has failed, and how much of that outlasts a success.
_PROTECTION, _PROTECTION_KEPT = 0.4, 0.7
# In the logarithm of the area: what a logit of margin can be traded for later, up to a point, and what a mask loses in
# promise with each try at wearing it down.
_WORTH_OF_A_LOGIT, _MOST_USEFUL_MARGIN, _COST_OF_A_TRY = 0.4, 1.5, 0.03

# A proxy's pass, in passes of the served model: at the least, and more for a box over the whole picture. The box takes
# in this share of each side as context.
_LEAST_COST, _COST_OF_THE_WHOLE, _CONTEXT = 0.05, 0.7, 1 / 7
# What the proxy's passes may cost together, for each pass of the budget. Each is charged halfway between its own cost
# and a typical one, since a large mask's passes are dear, but also gain the most.
_COST_FOR_EACH_PASS, _TYPICAL_COST = 0.08, 0.2
# A transformer's proxy pays for the tokens that show, and not for their box, so it may be charged more.
_COST_FOR_EACH_PASS_ON_TOKENS = 0.1
# The checks on the served model that end a proxy's search, each if the one before failed.
_CHECKS = 3
# A proxy's margin is off by a few tenths. So a check would rather try a mask with this much, though it be a bit larger.
_SAFE_MARGIN, _WORTH_OF_A_SAFE_LOGIT = 0.6, 0.5
# After failed checks, the nearest miss is tried at so many times its area, while that is this much under the result.
_WIDENINGS, _LEAST_GAIN_OF_WIDENING = (1.5, 2.5, 5, 12), 1.4
# The longer a search, the more flattering errors it gathers, so beyond the first passes it distrusts so much margin.
_TRUSTED_PASSES, _CUSHION_FOR_EACH_PASS, _MOST_CUSHION = 48, 0.003, 0.35


class Tries:
    """The masks that one search has tried, on the proxy if it has one, and what it may still spend on more."""

    def __init__(self, verifier: MaskVerifier) -> None:
        self.trials: list[Trial] = []
        self._verifier, self._proxy = verifier, verifier.search.proxy
        self._cost_a_pass = _COST_FOR_EACH_PASS_ON_TOKENS if verifier.search.proxy_on_tokens else _COST_FOR_EACH_PASS
        self._allowance = self._cost_a_pass * verifier.remaining if self._proxy else math.inf
        cushion = min(_MOST_CUSHION, _CUSHION_FOR_EACH_PASS * max(0, verifier.remaining - _TRUSTED_PASSES))
        # So that a model whose logits are all small can still be searched.
        self._cushion = min(cushion, verifier.whole_image.margin / 2) if self._proxy else 0

    @property
    def has_passes(self) -> bool:
        return self._verifier.remaining > (_CHECKS if self._proxy else 0)

    @property
    def is_paying(self) -> bool:
        """Whether another try is worth its cost. Until some mask passes, any is, up to twice the allowance."""
        has_passed = any(trial.passed for trial in self.trials)
        overdraft = 0 if has_passed else self._cost_a_pass * self._verifier.search.budget
        return self.has_passes and self._allowance > -overdraft

    def attempt(self, keep: Mask) -> Steps[Trial]:
        self._allowance -= math.sqrt(_TYPICAL_COST * _proxy_cost(keep))
        (trial,) = yield from self._verifier.try_masks([keep], [0.0], proxy=self._proxy)
        if self._cushion > 0:
            trial = replace(trial, margin=trial.margin - self._cushion, passed=trial.margin > self._cushion)
        self.trials.append(trial)
        return trial


def compact_search(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    """Grows a mask around the map's peak until it passes, then drops its weakest and outermost pieces."""
    tries, whole_image = Tries(verifier), verifier.whole_image
    if verifier.search.proxy and verifier.search.proxy_on_tokens:
        # Its map has a value for each token. Whole tokens gave ViT-B/16 areas a fifth smaller than finer cells did.
        whole_image = replace(whole_image, keep=np.ones(guide.shape, bool))
    yield from _grow(tries, guide, whole_image.keep.shape)
    grown = len(tries.trials)
    yield from _wear_down(tries, whole_image, guide, rng)
    if verifier.search.proxy:
        misses = yield from _check(verifier, tries.trials)
        yield from _widen_nearest(verifier, misses)
    # Where the very first mask passes, the next few show how much less would give a clear margin.
    return _coarse_area(tries.trials[: grown if grown > 1 else 4], verifier.whole_image)


def _grow(tries: Tries, guide: Floats, grid: tuple[int, int]) -> Steps[None]:
    """Tries ever more of what is near the map's peak and scores high, until a mask passes."""
    scores = scale_to_unit(upsampled(_without_specks(guide), grid, smooth=True)) + centre_bias(grid)
    rows, columns = np.indices(grid)
    row, column = np.unravel_index(scores.argmax(), grid)
    scores -= np.hypot(rows - row, columns - column) / max(grid)
    area = _FIRST_AREA
    while area < 1 and tries.has_passes:
        if (yield from tries.attempt(_best_cells(scores, area))).passed:
            return
        area = min(area * _GROWTH, area + _MOST_GROWTH)


def _best_cells(scores: NDArray[np.float64], area: float) -> Mask:
    return np.asarray(scores >= np.sort(scores, axis=None)[::-1][int(area * (scores.size - 1))])


def _without_specks(guide: Floats) -> Floats:
    """Coarsens a map as fine as a transformer's, whose single tokens often peak in the background."""
    return upsample(guide, (min(guide.shape[0], _FINEST_GUIDE), min(guide.shape[1], _FINEST_GUIDE)))


def _wear_down(tries: Tries, whole_image: Trial, guide: Floats, rng: np.random.Generator) -> Steps[None]:
    """Drops pieces from the most promising mask so far, which a smaller one with little margin left need not be."""
    grid, failures = whole_image.keep.shape, Counter[int]()
    passed, protection = [whole_image, *(trial for trial in tries.trials if trial.passed)], np.zeros(grid, np.float32)

    def promise(trial: Trial) -> float:
        useful_margin = 0 if trial is whole_image else min(trial.margin, _MOST_USEFUL_MARGIN)
        return math.log(trial.area) - _WORTH_OF_A_LOGIT * useful_margin + _COST_OF_A_TRY * failures[id(trial)]

    fewest_cells, last_gain = min(trial.cells for trial in passed), len(tries.trials)
    while tries.is_paying and fewest_cells > 1 and len(tries.trials) < last_gain + MOST_PASSES_WITHOUT_GAIN:
        parent = min(passed, key=promise)
        cells = np.flatnonzero(parent.keep)
        worth = _worth(guide if parent.map is None else parent.map, cells, grid) + protection.take(cells)
        share = _share(parent, failures[id(parent)], rng)
        (keep,) = less_weakest_pieces(grid, cells, worth, np.array([share]), _PIECES, rng)
        failures[id(parent)] += 1
        child = yield from tries.attempt(keep)
        if child.passed:
            passed.append(child)
        if child.passed and child.cells < fewest_cells:
            fewest_cells, last_gain = child.cells, len(tries.trials)
        if child.passed and promise(child) < promise(parent):
            protection *= _PROTECTION_KEPT
        else:
            protection[parent.keep & ~keep] += _PROTECTION


def _share(parent: Trial, failures: int, rng: np.random.Generator) -> float:
    if failures >= _FAILURES_BEFORE_DRAWING:
        return float(rng.uniform(*_DRAWN_SHARES))
    at_first = _SHARE_AT_NO_MARGIN + _SHARE_FOR_EACH_LOGIT * max(0, parent.margin)
    return min(_MOST_SHARE, at_first * _SHARE_AFTER_FAILURE**failures)


def _worth(heat_map: Floats, cells: Places, grid: tuple[int, int]) -> Floats:
    """Each cell's heat, less its distance from the centre of the mask's heat. Both run from 0 to 1."""
    heat = scale_to_unit(upsampled(heat_map, grid, smooth=True).take(cells))
    weights = np.square(heat) + 1e-3
    offsets = (places - weights @ places / weights.sum() for places in np.divmod(cells, grid[1]))
    return heat - scale_to_unit(np.hypot(*offsets).astype(np.float32))


def _check(verifier: MaskVerifier, claims: list[Trial]) -> Steps[list[Trial]]:
    """Tries the proxy's best mask on the served model, and returns the checks that failed.

    After a failure, it asks the next mask for more margin.
    """
    left, needed, misses = [claim for claim in claims if claim.area < verifier.smallest.area], 0.0, []
    for checks_left in range(min(_CHECKS, verifier.remaining, len(left)), 0, -1):
        likely = [claim for claim in left if claim.margin > needed]
        if likely and checks_left > 1:
            claim = min(
                likely, key=lambda each: math.log(each.area) - _WORTH_OF_A_SAFE_LOGIT * min(each.margin, _SAFE_MARGIN)
            )
        else:
            # Even one that the proxy failed, as it may be at fault. Among equals, the largest is the last chance.
            claim = max(left, key=lambda each: (each.margin, each.area if checks_left == 1 else -each.area))
        left = [each for each in left if each is not claim]
        (trial,) = yield from verifier.try_masks([claim.keep])
        if trial.passed:
            break
        misses.append(trial)
        needed = max(needed, (claim.margin - trial.margin) / 2)
    return misses


def _widen_nearest(verifier: MaskVerifier, misses: list[Trial]) -> Steps[None]:
    """Where the checks leave only a far larger mask, or the whole image, grows the nearest miss on the served model."""
    if not misses:
        return
    nearest = max(misses, key=lambda miss: miss.margin)
    scores = nearest.keep + blurred(nearest.keep) + centre_bias(nearest.keep.shape)
    for times in _WIDENINGS[: verifier.remaining]:
        if _LEAST_GAIN_OF_WIDENING * times * nearest.area > verifier.smallest.area:
            return
        yield from verifier.try_masks([_best_cells(scores, times * nearest.area)])


def _proxy_cost(keep: Mask) -> float:
    box = 1.0
    for used in (np.asarray(keep.any(axis=axis)) for axis in (1, 0)):
        box *= min(1, 1 - int(used.argmax() + used[::-1].argmax()) / len(used) + _CONTEXT)
    return _LEAST_COST + _COST_OF_THE_WHOLE * box
