"""The search for a CPU: find a rough mask from the attribution map, then wear it down, one pass at a time.

Sufficiency is not monotone, so this is a heuristic. The examiner keeps only what the served model passed.
The constants were tuned on ResNet-18 with `photos/reference`.
"""

import math

import numpy as np

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.cells import Peaks, less_weakest_pieces
from sufficio.audit.coarse_area import coarse_area
from sufficio.audit.examiner import Examiner, Trial
from sufficio.audit.probes import Floats, Steps
from sufficio.audit.trail import Trail

_BISECTIONS = 4
_SMALLEST_COARSE_AREA = 0.005

_LEAST_SHARE, _MOST_SHARE = 0.04, 0.5
_SHARE_AT_NO_MARGIN = 0.06
_SHARE_FOR_EACH_LOGIT = 0.2
_SHARE_AFTER_FAILURE = 0.6
_PROTECTION = 0.4
_PROTECTION_KEPT = 0.7

# Steps on the proxy between two checks on the served model, and the checks kept back in case the last fails.
_LEG = 20
_SPARE_CHECKS = 2


def adaptive_search(examiner: Examiner, guide: Floats, rng: np.random.Generator, *, proxy: bool) -> Steps[float]:
    """Leaves its result in the examiner, and returns the coarse area."""
    trail = Trail(examiner, proxy=proxy)
    peaks = yield from _bisect(trail, Peaks(guide, examiner.grid), min(_BISECTIONS, examiner.remaining))
    coarse = coarse_area(peaks, examiner.whole_image)
    if not proxy:
        yield from _wear_down(trail, guide, rng, examiner.remaining)
        return coarse

    passes, is_confirmed = examiner.remaining - _SPARE_CHECKS, False
    for leg in np.array_split(range(passes), max(1, round(passes / (_LEG + 1)))):
        yield from _wear_down(trail, guide, rng, len(leg) - 1)
        is_confirmed = yield from trail.confirm()
    while not is_confirmed and examiner.remaining:
        is_confirmed = yield from trail.confirm()
    return coarse


def _bisect(trail: Trail, peaks: Peaks, steps: int) -> Steps[list[Trial]]:
    """Keeps the map's best cells, and bisects on the logarithm of their share."""
    low, high, trials = math.log(_SMALLEST_COARSE_AREA), 0.0, []
    for _ in range(steps):
        middle = (low + high) / 2
        trials.append((yield from trail.step(peaks.top(math.exp(middle)))))
        low, high = (low, middle) if trials[-1].passed else (middle, high)
    return trials


def _wear_down(trail: Trail, guide: Floats, rng: np.random.Generator, steps: int) -> Steps[None]:
    """Drops the weakest pieces: more of them while there is margin to spare, fewer after a failure."""
    share = _share_for(trail.last.margin)
    protection = np.zeros(trail.last.keep.shape, np.float32)
    for _ in range(steps):
        last = trail.last
        if last.cells < 2:
            return
        heat = upsample(guide if last.map is None else last.map, last.keep.shape)
        worth = scale_to_unit(heat[last.keep]) + protection[last.keep]
        (keep,) = less_weakest_pieces(last.keep, worth, share, rng)
        trial = yield from trail.step(keep)
        if trial.passed:
            share = _share_for(trial.margin)
            protection *= _PROTECTION_KEPT
        else:
            share = max(_LEAST_SHARE, share * _SHARE_AFTER_FAILURE)
            protection[last.keep & ~keep] += _PROTECTION


def _share_for(margin: float) -> float:
    return min(_MOST_SHARE, _SHARE_AT_NO_MARGIN + _SHARE_FOR_EACH_LOGIT * margin)
