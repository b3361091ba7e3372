"""Plain measures of a picture, which say in a camera's terms how it differs from another.

Stored references and logs hold them, so a property must keep its meaning. `docs/sources.md` has the definitions.
"""

from dataclasses import dataclass, fields

import numpy as np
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


def measure_properties(
    tensor: Floats, gain: Floats, offset: Floats, picture: Image.Image, size: float
) -> ImageProperties:
    """Measures a model's input, in RGB order, of which `tensor × gain + offset` gives the levels.

    Resizing erases JPEG's blocks, so those are read from the decoded `picture`. It samples, to stay far under a pass.
    """
    side = _CELLS * _SAMPLES_IN_A_CELL
    rows, columns = (_spread(side, length) for length in tensor.shape[1:])
    with np.errstate(over="ignore"):
        colours = (tensor.take(rows, 1).take(columns, 2) * gain + offset).clip(0, 255)
        green = len(tensor) // 2
        lines = [
            (each.take(_spread(_LINES, len(each)), 0) * gain[green] + offset[green]).clip(0, 255)
            for each in (tensor[green], tensor[green].T)
        ]
    light, warmth = colours.sum(axis=0) / len(colours), colours[0] - colours[-1]
    tint = colours[green] - (colours[0] + colours[-1]) / 2
    cells = light.reshape(_CELLS, _SAMPLES_IN_A_CELL, _CELLS, -1).swapaxes(1, 2).reshape(_CELLS, _CELLS, -1)
    cell_light, cell_detail = cells.mean(axis=2), cells.std(axis=2)
    brightness, spread, detail = _mean(cell_light), float(cell_light.std()), _mean(cell_detail)
    bends = np.concatenate([np.abs(each[:, 2:] + each[:, :-2] - 2 * each[:, 1:-1]).ravel() for each in lines] + [[0]])
    noise = _mean(np.partition(bends, len(bends) // 2)[: len(bends) // 2])
    # A sensor adds its noise after the lens has blurred, so only the part of a step that noise cannot make counts.
    (across, down), wide = (
        [_mean(np.maximum(np.abs(each[:, gap:] - each[:, :-gap]) - _NOISE_IN_A_STEP * noise, 0)) for each in lines]
        for gap in (1, 4)
    )
    # A covered lens still has its sensor's noise, which the cells' means do not. Fine detail on a plain ground is not
    # spread evenly, as noise is.
    is_blank = spread < _BLANK_PICTURE and float(cell_detail.max()) < max(2 * _FLAT_CELL, 1.5 * detail)
    return ImageProperties(
        brightness,
        (spread + detail) / (brightness + 1),
        (across + down + 0.1) / (sum(wide) + 0.4),
        noise,
        _mean(warmth),
        _mean(tint),
        _mean(np.abs(warmth)) + _mean(np.abs(tint)),
        _blockiness(picture),
        size,
        1.0 if is_blank else min(_mean(cell_detail < _FLAT_CELL), 0.99),
        (across + 0.1) / (down + 0.1),
        *_slopes(cell_light, brightness + 1),
        *_slopes(warmth, brightness + 1),
        *_slopes(cell_detail, detail + 1),
    )


def _spread(count: int, length: int) -> np.ndarray:
    return (2 * np.arange(count) + 1) * length // (2 * count)


def _mean(values: np.ndarray) -> float:
    return float(values.sum()) / max(values.size, 1)


def _slopes(values: Floats, scale: float) -> tuple[float, float]:
    half, whole = len(values) // 2, _mean(values)
    return 2 * (_mean(values[:half]) - whole) / scale, 2 * (_mean(values[:, :half]) - whole) / scale


def _blockiness(picture: Image.Image) -> float:
    """How much larger the steps are at every eighth row and column than at the others. It is 1 with no JPEG blocks."""
    blocks = min(_BLOCKS_READ, (min(picture.size) - 1) // _JPEG_BLOCK)
    if blocks < 2:
        return 1.0
    side = blocks * _JPEG_BLOCK + 1
    left, top = (picture.width - side) // 2, (picture.height - side) // 2
    levels = np.asarray(picture.crop((left, top, left + side, top + side)).convert("L"), np.float32)
    ratio = 0.0
    for each in (levels, levels.T):
        # The root keeps one strong edge from passing for a grid.
        steps = np.sqrt(np.abs(each[1:] - each[:-1])).sum(axis=1).reshape(blocks, -1).sum(axis=0) / (blocks * side)
        ratio += (float(steps.max()) + 0.1) / (_mean(steps) + 0.1) / 2
    return ratio
