"""What a model's traffic normally looks like, for the pool of all sources and for each source by itself."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.harm import HarmModel
from sufficio.audit.image_properties import PROPERTY_NAMES
from sufficio.audit.input_features import PROPERTIES, Vector
from sufficio.audit.ranks import Distribution

Numbers = tuple[float, ...]

# The weight of the newest frame in a source's running mean. Stored limits hold for this one.
NEWEST_FRAME_WEIGHT = 0.1


@dataclass(frozen=True)
class InputSpace:
    """Whitens features, so that distance is in units of normal variation whatever the predicted class.

    `projection` has a row for each axis. With `separate_axes`, a point's length is that along its longest.
    """

    mean: Numbers
    projection: tuple[Numbers, ...]
    class_offsets: Mapping[int, Numbers]
    separate_axes: bool = False

    def __post_init__(self) -> None:
        lengths = {len(self.projection), *map(len, self.class_offsets.values())}
        if {len(row) for row in self.projection} != {len(self.mean)} or len(lengths) > 1:
            raise ValueError("the vectors of an input space differ in length")

    def whiten(self, features: Vector, predicted: int) -> Vector:
        mean, projection, offsets = self._arrays
        point: Vector = projection.dot(features - mean)
        return point - offsets[predicted] if predicted in offsets else point

    def length(self, point: Vector) -> float:
        return max(map(abs, point.tolist())) if self.separate_axes else math.sqrt(point.dot(point))

    @cached_property
    def _arrays(self) -> tuple[Vector, Vector, dict[int, Vector]]:
        offsets = {index: np.array(offset) for index, offset in self.class_offsets.items()}
        return np.array(self.mean), np.array(self.projection), offsets


@dataclass(frozen=True)
class NormalRange:
    """Where some traffic lies in a space. Its running mean stays within `limit` of `centre` while all is well.

    No frame counts as further off than `reach`, and frames of unrelated scenes are over `apart` from each other.
    """

    centre: Numbers
    limit: float
    reach: float
    apart: float

    def __post_init__(self) -> None:
        if min(self.limit, self.reach, self.apart) <= 0:
            raise ValueError("a normal range's limit, reach and apart must be positive")


@dataclass(frozen=True)
class SourceNormal:
    """The normal of one source, or of the pool, from so many `rows`. `docs/bundles.md` describes each field."""

    rows: int
    ranges: Mapping[str, NormalRange]
    property_means: Numbers
    property_spreads: Numbers
    blank_share: float
    class_shares: Mapping[int, float]
    margin_rank: float
    risk: float
    accuracy: float
    area_ranks: Distribution | None

    def __post_init__(self) -> None:
        if self.rows < 1 or not len(self.property_means) == len(self.property_spreads) == len(PROPERTY_NAMES):
            raise ValueError("a source's normal needs rows, and a mean and a spread for each image property")


@dataclass(frozen=True)
class InputNormals:
    """The part of a reference that the signals of each source need. `accuracy` was measured on labels."""

    spaces: Mapping[str, InputSpace]
    pool: SourceNormal
    sources: Mapping[str, SourceNormal]
    harm: HarmModel
    accuracy: float | None

    def __post_init__(self) -> None:
        axes = {name: len(space.projection) for name, space in self.spaces.items()}
        if PROPERTIES not in axes or any(
            {name: len(each.centre) for name, each in normal.ranges.items()} != axes
            for normal in (self.pool, *self.sources.values())
        ):
            raise ValueError("a source's normal does not match the input spaces")

    def whiten(self, vectors: Mapping[str, Vector], predicted: int) -> dict[str, Vector]:
        """A request's point in each space. A bundle that has lost its early layers' file has only the properties'."""
        return {
            name: space.whiten(vectors[name], predicted)
            for name, space in self.spaces.items()
            if len(vectors.get(name, ())) == len(space.mean)
        }


def stored(values: NDArray[np.floating]) -> Numbers:
    """Five digits are plenty, and a third of the text."""
    return tuple(float(f"{value:.5g}") for value in values.tolist())
