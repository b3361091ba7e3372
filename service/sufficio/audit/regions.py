"""Attribution per region: IoR = Σ(G·M) / ΣM, for a heat map G and a region's mask M (arXiv 2412.07313)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.probes import Floats, Mask
from sufficio.audit.results import Region, RegionSource

MAX_REGIONS = 256

GRID_NAMES = (
    "top_left", "top_center", "top_right",
    "middle_left", "center", "middle_right",
    "bottom_left", "bottom_center", "bottom_right",
)  # fmt: skip

# In CelebAMask-HQ's order.
FACE_NAMES = (
    "background", "skin", "nose", "eyeglasses", "left_eye", "right_eye", "left_brow", "right_brow",
    "left_ear", "right_ear", "mouth", "upper_lip", "lower_lip", "hair", "hat", "earring", "necklace",
    "neck", "clothing",
)  # fmt: skip


@dataclass(frozen=True)
class RegionMap:
    """An index into `names` for each pixel of the input. `len(names)` marks a pixel in no region."""

    indices: NDArray[np.intp]
    names: tuple[str, ...]
    source: RegionSource


@lru_cache(maxsize=16)
def grid_regions(shape: tuple[int, int]) -> RegionMap:
    rows, columns = ((2 * np.arange(size) + 1) * 3 // (2 * size) for size in shape)
    return RegionMap(rows[:, None] * 3 + columns, GRID_NAMES, RegionSource.GRID)


def profile(regions: RegionMap, heat_map: Floats, mps: Mask | None) -> tuple[Region, ...]:
    indices, count = regions.indices.ravel(), len(regions.names)
    pixels = np.bincount(indices, minlength=count)
    heat = np.bincount(indices, heat_map.ravel(), minlength=count)
    shares = None
    if mps is not None and mps.any():
        shares = np.bincount(indices[mps.ravel()], minlength=count) / np.count_nonzero(mps)
    return tuple(
        Region(
            name=name,
            ior=float(heat[index] / pixels[index]),
            mps_share=None if shares is None else float(shares[index]),
            area=float(pixels[index] / indices.size),
        )
        for index, name in enumerate(regions.names)
        if pixels[index]
    )
