"""How near two models' masks lie: Dice and Hausdorff, against chance and against a change of seed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from sufficio.audit.probes import Floats
from sufficio.calibration.evaluation import Estimate
from sufficio.studies.compare.areas import mean_of, signed_rank
from sufficio.studies.compare.measure import CELLS, MpsRecord

# The test compares every mask with every other, so it takes a sample.
MOST_IMAGES_TO_PERMUTE = 200
_PERMUTATIONS = 9999


class PlacedMask:
    """A mask on the original image. Distances are shares of that image's diagonal."""

    def __init__(self, record: MpsRecord) -> None:
        self._mask, box = record.placed(), record.geometry
        self._cell = (
            np.array([box.image_height, box.image_width]) / math.hypot(box.image_height, box.image_width) / CELLS
        )
        self.cells = np.flatnonzero(self._mask)

    @cached_property
    def distances(self) -> Floats:
        return np.asarray(distance_transform_edt(~self._mask, self._cell), np.float32).ravel()

    def against(self, other: "PlacedMask") -> tuple[float, float]:
        """The Dice coefficient and the Hausdorff distance between this mask and another."""
        away = other.distances[self.cells]
        dice = 2 * np.count_nonzero(away == 0) / (len(self.cells) + len(other.cells))
        return dice, float(max(away.max(), self.distances[other.cells].max()))


@dataclass(frozen=True)
class MaskCloseness:
    """The mean Dice or Hausdorff between two models' masks, with a permutation test.

    `chance` is the mean between masks of different images, and `p` that of being as close by chance.
    """

    mean: Estimate
    chance: float | None
    p: float | None


@dataclass(frozen=True)
class SeedControl:
    """Dice and Hausdorff between two models, beside each with itself under another seed, on the sensitivity sample."""

    images: int
    dice_between: float
    dice_within: float
    dice_p: float
    hausdorff_between: float
    hausdorff_within: float
    hausdorff_p: float


@dataclass(frozen=True)
class PositionPair:
    first: str
    second: str
    images: int
    dice: MaskCloseness
    hausdorff: MaskCloseness
    against_seeds: SeedControl | None


def placeable(groups: Iterable[Sequence[MpsRecord]]) -> Iterable[list[PlacedMask]]:
    """Places each group's masks. A group is left out if one is empty or the whole image, and so has no position."""
    for group in groups:
        placed = [PlacedMask(each) for each in group]
        if all(len(mask.cells) and each.area < 1 for mask, each in zip(placed, group, strict=True)):
            yield placed


def closeness(pairs: Iterable[Sequence[PlacedMask]]) -> tuple[int, MaskCloseness, MaskCloseness] | None:
    """The number of pairs, their Dice and their Hausdorff. The first ones are permuted, so give a random order."""
    figures = []
    sample: list[tuple[PlacedMask, PlacedMask]] = []
    for first, second in pairs:
        figures.append(first.against(second))
        if len(sample) < MOST_IMAGES_TO_PERMUTE:
            sample.append((first, second))
    if not figures:
        return None
    crossed = np.array([[first.against(second) for _, second in sample] for first, _ in sample])
    dice, hausdorff = np.array(figures).T
    return len(figures), _tested(dice, crossed[..., 0], closer=1), _tested(hausdorff, crossed[..., 1], closer=-1)


def _tested(values: NDArray[np.float64], crossed: NDArray[np.float64], closer: int) -> MaskCloseness:
    count, rng = len(crossed), np.random.default_rng(0)
    if count < 2:
        return MaskCloseness(mean_of(values), None, None)
    shuffled = np.array([crossed[np.arange(count), rng.permutation(count)].sum() for _ in range(_PERMUTATIONS)])
    as_close = np.count_nonzero(closer * (shuffled - crossed.trace()) >= -1e-9)
    chance = (crossed.sum() - crossed.trace()) / (count * (count - 1))
    return MaskCloseness(mean_of(values), float(chance), float(as_close + 1) / (_PERMUTATIONS + 1))


def against_seeds(fours: Iterable[Sequence[PlacedMask]]) -> SeedControl | None:
    """Compares a change of model with a change of seed.

    Each four is the first model's mask, the second's, and then the same two under another seed.
    """
    rows = [
        # Across seeds on both sides, so that a model beside its own copy shows no gap.
        (
            np.mean([a.against(b_again), b.against(a_again)], axis=0),
            np.mean([a.against(a_again), b.against(b_again)], axis=0),
        )
        for a, b, a_again, b_again in fours
    ]
    if not rows:
        return None
    between, within = np.array(rows).transpose(1, 2, 0)
    dice, hausdorff = (
        (float(apart.mean()), float(alone.mean()), signed_rank(apart - alone)[0])
        for apart, alone in zip(between, within, strict=True)
    )
    return SeedControl(len(rows), *dice, *hausdorff)
