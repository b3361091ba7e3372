"""Version 2 of the wide search, for a GPU, where a round of many masks costs little more than one.

It takes version 1's steps, with a fraction of its work on the host, which is what bounds a GPU's audits a second. A
round's masks are made together as one array, and a map is upsampled by two small matrices.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.probes import Floats, Mask, Steps
from sufficio.audit.searches.v1 import _coarse_area, _most_promising
from sufficio.audit.verifier import MaskVerifier, Trial

# The first round's least and greatest area, and the least and greatest share of a mask that a later one drops.
_FIRST_AREAS, _SHARES = (0.01, 0.6), (0.2, 0.75)
# After a round in which every mask failed, the shares shrink by this, and what the gentlest dropped is worth this more.
_SHARE_AFTER_FAILURE, _PROTECTION = 0.6, 0.4
_PIECES, _SCORE_NOISE = 5, 0.1
# In a small mask, what counts is what keeps the class ahead of its rivals.
_CONTRAST, _CONTRAST_BELOW_AREA = 0.8, 0.05

Places = NDArray[np.intp]


def wide_search(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    """The first round tries the map's peak at many sizes. Each later one tries many ways to wear down the best mask."""
    grid, width = verifier.grid, verifier.search.width
    trials = yield from _try_with_maps(verifier, _peaks(guide, grid, min(width, verifier.remaining)))
    best, coarse = _most_promising(trials) or verifier.whole_image, _coarse_area(trials, verifier.whole_image)
    boldness, worth = 1.0, None
    while verifier.remaining and best.cells > 1:
        if worth is None:
            (cells,) = best.keep.ravel().nonzero()
            worth = scale_to_unit(_upsampled(guide if best.map is None else best.map, grid).take(cells))
        masks = _less_weakest_pieces(grid, cells, worth, boldness * _shares(min(width, verifier.remaining)), rng)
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
    scores = scale_to_unit(_upsampled(guide, grid, smooth=True)) + _centre_bias(grid)
    least_kept = np.sort(scores, axis=None).take(_first_cuts(scores.size, count))
    return np.asarray(scores >= least_kept[:, None, None])


def _less_weakest_pieces(
    grid: tuple[int, int], cells: Places, worth: Floats, shares: NDArray[np.float64], rng: np.random.Generator
) -> Mask:
    """A stack of masks, each of the `cells` less about one of `shares` of them, and never less all of them.

    `cells` are two or more places in the flattened grid, in order, and `worth` has a value for each.
    """
    ways = len(shares)
    piece_of, pieces = _cut(grid, cells, ways, rng)
    sizes = np.bincount(piece_of.ravel(), minlength=ways * pieces)
    totals = np.bincount(piece_of.ravel(), worth.astype(np.float64)[None].repeat(ways, 0).ravel(), ways * pieces)
    scores = totals / np.maximum(sizes, 1) + rng.normal(0, _SCORE_NOISE, ways * pieces)
    scores[sizes == 0] = np.inf
    weakest_first = scores.reshape(ways, pieces).argsort() + np.arange(0, ways * pieces, pieces)[:, None]
    dropped = sizes.take(weakest_first).cumsum(axis=1)
    misses = np.abs(dropped - (shares * len(cells))[:, None])
    misses[dropped == len(cells)] = np.inf
    stays = np.empty(ways * pieces, bool)
    stays[weakest_first] = np.arange(pieces) > misses.argmin(axis=1)[:, None]
    masks = np.zeros((ways, grid[0] * grid[1]), bool)
    masks[:, cells] = stays.take(piece_of)
    return masks.reshape(ways, *grid)


def _cut(grid: tuple[int, int], cells: Places, ways: int, rng: np.random.Generator) -> tuple[Places, int]:
    """Numbers the squares of `ways` shifted grids in one series. Gives each cell's in each, and how many a grid has.

    A square is smaller than the mask, so each grid uses at least two.
    """
    side = max(1, round(math.sqrt(len(cells) / _PIECES)))
    rows = cells // grid[1]
    columns = cells - rows * grid[1]
    rows -= rows[0]
    columns -= columns.min()
    # Worked out for each row and each column, which are far fewer than the cells.
    down, across = (np.arange(max(grid)) + rng.integers(side, size=(2, ways, 1))) // side
    height, width = max(down[:, rows[-1]].tolist()) + 1, max(across[:, columns.max()].tolist()) + 1
    row_starts = (down + np.arange(0, ways * height, height)[:, None]) * width
    return row_starts.take(rows, axis=1) + across.take(columns, axis=1), height * width


def _upsampled(coarse: Floats, grid: tuple[int, int], *, smooth: bool = False) -> Floats:
    """`upsample`, but for rounding."""
    down, across = _weights(coarse.shape[0], grid[0], smooth), _weights(coarse.shape[1], grid[1], smooth)
    with np.errstate(invalid="ignore", over="ignore"):
        return down @ coarse @ across.T


@lru_cache(maxsize=64)
def _weights(coarse: int, fine: int, smooth: bool) -> Floats:
    return upsample(np.eye(coarse, dtype=np.float32), (fine, coarse), smooth=smooth)


@lru_cache(maxsize=64)
def _centre_bias(grid: tuple[int, int]) -> NDArray[np.float64]:
    """Where a map is level, the centre is the better guess, and then the earlier cell, so that none tie."""
    rows, columns = np.ogrid[-1 : 1 : grid[0] * 1j, -1 : 1 : grid[1] * 1j]
    return np.asarray(-1e-3 * (rows**2 + columns**2) - 1e-14 * np.arange(grid[0] * grid[1]).reshape(grid))


@lru_cache(maxsize=256)
def _first_cuts(cells: int, count: int) -> Places:
    """For each mask of the first round, how many cells it leaves out."""
    return cells - np.maximum(1, (cells * np.geomspace(*_FIRST_AREAS, count)).astype(np.intp))


@lru_cache(maxsize=64)
def _shares(count: int) -> NDArray[np.float64]:
    return np.linspace(*_SHARES, count)
