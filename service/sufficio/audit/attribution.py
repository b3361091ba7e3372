"""Turns a coarse, signed map into a heat map at the input's size."""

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
    heat_map = scale_to_unit(upsample(np.maximum(signed, 0), shape))
    return Attribution(method, flat=not heat_map.any(), passes=passes, heat_map=heat_map)
