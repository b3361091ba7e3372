"""The blur that feathers a mask, as matrices with which a device gets Pillow's very pixels.

Pillow's Gaussian blur is three box blurs along the rows and three along the columns. Each has weights in 24-bit fixed
point, and is rounded to a byte. Its boxes are the extended ones of Gwosdek et al. (2011), "Theoretical foundations of
Gaussian convolution by extended box filtering".
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from sufficio.audit.probes import Floats

BOXES = 3
# One, in the units of a box's `coarse` weights.
COARSE_ONE = 2**16

_ONE, _FINE_STEPS = 2**24, 2**8


@dataclass(frozen=True)
class BoxBlur:
    """One box along an axis, as matrices of outputs × inputs, with the edge pixels drawn out.

    Each weight is split in two, so that float32 holds every sum exactly, in whatever order a runtime adds it. The blur
    of bytes `x` is floor((coarse @ x + floor(fine @ x)) / COARSE_ONE + 1/2).
    """

    coarse: Floats
    fine: Floats

    @classmethod
    def of(cls, sigma: float, length: int) -> Self:
        radius = _box_radius(sigma)
        whole = int(radius)
        inner = int(np.float32(_ONE) / (np.float32(2) * radius + np.float32(1)))
        outer = (_ONE - (2 * whole + 1) * inner) // 2
        taps = np.array([outer, *[inner] * (2 * whole + 1), outer])
        outputs = np.arange(length)[:, None]
        places = outputs, np.clip(outputs + np.arange(-whole - 1, whole + 2), 0, length - 1)
        coarse, fine = np.zeros((2, length, length), np.float32)
        np.add.at(coarse, places, taps // _FINE_STEPS)
        np.add.at(fine, places, taps % _FINE_STEPS / _FINE_STEPS)
        return cls(coarse, fine)


def _box_radius(sigma: float) -> np.float32:
    """The radius at which `BOXES` boxes have this spread. In float32, since the last bit decides some roundings."""
    variance = np.float32(sigma) * np.float32(sigma) / np.float32(BOXES)
    whole = int((float(np.float32(math.sqrt(12 * float(variance) + 1))) - 1) / 2)
    lacking = np.float32(3) * variance - np.float32(whole * (whole + 1))
    room = np.float32(6) * (np.float32((whole + 1) ** 2) - variance)
    return np.float32(whole) + np.float32(2 * whole + 1) * lacking / room
