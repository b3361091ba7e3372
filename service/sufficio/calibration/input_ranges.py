"""Finds the range that normal traffic keeps to in an input space, for a source or for the pool."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from sufficio.audit.input_features import Vector
from sufficio.audit.input_normals import NEWEST_FRAME_WEIGHT, InputSpace, NormalRange, stored

# The effect size: a lasting shift this large is added to what chance can do.
_HARMLESS_DISTANCE = 0.3
_LEAST_LIMIT, _LEAST_REACH = 1.0, 4.0
_MOST_LOTS = 3.0
_BORROWED_ROWS, _MOST_ROWS_LENT = 100, 2000
_CHANCE_DIFFERENCE, _FEW_ROWS = 1.5, 60
_SIMULATED_FRAMES = 30_000
_VARIANCE_OF_A_RUNNING_MEAN = NEWEST_FRAME_WEIGHT / (2 - NEWEST_FRAME_WEIGHT)


@dataclass(frozen=True)
class SpacePoints:
    """The rows' points in a space, in the order that they came. `held_out` is as `fit_space` gives it."""

    space: InputSpace
    points: Vector
    held_out: Vector
    sources: NDArray[np.object_]

    def range_of(self, source: str | None) -> NormalRange:
        """A source's range or, with none, the pool's. A source with few rows borrows from the others."""
        chosen = np.ones(len(self.points), bool) if source is None else self.sources == source
        rng, count = np.random.default_rng(0), int(chosen.sum())
        own = self.held_out[chosen] - self.held_out[chosen].mean(axis=0)
        variance = float(np.square(own).sum()) / count + 1e-9
        # A difference from the pool that chance could make is none (James and Stein, 1961).
        difference = self.points[chosen].mean(axis=0) - self.points.mean(axis=0)
        own_share = max(1 - _CHANCE_DIFFERENCE * variance / count / (float(difference @ difference) + 1e-12), 0)
        centre = self.points.mean(axis=0) + own_share * difference

        others = own if source is None else self._within_sources
        others = others * max(1, np.sqrt(variance / (np.square(others).sum(axis=1).mean() + 1e-9)))
        is_own = rng.random(_SIMULATED_FRAMES) < count / (count + _BORROWED_ROWS)
        draws = np.where(
            is_own, rng.integers(count, size=len(is_own)), count + rng.integers(len(others), size=len(is_own))
        )
        offsets = np.vstack([own, others]).astype(np.float32)
        reach = max(1.2 * float(np.quantile(self._lengths(offsets)[draws], 0.9)), _LEAST_REACH)
        offsets *= np.minimum(1, reach / (self._lengths(offsets) + 1e-9))[:, None]
        frames = offsets[draws]
        by_chance = self._squared_running_means(frames - frames.mean(axis=0))
        # Squared distances have an exponential tail, so that of one frame in a million lies this far beyond these two.
        in_ten, in_a_thousand = np.quantile(by_chance, [0.9, 0.999])
        in_a_million = in_a_thousand + 1.5 * (in_a_thousand - in_ten)
        # Frames that come in lots stray further than frames drawn at random.
        lots = min(max(self._squared_running_means(offsets[:count]).mean() / (by_chance.mean() + 1e-9), 1), _MOST_LOTS)
        # The centre is itself an estimate, whose error never averages out. From few rows, so is the spread around it.
        own_error = own_share / count * (1 + _FEW_ROWS / count)
        centre_error = max(own_error, 1 / len(self.points)) / _VARIANCE_OF_A_RUNNING_MEAN
        limit = max(float(np.sqrt(lots * (1 + centre_error) * in_a_million)), _LEAST_LIMIT) + _HARMLESS_DISTANCE
        apart = max(float(np.quantile(self._lengths(np.diff(frames[:1000], axis=0)), 0.1)), 0.1)
        # A run of odd frames must be able to pass the limit, however few the rows.
        return NormalRange(stored(centre), limit, max(reach, 1.8 * limit), apart)

    @cached_property
    def _within_sources(self) -> Vector:
        offsets = self.held_out.copy()
        for chosen in (self.sources == name for name in set(self.sources)):
            offsets[chosen] -= offsets[chosen].mean(axis=0)
        return offsets[:: math.ceil(len(offsets) / _MOST_ROWS_LENT)]

    def _lengths(self, offsets: NDArray[np.floating]) -> Vector:
        return np.asarray(np.linalg.norm(offsets, np.inf if self.space.separate_axes else None, axis=1))

    def _squared_running_means(self, offsets: NDArray[np.floating]) -> Vector:
        return self._lengths(lfilter([NEWEST_FRAME_WEIGHT], [1, NEWEST_FRAME_WEIGHT - 1], offsets, axis=0)) ** 2
