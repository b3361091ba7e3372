"""The Gaussian process of version 2's fitted search: what each cell of a grid adds to a class's margin.

A cell's worth is its prior's, scaled by an unknown factor, plus smooth noise. A pass measures the sum over its mask.
"""

import math
from functools import lru_cache

import numpy as np

from sufficio.audit.probes import Floats, Mask

# How far off the prior may be: in one place and in its scale, as shares of it, and in the margin with nothing kept.
_PLACE_ERROR, _SCALE_ERROR, _OFFSET_ERROR = 0.7, 0.3, 0.15
# The worth that may lie anywhere, whatever the prior says.
_WORTH_ANYWHERE = 0.3
# Places are alike over this share of the mask's side, and at least over this share of the image's.
_LIKENESS, _LEAST_LIKENESS = 0.3, 0.02
# A sum fits only near one mask, so a pass is the noisier a measurement, the more its mask differs from that one.
_NOISE, _NOISE_FOR_DIFFERENCE = 0.01, 0.06
# Only the latest count, which bounds the work of a long search.
_MOST_MEASUREMENTS = 48
_BLUR = 0.057


class WorthModel:
    """Fits cells' worth to measurements. It takes arrays in the shape of the grid, and gives flat ones."""

    def __init__(self, prior: Floats, rng: np.random.Generator) -> None:
        self.masks: list[Floats] = []
        self._gains: list[float] = []
        self._rng, self._reach = rng, 0.0
        # For some measurements, how each cell's worth varies with them.
        self._covariances: dict[int, Floats] = {}
        self.set_prior(prior)

    def set_prior(self, prior: Floats) -> None:
        self.prior, self._grid = prior.ravel(), prior.shape
        self._spread: Floats = np.asarray(_PLACE_ERROR * (np.maximum(prior, 0) + _WORTH_ANYWHERE / prior.size))
        self._covariances.clear()

    def measure(self, keep: Mask, gain: float) -> None:
        self.masks.append(keep.ravel().astype(np.float32))
        self._gains.append(gain)

    def fit(self, near: int) -> tuple[Floats, Floats]:
        """Each cell's expected worth around the mask of that number, and a random draw of how far off that may be."""
        used = sorted({near, *range(len(self.masks))[-_MOST_MEASUREMENTS:]})
        masks, place = np.array([self.masks[index] for index in used]), used.index(near)
        overlaps, sizes = _dots(masks, masks[place]), masks.sum(axis=1)
        self._set_reach(float(sizes[place]))
        covariances = np.array([self._covariance(index) for index in used])
        noise = _NOISE**2 + np.square(_NOISE_FOR_DIFFERENCE * ((sizes - 2 * overlaps) / sizes[place] + 1))
        among_measurements = np.diag(noise).astype(np.float64) + _dots(masks[:, None], covariances) + _OFFSET_ERROR**2

        down, across = (_smoothing(cells, self._reach) for cells in self._grid)
        draw: Floats = np.ravel(self._spread * (down @ self._rng.standard_normal(self._grid, np.float32) @ across.T))
        unexplained = [np.array([self._gains[index] for index in used]) - _dots(masks, self.prior), _dots(masks, draw)]
        weights = np.linalg.solve(among_measurements, np.transpose(unexplained))
        correction, explained_draw = np.einsum("ij,ik->jk", weights.astype(np.float32), covariances)
        return self.prior + correction, draw - explained_draw

    def _set_reach(self, kept_cells: float) -> None:
        """It changes only in large steps, since each has every covariance worked out again."""
        reach = max(_LEAST_LIKENESS * min(self._grid), _LIKENESS * math.sqrt(kept_cells))
        if not 0.7 * reach < self._reach < 1.4 * reach:
            self._reach = math.ceil(2 * reach) / 2
            self._covariances.clear()

    def _covariance(self, index: int) -> Floats:
        if index not in self._covariances:
            mask, (down, across) = self.masks[index], (_likeness(cells, self._reach) for cells in self._grid)
            by_place = self._spread * (down @ (self._spread * mask.reshape(self._grid)) @ across)
            by_scale = _SCALE_ERROR**2 * (mask @ self.prior) * self.prior
            self._covariances[index] = np.asarray(by_place.ravel() + by_scale)
        return self._covariances[index]


def _dots(left: Floats, right: Floats) -> Floats:
    """Dot products over the last axis, one at a time: a large product wakes BLAS's threads, which then spin."""
    return (left[..., None, :] @ right[..., None])[..., 0, 0]


def blurred(keep: Mask) -> Floats:
    down, across = (_averaging(cells, _BLUR * min(keep.shape)) for cells in keep.shape)
    return down @ keep.astype(np.float32) @ across.T


@lru_cache(maxsize=256)
def _smoothing(cells: int, reach: float) -> Floats:
    """Along one side, turns white noise into noise of the same spread that is alike over `reach` cells."""
    weights = _bells(cells, reach)
    return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True))


@lru_cache(maxsize=256)
def _likeness(cells: int, reach: float) -> Floats:
    """The correlations of that noise."""
    return _smoothing(cells, reach) @ _smoothing(cells, reach).T


@lru_cache(maxsize=16)
def _averaging(cells: int, reach: float) -> Floats:
    weights = _bells(cells, reach)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _bells(cells: int, reach: float) -> Floats:
    places = np.arange(cells)
    weights = np.exp(-np.square((places[:, None] - places) / reach))
    # The tails would give denormal numbers, which are slow to multiply.
    return np.where(weights < 1e-4, 0, weights).astype(np.float32)
