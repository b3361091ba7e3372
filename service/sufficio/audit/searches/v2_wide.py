"""Version 2 of the wide search, for a GPU, where a round of many masks costs little more than one.

It takes version 1's steps, with a fraction of its work on the host, which is what bounds a GPU's audits a second. A
round's masks are made together as one array, and a map is upsampled by two small matrices.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.attribution import scale_to_unit
from sufficio.audit.probes import Floats, Mask, Steps
from sufficio.audit.searches.v1 import _coarse_area, _most_promising
from sufficio.audit.searches.v2_masks import Places, centre_bias, less_weakest_pieces, upsampled
from sufficio.audit.verifier import MaskVerifier, Trial

# The first round's least and greatest area, and the least and greatest share of a mask that a later one drops.
_FIRST_AREAS, _SHARES = (0.01, 0.6), (0.2, 0.75)
# After a round in which every mask failed, the shares shrink by this, and what the gentlest dropped is worth this more.
_SHARE_AFTER_FAILURE, _PROTECTION = 0.6, 0.4
_PIECES = 5
# In a small mask, what counts is what keeps the class ahead of its rivals.
_CONTRAST, _CONTRAST_BELOW_AREA = 0.8, 0.05


def wide_search(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    """The first round tries the map's peak at many sizes. Each later one tries many ways to wear down the best mask."""
    grid, width = verifier.grid, verifier.search.width
    trials = yield from _try_with_maps(verifier, _peaks(guide, grid, min(width, verifier.remaining)))
    best, coarse = _most_promising(trials) or verifier.whole_image, _coarse_area(trials, verifier.whole_image)
    boldness, worth = 1.0, None
    while verifier.remaining and best.cells > 1:
        if worth is None:
            (cells,) = best.keep.ravel().nonzero()
            worth = scale_to_unit(upsampled(guide if best.map is None else best.map, grid).take(cells))
        shares = boldness * _shares(min(width, verifier.remaining))
        masks = less_weakest_pieces(grid, cells, worth, shares, _PIECES, rng)
        trials = yield from _try_with_maps(verifier, masks)
        if better := _most_promising(trials):
            best, boldness, worth = better, math.sqrt(boldness), None
        else:
            boldness *= _SHARE_AFTER_FAILURE
            worth[~masks[0].take(cells)] += _PROTECTION
    return coarse


def _try_with_maps(verifier: MaskVerifier, stack: Mask) -> Steps[list[Trial]]:
    masks, small = list(stack), _CONTRAST_BELOW_AREA * math.prod(verifier.grid)
    return verifier.try_masks(masks, [_CONTRAST if np.count_nonzero(keep) < small else 0.0 for keep in masks])


def _peaks(guide: Floats, grid: tuple[int, int], count: int) -> Mask:
    """A stack of ever larger masks, each of the cells that the map scores highest."""
    scores = scale_to_unit(upsampled(guide, grid, smooth=True)) + centre_bias(grid)
    least_kept = np.sort(scores, axis=None).take(_first_cuts(scores.size, count))
    return np.asarray(scores >= least_kept[:, None, None])


@lru_cache(maxsize=256)
def _first_cuts(cells: int, count: int) -> Places:
    """For each mask of the first round, how many cells it leaves out."""
    return cells - np.maximum(1, (cells * np.geomspace(*_FIRST_AREAS, count)).astype(np.intp))


@lru_cache(maxsize=64)
def _shares(count: int) -> NDArray[np.float64]:
    return np.linspace(*_SHARES, count)
