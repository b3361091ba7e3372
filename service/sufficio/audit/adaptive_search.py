"""The search for a CPU: find a rough mask from the attribution map, then wear it down, one pass at a time.

Sufficiency is not monotone, so this is a heuristic. The verifier keeps only what the served model passed.
The constants were tuned on ResNet-18 with `photos/reference`.
"""

import math

import numpy as np

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.cells import Peaks, less_weakest_pieces
from sufficio.audit.coarse_area import coarse_area
from sufficio.audit.probes import Floats, Steps
from sufficio.audit.trail import MaskHistory
from sufficio.audit.verifier import MaskVerifier, Trial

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


def adaptive_search(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator, *, proxy: bool) -> Steps[float]:
    """Leaves its result in the verifier, and returns the coarse area."""
    history = MaskHistory(verifier, proxy=proxy)
    peaks = yield from _bisect(history, Peaks(guide, verifier.grid), min(_BISECTIONS, verifier.remaining))
    coarse = coarse_area(peaks, verifier.whole_image)
    if not proxy:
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
        (keep,) = less_weakest_pieces(last.keep, worth, share, rng)
        trial = yield from history.step(keep)
        if trial.passed:
            share = _share_for(trial.margin)
            protection *= _PROTECTION_KEPT
        else:
            share = max(_LEAST_SHARE, share * _SHARE_AFTER_FAILURE)
            protection[last.keep & ~keep] += _PROTECTION


def _share_for(margin: float) -> float:
    return min(_MOST_SHARE, _SHARE_AT_NO_MARGIN + _SHARE_FOR_EACH_LOGIT * margin)
