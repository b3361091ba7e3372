"""What version 2's searches share: maps brought to a grid of cells, and masks cut into pieces."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.attribution import upsample
from sufficio.audit.probes import Floats, Mask

Places = NDArray[np.intp]

# A narrow search ends here whatever its budget, which also bounds its work and memory.
MOST_PASSES_WITHOUT_GAIN = 200
_SCORE_NOISE = 0.1


def less_weakest_pieces(
    grid: tuple[int, int],
    cells: Places,
    worth: Floats,
    shares: NDArray[np.float64],
    parts: int,
    rng: np.random.Generator,
) -> Mask:
    """A stack of masks, each of the `cells` less about one of `shares` of them, and never less all of them.

    `cells` are two or more places in the flattened grid, in order, and `worth` has a value for each. A piece
    is a square of about 1 / `parts` of their area.
    """
    ways = len(shares)
    piece_of, pieces = _cut(grid, cells, ways, parts, rng)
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


def _cut(grid: tuple[int, int], cells: Places, ways: int, parts: int, rng: np.random.Generator) -> tuple[Places, int]:
    """Numbers the squares of `ways` shifted grids in one series. Gives each cell's in each, and how many a grid has.

    A square is smaller than the mask, so each grid uses at least two.
    """
    side = max(1, round(math.sqrt(len(cells) / parts)))
    rows = cells // grid[1]
    columns = cells - rows * grid[1]
    rows -= rows[0]
    columns -= columns.min()
    # Worked out for each row and each column, which are far fewer than the cells.
    down, across = (np.arange(max(grid)) + rng.integers(side, size=(2, ways, 1))) // side
    height, width = max(down[:, rows[-1]].tolist()) + 1, max(across[:, columns.max()].tolist()) + 1
    row_starts = (down + np.arange(0, ways * height, height)[:, None]) * width
    return row_starts.take(rows, axis=1) + across.take(columns, axis=1), height * width


def upsampled(coarse: Floats, grid: tuple[int, int], *, smooth: bool = False) -> Floats:
    """Brings a map to the size of a grid, by two small matrices, which is quicker than Pillow."""
    down, across = _weights(coarse.shape[0], grid[0], smooth), _weights(coarse.shape[1], grid[1], smooth)
    with np.errstate(invalid="ignore", over="ignore"):
        return down @ coarse @ across.T


@lru_cache(maxsize=64)
def _weights(coarse: int, fine: int, smooth: bool) -> Floats:
    return upsample(np.eye(coarse, dtype=np.float32), (fine, coarse), smooth=smooth)


@lru_cache(maxsize=64)
def centre_bias(grid: tuple[int, int]) -> NDArray[np.float64]:
    """Where a map is level, the centre is the better guess, and then the earlier cell, so that none tie."""
    rows, columns = np.ogrid[-1 : 1 : grid[0] * 1j, -1 : 1 : grid[1] * 1j]
    return np.asarray(-1e-3 * (rows**2 + columns**2) - 1e-14 * np.arange(grid[0] * grid[1]).reshape(grid))
