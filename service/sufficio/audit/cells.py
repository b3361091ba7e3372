"""Makes the masks that the presets try: a map's peak, and a mask less its weakest pieces."""

import math

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.attribution import scale_to_unit, upsample
from sufficio.audit.probes import Floats, Mask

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


def weakest_pieces(keep: Mask, worth: Floats, share: float, pieces: float, rng: np.random.Generator) -> Mask:
    """About `share` of the mask, and never all. `worth` has a value for each of its cells, of which it needs two."""
    rows, columns = np.nonzero(keep)
    piece_of = _cut(rows, columns, pieces, rng)
    sizes = np.bincount(piece_of)
    present = np.flatnonzero(sizes)
    scores = np.bincount(piece_of, worth)[present] / sizes[present] + rng.normal(0, _SCORE_NOISE, len(present))
    weakest_first = present[np.argsort(scores)][:-1]
    count = np.abs(np.cumsum(sizes[weakest_first]) - share * len(piece_of)).argmin() + 1
    is_dropped = np.zeros(len(sizes), bool)
    is_dropped[weakest_first[:count]] = True
    dropped = np.zeros_like(keep)
    dropped[rows, columns] = is_dropped[piece_of]
    return dropped


def _cut(
    rows: NDArray[np.intp], columns: NDArray[np.intp], pieces: float, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Numbers the squares of a shifted grid. A square is smaller than the mask, so at least two are used."""
    side = max(1, round(math.sqrt(len(rows) / pieces)))
    down, across = (rows + rng.integers(side)) // side, (columns + rng.integers(side)) // side
    numbers: NDArray[np.intp] = down * (across.max() + 1) + across
    return numbers
