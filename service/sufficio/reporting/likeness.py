"""Groups crops that show the same thing, wherever in each crop it lies.

Each crop's centre is slid over every other crop, and the best normalised correlation is kept. That finds a logo, a
stamp or a piece of text that recurs at one size, whatever is around it. It does not find like objects.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy.cluster import hierarchy

_SIDE, _PATCH = 48, 18
_ALIKE = 0.62
# A patch with less contrast than this, in levels of 255, is mostly noise, and matches nothing.
_FLAT = 4


def group_by_likeness(crops: Sequence[Image.Image]) -> list[list[int]]:
    """Indices by group, the largest group first and each group's most typical crop first."""
    if len(crops) < 2:
        return [[index] for index in range(len(crops))]
    pictures = [_edges(crop) for crop in crops]
    inset = (_SIDE - _PATCH) // 2
    centres = np.array([picture[inset:-inset, inset:-inset].ravel() for picture in pictures])
    centres /= _lengths(centres)
    best = np.array([_best_matches(picture, centres) for picture in pictures])
    likeness = (best + best.T) / 2
    distances = np.maximum(1 - likeness[np.triu_indices(len(crops), 1)], 0)
    labels = hierarchy.fcluster(hierarchy.linkage(distances, "average"), 1 - _ALIKE, "distance")
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    ordered = [group[np.argsort(-likeness[np.ix_(group, group)].mean(axis=1))].tolist() for group in groups]
    return sorted(ordered, key=len, reverse=True)


def _edges(crop: Image.Image) -> NDArray[np.float32]:
    """A crop without its slow changes, or any two crops that are light above and dark below would match."""
    small = crop.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small, np.float32) - np.asarray(small.filter(ImageFilter.GaussianBlur(2)), np.float32)


def _best_matches(picture: NDArray[np.float32], centres: NDArray[np.float32]) -> NDArray[np.float32]:
    windows = sliding_window_view(picture, (_PATCH, _PATCH, 3)).reshape(-1, _PATCH * _PATCH * 3)
    return np.asarray((windows @ centres.T / _lengths(windows)).max(axis=0))


def _lengths(patches: NDArray[np.float32]) -> NDArray[np.float32]:
    squares = np.maximum(np.einsum("ij,ij->i", patches, patches), _FLAT**2 * patches.shape[1])
    return np.asarray(np.sqrt(squares)[:, None])
