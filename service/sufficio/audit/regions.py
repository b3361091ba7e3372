"""Attribution per region: IoR = Σ(G·M) / ΣM, for a heat map G and a region's mask M (arXiv 2412.07313)."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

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

    @cached_property
    def pixel_counts(self) -> list[int]:
        starts, regions = self._runs
        lengths = np.diff(starts, append=self.indices.size)
        return [int(count) for count in np.bincount(regions, lengths, len(self.names))]

    def totals(self, values: Floats) -> list[float]:
        """Each region's sum of a value that every pixel has."""
        starts, regions = self._runs
        totals: list[float] = np.bincount(regions, np.add.reduceat(values.ravel(), starts), len(self.names)).tolist()
        return totals

    @cached_property
    def _runs(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Where each run of pixels in one region starts, and its region. Runs add up far faster than single pixels."""
        indices = self.indices.ravel()
        starts = np.append(0, np.flatnonzero(indices[1:] != indices[:-1]) + 1)
        return starts, indices[starts]


@lru_cache(maxsize=16)
def grid_regions(shape: tuple[int, int]) -> RegionMap:
    rows, columns = ((2 * np.arange(size) + 1) * 3 // (2 * size) for size in shape)
    return RegionMap(rows[:, None] * 3 + columns, GRID_NAMES, RegionSource.GRID)


def profile(regions: RegionMap, heat_map: Floats, mps: Mask | None) -> tuple[Region, ...]:
    pixels, heat, shares = regions.pixel_counts, regions.totals(heat_map), None
    if mps is not None and len(kept := regions.indices[mps]):
        shares = (np.bincount(kept, minlength=len(regions.names)) / len(kept)).tolist()
    return tuple(
        Region(
            name=name,
            ior=heat[index] / pixels[index],
            mps_share=None if shares is None else shares[index],
            area=pixels[index] / regions.indices.size,
        )
        for index, name in enumerate(regions.names)
        if pixels[index]
    )
