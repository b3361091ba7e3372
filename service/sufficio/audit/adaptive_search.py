"""The fast search: find a rough mask from the attribution map, then wear it down a few cells at a time.

Sufficiency is not monotone, so this is a heuristic. The examiner keeps only what really passed.
The constants were tuned on ResNet-18 with `photos/reference`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.examiner import Examiner, Trial
from sufficio.audit.probes import Floats, MapRequest, Mask, Steps

_BISECTIONS = 4
_SMALLEST_COARSE_AREA = 0.005

_CELLS = 5
_SCORE_NOISE = 0.1
_LEAST_SHARE, _MOST_SHARE = 0.04, 0.5
_SHARE_AT_NO_MARGIN = 0.06
_SHARE_FOR_EACH_LOGIT = 0.2
_SHARE_AFTER_FAILURE = 0.6
_PROTECTION = 0.4
_PROTECTION_KEPT = 0.7

# In a small mask, what counts is what keeps the class ahead of its rivals. Doing the same in a large one
# shrinks wrong answers' masks most, which blunts area as an error signal.
_CONTRAST = 0.8
_CONTRAST_BELOW_AREA = 0.05


def adaptive_search(examiner: Examiner, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    """Leaves its result in the examiner, and returns the area after the coarse stage."""
    yield from _bisect(examiner, guide)
    coarse_area = examiner.smallest.area
    yield from _wear_down(examiner, guide, rng)
    return coarse_area


def _try(examiner: Examiner, keep: Mask) -> Steps[Trial]:
    is_small = np.count_nonzero(keep) < _CONTRAST_BELOW_AREA * keep.size
    (trial,) = yield from examiner.examine([keep], MapRequest(examiner.target, _CONTRAST if is_small else 0.0))
    return trial


def _bisect(examiner: Examiner, guide: Floats) -> Steps[None]:
    """Keeps the map's best pixels, and bisects on the logarithm of their share."""
    height, width = examiner.shape
    rows, columns = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    # Where the map is level, the centre is the better guess.
    scores = scale_to_unit(upsample(guide, examiner.shape, smooth=True)) - 1e-3 * (rows**2 + columns**2)
    low, high = math.log(_SMALLEST_COARSE_AREA), 0.0
    for _ in range(min(_BISECTIONS, examiner.remaining)):
        middle = (low + high) / 2
        hidden = scores.size - max(1, int(scores.size * math.exp(middle)))
        trial = yield from _try(examiner, scores >= np.partition(scores, hidden, axis=None)[hidden])
        low, high = (low, middle) if trial.passed else (middle, high)


def _wear_down(examiner: Examiner, guide: Floats, rng: np.random.Generator) -> Steps[None]:
    """Drops the weakest cells: more of them while there is margin to spare, fewer after a failure."""
    share = _share_for(examiner.smallest.margin)
    protection = np.zeros(examiner.shape, np.float32)
    while examiner.remaining > 0 and examiner.smallest.pixels > 1:
        best = examiner.smallest
        heat = upsample(guide if best.map is None else best.map, examiner.shape)
        worth = scale_to_unit(heat[best.keep]) + protection[best.keep]
        dropped = _weakest_cells(best.keep, worth, share, rng)
        trial = yield from _try(examiner, best.keep & ~dropped)
        if trial.passed:
            share = _share_for(trial.margin)
            protection *= _PROTECTION_KEPT
        else:
            share = max(_LEAST_SHARE, share * _SHARE_AFTER_FAILURE)
            protection[dropped] += _PROTECTION


def _share_for(margin: float) -> float:
    return min(_MOST_SHARE, _SHARE_AT_NO_MARGIN + _SHARE_FOR_EACH_LOGIT * margin)


def _weakest_cells(keep: Mask, worth: Floats, share: float, rng: np.random.Generator) -> Mask:
    """Cuts the mask on a shifted grid. `worth` has a value for each of its pixels."""
    cells = _cut(keep, rng)
    sizes = np.bincount(cells)
    present = np.flatnonzero(sizes)
    scores = np.bincount(cells, worth)[present] / sizes[present] + rng.normal(0, _SCORE_NOISE, len(present))
    weakest_first = present[np.argsort(scores)][:-1]
    count = np.abs(np.cumsum(sizes[weakest_first]) - share * len(cells)).argmin() + 1
    is_dropped = np.zeros(len(sizes), bool)
    is_dropped[weakest_first[:count]] = True
    dropped = np.zeros_like(keep)
    dropped[keep] = is_dropped[cells]
    return dropped


def _cut(keep: Mask, rng: np.random.Generator) -> NDArray[np.intp]:
    """A cell number for each pixel of the mask. A cell is smaller than the mask, so there are at least two."""
    side = max(1, round(math.sqrt(np.count_nonzero(keep) / _CELLS)))
    rows, columns = ((np.arange(size) + rng.integers(side)) // side for size in keep.shape)
    cells: NDArray[np.intp] = (rows[:, None] * (columns[-1] + 1) + columns)[keep]
    return cells
