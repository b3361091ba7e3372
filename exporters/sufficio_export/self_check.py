"""Compares an export with its source."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import ExportError
from sufficio.inputs.tensors import to_tensor
from sufficio_export.graph.editor import Array

BATCH_SIZES = (1, 2, 5)
# Landscape, portrait and square, with odd and even margins to crop.
_SAMPLE_SIZES = ((333, 251), (240, 427), (299, 299), (640, 481), (97, 130))
# In levels of 255. Pillow and torchvision differ by under 0.2 on average; another filter or crop, by over 1.
_PIXEL_TOLERANCE = 0.5


def sample_pictures() -> list[Image.Image]:
    """Seeded pictures with structure at every scale, so that a shift or another filter shows."""
    rng = np.random.default_rng(0)
    pictures = []
    for size in _SAMPLE_SIZES:
        layers = [
            np.asarray(
                Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize(size, Image.Resampling.NEAREST)
            )
            for n in (3, 11, 90)
        ]
        pictures.append(Image.fromarray(np.average(layers, axis=0, weights=(3, 2, 2)).astype(np.uint8)))
    return pictures


def sample_batch(preprocessing: Preprocessing) -> Array:
    return np.stack([to_tensor(picture, preprocessing) for picture in sample_pictures()])


def difference(actual: Array, expected: Array) -> float:
    """The largest difference, relative to the outputs' size once that passes 1."""
    if actual.shape != expected.shape:
        return np.inf
    return float(np.abs(actual - expected).max() / max(1.0, float(np.abs(expected).max())))


def check_preprocessing(preprocessing: Preprocessing, transform: Callable[[Image.Image], Array]) -> None:
    level = preprocessing.scale / max(preprocessing.std)
    for picture in sample_pictures():
        ours, theirs = to_tensor(picture, preprocessing), transform(picture)
        if ours.shape != theirs.shape or not np.abs(ours - theirs).mean() < _PIXEL_TOLERANCE * level:
            raise ExportError(
                "the source's preprocessing has a step that Sufficio does not reproduce; state it yourself "
                "with --size, --resize, --interpolation, --scale, --mean and --std, and use --check"
            )
