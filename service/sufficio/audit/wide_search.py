"""The search for a GPU, where a round of many masks costs little more than one: a few rounds, each `width` wide.

The first round tries the map's peak at many sizes. Each later one tries many ways of wearing down the best mask.
"""

import math

import numpy as np

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.cells import Peaks, less_weakest_pieces
from sufficio.audit.coarse_area import coarse_area
from sufficio.audit.probes import Floats, Steps
from sufficio.audit.verifier import MaskVerifier, Trial

_COARSE_AREAS = (0.01, 0.6)
_LEAST_SHARE, _MOST_SHARE = 0.2, 0.75
_SHARE_AFTER_FAILURE = 0.6
_PROTECTION = 0.4
# A logit of margin can be traded later for about this much of the logarithm of the area, up to a point.
_WORTH_OF_A_LOGIT, _MOST_USEFUL_MARGIN = 0.3, 1.5


def wide_search(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator, width: int) -> Steps[float]:
    """Leaves its result in the verifier, and returns the coarse area."""
    peaks = Peaks(guide, verifier.grid)
    masks = [peaks.top(area) for area in np.geomspace(*_COARSE_AREAS, min(width, verifier.remaining))]
    trials = yield from verifier.try_masks(masks, maps=True)
    best, coarse = _most_promising(trials) or verifier.whole_image, coarse_area(trials, verifier.whole_image)
    boldness, protection = 1.0, np.zeros(verifier.grid, np.float32)
    while verifier.remaining and best.cells > 1:
        heat = upsample(guide if best.map is None else best.map, verifier.grid)
        worth = scale_to_unit(heat[best.keep]) + protection[best.keep]
        shares = boldness * np.linspace(_LEAST_SHARE, _MOST_SHARE, min(width, verifier.remaining))
        masks = list(less_weakest_pieces(best.keep, worth, shares, rng))
        trials = yield from verifier.try_masks(masks, maps=True)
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
