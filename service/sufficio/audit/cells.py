"""Makes the masks that the presets try: a map's peak, and a mask less its weakest pieces."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.probes import Floats, Mask

_PIECES = 5
_SCORE_NOISE = 0.1


class Peaks:
    """Nested masks: the cells of a grid that a map scores highest."""

    def __init__(self, guide: Floats, grid: tuple[int, int]) -> None:
        rows, columns = np.ogrid[-1 : 1 : grid[0] * 1j, -1 : 1 : grid[1] * 1j]
        # Where the map is level, the centre is the better guess.
        scores = scale_to_unit(upsample(guide, grid, smooth=True)) - 1e-3 * (rows**2 + columns**2)
        self._places = np.argsort(np.argsort(-scores, axis=None, kind="stable")).reshape(grid)

    def top(self, area: float) -> Mask:
        return self._places < max(1, int(self._places.size * area))


def less_weakest_pieces(keep: Mask, worth: Floats, shares: ArrayLike, rng: np.random.Generator) -> Mask:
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
