"""Plain measures of a picture, which say in a camera's terms how it differs from another.

Stored references and logs hold them, so a property must keep its meaning. `docs/sources.md` has the definitions.
"""

from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sufficio.audit.probes import Floats

_CELLS, _SAMPLES_IN_A_CELL = 8, 7
_LINES = 24
_JPEG_BLOCK, _BLOCKS_READ = 8, 12
_NOISE_IN_A_STEP = 3
# In levels of 255.
_FLAT_CELL, _BLANK_PICTURE = 2.0, 2.0


@dataclass(frozen=True, slots=True)
class ImageProperties:
    """Brightness, noise and the colours are in levels of 255, and `size` in pixels. The rest are ratios.

    `grain` compares edges across with edges down. The slopes compare the top half with the bottom, and left with right.
    """

    brightness: float
    contrast: float
    sharpness: float
    noise: float
    warmth: float
    tint: float
    saturation: float
    compression: float
    size: float
    blankness: float
    grain: float
    light_down: float
    light_across: float
    warmth_down: float
    warmth_across: float
    detail_down: float
    detail_across: float

    @property
    def is_blank(self) -> bool:
        return self.blankness == 1


PROPERTY_NAMES = tuple(field.name for field in fields(ImageProperties))


def middle_of(picture: Image.Image) -> Image.Image:
    """The square of a decoded picture in which JPEG's blocks are looked for. Resizing would erase them."""
    side = min(_BLOCKS_READ, (min(picture.size) - 1) // _JPEG_BLOCK) * _JPEG_BLOCK + 1
    left, top = (picture.width - side) // 2, (picture.height - side) // 2
    return picture.crop((left, top, left + side, top + side))


def measure_properties(
    tensor: Floats, gain: Floats, offset: Floats, middle: Image.Image, size: float
) -> ImageProperties:
    """Measures a model's input, in RGB order, of which `tensor × gain + offset` gives the levels.

    `middle` is `middle_of` the decoded picture. Every served request pays for this, so it reads only a sample of the
    pixels, in few NumPy calls.
    """
    channels, height, width = tensor.shape
    in_cells, on_lines = _sampled_pixels(height, width)
    green = channels // 2
    with np.errstate(over="ignore"):
        colours = _to_levels(tensor.reshape(channels, -1).take(in_cells, axis=1), gain, offset)
        lines = _to_levels(tensor[green].take(on_lines), gain[green], offset[green])
    light, warmth = colours.sum(axis=0) / channels, colours[0] - colours[-1]
    tint = colours[green] - (colours[0] + colours[-1]) / 2
    cell_light = _cell_means(light)
    cell_detail = np.sqrt(_cell_means(np.square(light - cell_light)))
    cells = np.array([cell_light, _cell_means(warmth), cell_detail], np.float64)
    (brightness, mean_warmth, detail), (top, left) = _means_of_whole_and_halves(cells)
    spread = _mean(np.square(cells[0] - brightness)) ** 0.5
    noise, (across, down), wide = _noise_and_steps(lines, width)
    # A covered lens still has its sensor's noise, which the cells' means do not. Fine detail on a plain ground is not
    # spread evenly, as noise is.
    is_blank = spread < _BLANK_PICTURE and float(cell_detail.max()) < max(2 * _FLAT_CELL, 1.5 * detail)
    return ImageProperties(
        brightness=brightness,
        contrast=(spread + detail) / (brightness + 1),
        sharpness=(across + down + 0.1) / (sum(wide) + 0.4),
        noise=noise,
        warmth=mean_warmth,
        tint=_mean(tint),
        saturation=_mean(np.abs(warmth) + np.abs(tint)),
        compression=_blockiness(middle),
        size=size,
        blankness=1.0 if is_blank else min(int(np.count_nonzero(cell_detail < _FLAT_CELL)) / _CELLS**2, 0.99),
        grain=(across + 0.1) / (down + 0.1),
        light_down=2 * (top[0] - brightness) / (brightness + 1),
        light_across=2 * (left[0] - brightness) / (brightness + 1),
        warmth_down=2 * (top[1] - mean_warmth) / (brightness + 1),
        warmth_across=2 * (left[1] - mean_warmth) / (brightness + 1),
        detail_down=2 * (top[2] - detail) / (detail + 1),
        detail_across=2 * (left[2] - detail) / (detail + 1),
    )


@lru_cache(maxsize=16)
def _sampled_pixels(height: int, width: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The flat indices of the pixels that are read: a column for each cell, and a column for each line.

    The first `width` rows of the lines run across the picture, and the rest run down it.
    """
    side = _CELLS * _SAMPLES_IN_A_CELL
    grid = _spread(side, height)[:, None] * width + _spread(side, width)
    by_cell = grid.reshape(_CELLS, _SAMPLES_IN_A_CELL, _CELLS, -1).transpose(1, 3, 0, 2).reshape(-1, _CELLS**2)
    across = np.arange(width)[:, None] + _spread(_LINES, height) * width
    down = np.arange(height)[:, None] * width + _spread(_LINES, width)
    return by_cell, np.concatenate([across, down])


def _spread(count: int, length: int) -> NDArray[np.intp]:
    return (2 * np.arange(count) + 1) * length // (2 * count)


def _to_levels(samples: Floats, gain: Floats, offset: Floats) -> Floats:
    samples *= gain
    samples += offset
    return samples.clip(np.float32(0), np.float32(255), out=samples)


def _mean(values: NDArray[np.floating]) -> float:
    return float(values.sum()) / max(values.size, 1)


def _cell_means(samples: Floats) -> Floats:
    means: Floats = samples.sum(axis=0) / len(samples)
    return means


def _means_of_whole_and_halves(cells: NDArray[np.float64]) -> tuple[list[float], tuple[list[float], list[float]]]:
    """For each row of values by cell: its mean over the picture, and over the top half and the left half."""
    quarters = (cells.reshape(len(cells), 2, _CELLS // 2, 2, -1).sum(axis=(2, 4)) / (_CELLS // 2) ** 2).tolist()
    whole = [(sum(upper) + sum(lower)) / 4 for upper, lower in quarters]
    return whole, ([sum(upper) / 2 for upper, _ in quarters], [(upper[0] + lower[0]) / 2 for upper, lower in quarters])


def _noise_and_steps(lines: Floats, width: int) -> tuple[float, tuple[float, float], tuple[float, float]]:
    """The noise, and the mean step over one pixel and over four, each across and down."""
    # Differences that span the seam, where the lines across meet those down, are left out.
    bends = np.abs(lines[2:] + lines[:-2] - 2 * lines[1:-1])
    bends = np.concatenate([bends[: max(width - 2, 0)].ravel(), bends[width:].ravel(), np.zeros(1, np.float32)])
    bends.partition(len(bends) // 2)
    noise = _mean(bends[: len(bends) // 2])

    def mean_steps(gap: int) -> tuple[float, float]:
        # A sensor adds its noise after the lens has blurred, so only the part of a step that noise cannot make counts.
        steps = (np.abs(lines[gap:] - lines[:-gap]) - _NOISE_IN_A_STEP * noise).clip(np.float32(0), np.float32(255))
        return _mean(steps[: max(width - gap, 0)]), _mean(steps[width:])

    return noise, mean_steps(1), mean_steps(4)


def _blockiness(middle: Image.Image) -> float:
    """How much larger the steps are at every eighth row and column than at the others. It is 1 with no JPEG blocks."""
    side, blocks = middle.width, middle.width // _JPEG_BLOCK
    if blocks < 2:
        return 1.0
    levels = np.frombuffer(middle.convert("L").tobytes(), np.uint8).reshape(side, side)
    both_ways = np.array([levels, levels.T], np.float32)
    # The root keeps one strong edge from passing for a grid.
    steps = np.sqrt(np.abs(both_ways[:, 1:] - both_ways[:, :-1]))
    by_phase = steps.reshape(2, blocks, _JPEG_BLOCK, side).sum(axis=1).sum(axis=2) / (blocks * side)
    return float(sum((max(each) + 0.1) / (sum(each) / _JPEG_BLOCK + 0.1) for each in by_phase.tolist()) / 2)
