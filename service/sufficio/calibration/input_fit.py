"""Fits a space of input features to the reference, so that a distance in it is in units of normal variation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.input_features import Vector
from sufficio.audit.input_normals import InputSpace, stored
from sufficio.audit.ranks import ROWS_FOR_A_CLASS

_FOLDS = 5
_MOST_AXES, _ROWS_FOR_AN_AXIS, _LEAST_AXES = 64, 4, 8
# No direction counts as calmer than this share of one feature's variance.
_LEAST_VARIANCE = 0.02
_RIDGE_FOR_FAULTS = 0.2
# A tolerated shift, however long it lasts, comes to at most this distance.
_TOLERATED_DISTANCE = 0.8


@dataclass(frozen=True)
class FeatureRows:
    """The reference's features, with each row's predicted class and its source, or "" if that has no normal."""

    values: Vector
    classes: NDArray[np.intp]
    sources: NDArray[np.object_]

    def take(self, chosen: NDArray[np.bool_]) -> "FeatureRows":
        return FeatureRows(self.values[chosen], self.classes[chosen], self.sources[chosen])


@dataclass(frozen=True)
class SpaceDesign:
    """No feature counts as steadier than its `least_spread`, and the `tolerated` shifts are all but overlooked.

    With `faults`, the space has one axis for each of those shifts: the one that best tells it from normal traffic.
    """

    least_spread: Vector
    tolerated: Sequence[Vector]
    faults: Sequence[Vector] = ()


@dataclass(frozen=True)
class _Whitening:
    mean: Vector
    projection: Vector
    class_offsets: dict[int, Vector]

    def points(self, rows: FeatureRows) -> Vector:
        points: Vector = (rows.values - self.mean) @ self.projection.T
        for index, offset in self.class_offsets.items():
            points[rows.classes == index] -= offset
        return points


def fit_space(rows: FeatureRows, design: SpaceDesign) -> tuple[InputSpace, Vector]:
    """Also gives each row's point from a fit that has not seen it. Rows that a fit has seen look too calm."""
    axes = min(_MOST_AXES, max(len(rows.values) // _ROWS_FOR_AN_AXIS, _LEAST_AXES))
    whole, folds = _fit_whitening(rows, design, axes), np.random.default_rng(0).permutation(len(rows.values)) % _FOLDS
    points = whole.points(rows)
    held_out = np.empty_like(points)
    for fold in range(_FOLDS):
        others = _fit_whitening(rows.take(folds != fold), design, axes).points(rows)
        if not design.faults:
            # Each fit has its own principal axes, so they are turned to match those of the whole.
            left, _, right = np.linalg.svd(others.T @ points)
            others = others @ left @ right
        held_out[folds == fold] = others[folds == fold]
    scale = np.ones(len(whole.projection))
    if design.faults:
        # Separate axes share one limit, so each must vary alike on rows that its fit has not seen.
        scale = np.maximum(_without_sources_and_classes(replace(rows, values=held_out))[0].std(axis=0), 1)
    offsets = {index: stored(offset / scale) for index, offset in whole.class_offsets.items()}
    projection = tuple(map(stored, whole.projection / scale[:, None]))
    return InputSpace(stored(whole.mean), projection, offsets, bool(design.faults)), held_out / scale


def _fit_whitening(rows: FeatureRows, design: SpaceDesign, axes: int) -> _Whitening:
    mean = rows.values.mean(axis=0)
    residuals, class_offsets = _without_sources_and_classes(rows)
    spread = np.hypot(residuals.std(axis=0), design.least_spread)
    # A lot of one class has some that are predicted as another, so the classes' own differences count as normal.
    overlooked = [*(shift / _TOLERATED_DISTANCE for shift in design.tolerated), *class_offsets.values()]
    standard = np.vstack([residuals / np.sqrt(len(residuals)), *overlooked]) / spread
    covariance = standard.T @ standard + np.diag(np.square(design.least_spread / spread))
    if design.faults:
        ridge = _RIDGE_FOR_FAULTS * np.eye(len(mean))
        directions = np.linalg.solve(covariance + ridge, (np.array(design.faults) / spread).T)
    else:
        directions = np.linalg.eigh(covariance)[1][:, -axes if len(mean) > _MOST_AXES else 0 :]
    variances = (directions * (covariance @ directions + _LEAST_VARIANCE * directions)).sum(axis=0)
    projection = (directions / np.sqrt(variances + 1e-12)).T / spread
    return _Whitening(mean, projection, {index: projection @ offset for index, offset in class_offsets.items()})


def _without_sources_and_classes(rows: FeatureRows) -> tuple[Vector, dict[int, Vector]]:
    """What is left of the features once each source's and each class's mean is gone, and the classes' means."""
    residuals = rows.values - (mean := rows.values.mean(axis=0))
    indices, counts = np.unique(rows.classes, return_counts=True)
    class_offsets = {int(index): np.zeros_like(mean) for index in indices[counts >= ROWS_FOR_A_CLASS]}
    sources = [rows.sources == name for name in sorted(set(rows.sources))]
    # Twice, since a source may have its own mix of classes.
    for _ in range(2):
        for chosen in sources:
            residuals[chosen] -= residuals[chosen].mean(axis=0)
        for index, offset in class_offsets.items():
            offset += (step := residuals[rows.classes == index].mean(axis=0))
            residuals[rows.classes == index] -= step
    return residuals, class_offsets
