"""Turns a coarse, signed map into a heat map at the input's size."""

from functools import lru_cache

import numpy as np
from PIL import Image

from sufficio.audit.probes import Floats
from sufficio.audit.results import Attribution, AttributionMethod

# A map whose range is under this share of its size differs from a constant by rounding alone.
_FLAT_RANGE = 1e-4


def upsample(coarse: Floats, shape: tuple[int, int], *, smooth: bool = False) -> Floats:
    resampling = Image.Resampling.BICUBIC if smooth else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(coarse).resize(shape[::-1], resampling))


def scale_to_unit(values: Floats) -> Floats:
    """Stretches the values over 0..1. Flat or non-finite ones become zeros."""
    low, high = float(values.min()), float(values.max())
    if not high - low > _FLAT_RANGE * max(abs(low), abs(high)):
        return np.zeros_like(values)
    return (values - np.float32(low)) / np.float32(high - low)


def make_attribution(signed: Floats, shape: tuple[int, int], method: AttributionMethod, passes: int) -> Attribution:
    """The heat map is `upsample` of the map's positive part, but for rounding, in a third of Pillow's time."""
    down, across = map(_bilinear_weights, signed.shape, shape)
    with np.errstate(invalid="ignore", over="ignore"):
        # Row by row: one large product would wake BLAS's threads, which then spin on the model's cores.
        rows = down[:, None] @ (np.maximum(signed, 0) @ across.T)
    heat_map = scale_to_unit(np.asarray(rows, np.float32).reshape(shape))
    return Attribution(method, flat=not heat_map.max(), passes=passes, heat_map=heat_map)


@lru_cache(maxsize=64)
def _bilinear_weights(cells: int, pixels: int) -> Floats:
    """What each cell along one side gives to each pixel, as pixels × cells."""
    return upsample(np.eye(cells, dtype=np.float32), (pixels, cells))
