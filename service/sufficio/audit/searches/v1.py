"""Version 1 of the presets `fast`, `default` and `thorough`. Released, and so frozen.

It keeps the peak of the attribution map, then drops the mask's weakest pieces for as long as the class survives.
Sufficiency is not monotone, so this is a heuristic. The constants were tuned on ResNet-18 with `photos/reference`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.probes import Floats, Mask, Steps
from sufficio.audit.searches.v1_reference import reference_search
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings
from sufficio.audit.verifier import MaskVerifier, Trial

# Passes for each preset: with a proxy, without one, in a wide search, and for a black box.
_BUDGETS = {
    SearchMethod.FAST: (14, 10, 32, 48),
    SearchMethod.DEFAULT: (28, 20, 40, 96),
    SearchMethod.THOROUGH: (96, 56, 96, 256),
}
_REFERENCE_BUDGET = 10_000
_WIDTH_OF_WIDE_BUDGETS = 8
# Below this, the checks on the served model would leave the proxy nothing to do.
_LEAST_BUDGET_FOR_PROXY = 10
_FULL_OCCLUSION_SIDE = 6

_BISECTIONS, _SMALLEST_COARSE_AREA, _WIDE_COARSE_AREAS = 4, 0.005, (0.01, 0.6)
# The area at a clear margin follows a change in traffic better than the area at a bare pass.
_CLEAR_MARGIN, _MOST_OF_THE_WHOLE = 1.0, 0.9

# How much of a mask to drop at once, and how much more a piece is worth once dropping it has failed.
_LEAST_SHARE, _MOST_SHARE, _WIDE_SHARES = 0.04, 0.5, (0.2, 0.75)
_SHARE_AT_NO_MARGIN, _SHARE_FOR_EACH_LOGIT, _SHARE_AFTER_FAILURE = 0.06, 0.2, 0.6
_PROTECTION, _PROTECTION_KEPT = 0.4, 0.7
_PIECES, _SCORE_NOISE = 5, 0.1
# A logit of margin can be traded later for about this much of the logarithm of the area, up to a point.
_WORTH_OF_A_LOGIT, _MOST_USEFUL_MARGIN = 0.3, 1.5
# In a small mask, what counts is what keeps the class ahead of its rivals. Doing the same in a large one
# shrinks wrong answers' masks most, which blunts area as an error signal. On a proxy's maps it gains nothing.
_CONTRAST, _CONTRAST_BELOW_AREA = 0.8, 0.05

# Steps on the proxy between two checks on the served model, and the checks kept back in case the last fails.
_LEG, _SPARE_CHECKS = 20, 2
# A proxy's margin is off by a few tenths, and the longer a search, the more flattering errors it gathers.
_CUSHION_FOR_EACH_PASS, _MOST_CUSHION = 0.005, 0.4
# So that a model whose logits are all small can still be searched.
_CUSHION_SHARE_OF_MARGIN = 0.8


def default_budget(
    method: SearchMethod, *, has_grad_cam: bool, width: int, proxy: bool, baseline: Baseline = Baseline.ZERO
) -> int:
    if method is SearchMethod.REFERENCE:
        return _REFERENCE_BUDGET
    with_proxy, without_proxy, wide, black_box = _BUDGETS[method]
    if not has_grad_cam:
        return black_box
    if width > 1:
        # A wider search needs as many rounds.
        return wide * max(width, _WIDTH_OF_WIDE_BUDGETS) // _WIDTH_OF_WIDE_BUDGETS
    return with_proxy if proxy else without_proxy


def settle(asked: SearchSettings) -> SearchSettings:
    if asked.method is SearchMethod.REFERENCE:
        return replace(asked, width=1, proxy=False)
    return replace(asked, proxy=asked.proxy and asked.budget >= _LEAST_BUDGET_FOR_PROXY)


def occlusion_grid_side(budget: int) -> int:
    """The map may take half of a search's budget. With no search, it has its full size."""
    return min(_FULL_OCCLUSION_SIDE, math.isqrt(budget // 2)) if budget else _FULL_OCCLUSION_SIDE


def find_mps(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    if verifier.search.method is SearchMethod.REFERENCE:
        return reference_search(verifier, rng)
    return (_wide_search if verifier.search.width > 1 else _narrow_search)(verifier, guide, rng)


class Peaks:
    """Nested masks: the cells of a grid that a map scores highest."""

    def __init__(self, guide: Floats, grid: tuple[int, int]) -> None:
        rows, columns = np.ogrid[-1 : 1 : grid[0] * 1j, -1 : 1 : grid[1] * 1j]
        # Where the map is level, the centre is the better guess.
        scores = scale_to_unit(upsample(guide, grid, smooth=True)) - 1e-3 * (rows**2 + columns**2)
        self._places = np.argsort(np.argsort(-scores, axis=None, kind="stable")).reshape(grid)

    def top(self, area: float) -> Mask:
        return self._places < max(1, int(self._places.size * area))


class MaskHistory:
    """The ever smaller masks that a narrow search has accepted, so that it can go back to an earlier one.

    A mask that only the proxy passed is tentative until `confirm` tries it on the served model.
    """

    def __init__(self, verifier: MaskVerifier) -> None:
        self._verifier, self._proxy = verifier, verifier.search.proxy
        self._tentative: list[Trial] = []
        self._unchecked: list[Trial] = []
        self._error, self._error_area = 0.0, 1.0
        self._cushion = min(_MOST_CUSHION, _CUSHION_FOR_EACH_PASS * verifier.remaining)
        self._widest_margin = verifier.whole_image.margin

    @property
    def last(self) -> Trial:
        return self._corrected(self._tentative[-1]) if self._tentative else self._verifier.smallest

    def step(self, keep: Mask) -> Steps[Trial]:
        """Tries a mask, and moves to it if it passes."""
        (trial,) = yield from _try_with_maps(self._verifier, [keep], proxy=self._proxy)
        if not self._proxy:
            return trial
        self._widest_margin = max(self._widest_margin, trial.margin)
        corrected = self._corrected(trial)
        self._unchecked.append(trial)
        if corrected.passed:
            self._tentative.append(trial)
        return corrected

    def confirm(self) -> Steps[bool]:
        """Tries the last step on the served model. If that fails, backs up to a step that still looks safe."""
        verifier = self._verifier
        smaller = [trial for trial in self._unchecked if trial.area < verifier.smallest.area]
        if not smaller:
            return True
        is_last_chance = verifier.remaining == 1 and verifier.smallest is verifier.whole_image
        if self._tentative and not is_last_chance:
            claimed = self._tentative.pop()
        else:
            # Even one that the proxy failed, since the proxy may be at fault. Among equals, small ones go first.
            claimed = max(smaller, key=lambda trial: (trial.margin, trial.area if is_last_chance else -trial.area))
        self._unchecked = [trial for trial in smaller if trial is not claimed]
        (trial,) = yield from _try_with_maps(verifier, [claimed.keep])
        self._error, self._error_area = trial.margin - claimed.margin, claimed.area
        while self._tentative and (trial.passed or not self._corrected(self._tentative[-1]).passed):
            self._tentative.pop()
        return trial.passed

    def _corrected(self, trial: Trial) -> Trial:
        # The error seen at one mask says less about another, the more their sizes differ.
        likeness = min(trial.area / self._error_area, self._error_area / trial.area)
        margin = trial.margin + self._error * likeness
        cushion = min(self._cushion, _CUSHION_SHARE_OF_MARGIN * self._widest_margin)
        return replace(trial, margin=margin, passed=margin > cushion)


def _narrow_search(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    """For a CPU: finds a rough mask from the attribution map, then wears it down one pass at a time."""
    history = MaskHistory(verifier)
    peaks = yield from _bisect(history, Peaks(guide, verifier.grid), min(_BISECTIONS, verifier.remaining))
    coarse = _coarse_area(peaks, verifier.whole_image)
    if not verifier.search.proxy:
        yield from _wear_down(history, guide, rng, verifier.remaining)
        return coarse

    passes, is_confirmed = verifier.remaining - _SPARE_CHECKS, False
    for leg in np.array_split(range(passes), max(1, round(passes / (_LEG + 1)))):
        yield from _wear_down(history, guide, rng, len(leg) - 1)
        is_confirmed = yield from history.confirm()
    while not is_confirmed and verifier.remaining:
        is_confirmed = yield from history.confirm()
    return coarse


def _bisect(history: MaskHistory, peaks: Peaks, steps: int) -> Steps[list[Trial]]:
    """Keeps the map's best cells, and bisects on the logarithm of their share."""
    low, high, trials = math.log(_SMALLEST_COARSE_AREA), 0.0, []
    for _ in range(steps):
        middle = (low + high) / 2
        trials.append((yield from history.step(peaks.top(math.exp(middle)))))
        low, high = (low, middle) if trials[-1].passed else (middle, high)
    return trials


def _wear_down(history: MaskHistory, guide: Floats, rng: np.random.Generator, steps: int) -> Steps[None]:
    """Drops the weakest pieces: more of them while there is margin to spare, fewer after a failure."""
    share = _share_for(history.last.margin)
    protection = np.zeros(history.last.keep.shape, np.float32)
    for _ in range(steps):
        last = history.last
        if last.cells < 2:
            return
        heat = upsample(guide if last.map is None else last.map, last.keep.shape)
        worth = scale_to_unit(heat[last.keep]) + protection[last.keep]
        (keep,) = _less_weakest_pieces(last.keep, worth, share, rng)
        trial = yield from history.step(keep)
        if trial.passed:
            share = _share_for(trial.margin)
            protection *= _PROTECTION_KEPT
        else:
            share = max(_LEAST_SHARE, share * _SHARE_AFTER_FAILURE)
            protection[last.keep & ~keep] += _PROTECTION


def _share_for(margin: float) -> float:
    return min(_MOST_SHARE, _SHARE_AT_NO_MARGIN + _SHARE_FOR_EACH_LOGIT * margin)


def _wide_search(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    """For a GPU, where a round of many masks costs little more than one.

    The first round tries the map's peak at many sizes. Each later one tries many ways of wearing down the best mask.
    """
    peaks, width = Peaks(guide, verifier.grid), verifier.search.width
    masks = [peaks.top(area) for area in np.geomspace(*_WIDE_COARSE_AREAS, min(width, verifier.remaining))]
    trials = yield from _try_with_maps(verifier, masks)
    best, coarse = _most_promising(trials) or verifier.whole_image, _coarse_area(trials, verifier.whole_image)
    boldness, protection = 1.0, np.zeros(verifier.grid, np.float32)
    while verifier.remaining and best.cells > 1:
        heat = upsample(guide if best.map is None else best.map, verifier.grid)
        worth = scale_to_unit(heat[best.keep]) + protection[best.keep]
        shares = boldness * np.linspace(*_WIDE_SHARES, min(width, verifier.remaining))
        masks = list(_less_weakest_pieces(best.keep, worth, shares, rng))
        trials = yield from _try_with_maps(verifier, masks)
        if better := _most_promising(trials):
            best, boldness = better, math.sqrt(boldness)
            protection[...] = 0
        else:
            boldness *= _SHARE_AFTER_FAILURE
            protection[best.keep & ~masks[0]] += _PROTECTION
    return coarse


def _most_promising(trials: list[Trial]) -> Trial | None:
    passed = [trial for trial in trials if trial.passed]
    return min(
        passed,
        key=lambda trial: math.log(trial.area) - _WORTH_OF_A_LOGIT * min(trial.margin, _MOST_USEFUL_MARGIN),
        default=None,
    )


def _try_with_maps(verifier: MaskVerifier, masks: Sequence[Mask], *, proxy: bool = False) -> Steps[list[Trial]]:
    contrast = 0.0 if verifier.search.proxy else _CONTRAST
    contrasts = [contrast * int(np.count_nonzero(keep) < _CONTRAST_BELOW_AREA * keep.size) for keep in masks]
    return verifier.try_masks(masks, contrasts, proxy=proxy)


def _coarse_area(peaks: Sequence[Trial], whole_image: Trial) -> float:
    """How much of the attribution map's peak gives a clear margin, interpolated between the first few trials."""
    wanted = min(_CLEAR_MARGIN, _MOST_OF_THE_WHOLE * whole_image.margin)
    trials = sorted([*peaks, whole_image], key=lambda trial: trial.area)
    for below, above in pairwise(trials):
        if below.margin >= wanted:
            return below.area
        if above.margin >= wanted:
            share = (wanted - below.margin) / (above.margin - below.margin)
            return below.area * math.pow(above.area / below.area, share)
    return whole_image.area


def _less_weakest_pieces(keep: Mask, worth: Floats, shares: ArrayLike, rng: np.random.Generator) -> Mask:
    """A stack of masks, each `keep` less about one of `shares` of it, and never all of it.

    `worth` has a value for each cell of `keep`, which needs two.
    """
    rows, columns = np.nonzero(keep)
    wanted = np.reshape(shares, (-1, 1)) * len(rows)
    piece_of, pieces = _cut(rows, columns, len(wanted), rng)

    def totals(values: Floats | None = None) -> NDArray[np.intp]:
        return np.bincount(piece_of.ravel(), values, len(wanted) * pieces).reshape(-1, pieces)

    sizes = totals()
    scores = totals(np.tile(worth, len(wanted))) / np.maximum(sizes, 1) + rng.normal(0, _SCORE_NOISE, sizes.shape)
    weakest_first = np.where(sizes, scores, np.inf).argsort(axis=1)
    dropped = np.take_along_axis(sizes, weakest_first, axis=1).cumsum(axis=1)
    last = np.where(dropped < len(rows), np.abs(dropped - wanted), np.inf).argmin(axis=1, keepdims=True)
    masks = np.zeros((len(wanted), *keep.shape), bool)
    masks[:, rows, columns] = (weakest_first.argsort(axis=1) > last).ravel()[piece_of]
    return masks


def _cut(
    rows: NDArray[np.intp], columns: NDArray[np.intp], ways: int, rng: np.random.Generator
) -> tuple[NDArray[np.intp], int]:
    """Numbers the squares of `ways` shifted grids in one series, and says how many each grid has.

    A square is smaller than the mask, so each grid uses at least two.
    """
    side = max(1, round(math.sqrt(len(rows) / _PIECES)))
    down, across = ((along - along.min() + rng.integers(side, size=(ways, 1))) // side for along in (rows, columns))
    height, width = int(down.max()) + 1, int(across.max()) + 1
    return (np.arange(ways)[:, None] * height + down) * width + across, height * width
