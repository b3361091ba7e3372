"""Compares an export with its source."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import ExportError
from sufficio.inputs.tensors import to_tensor
from sufficio_export.graph.editor import Array

BATCH_SIZES = (1, 2, 5)
# Landscape, portrait and square, with odd and even margins to crop.
_SAMPLE_SIZES = ((333, 251), (240, 427), (299, 299), (640, 481), (97, 130))
# The mean difference allowed, in levels of 255. It allows for Pillow and torchvision rounding differently.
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


@dataclass(frozen=True)
class SourceOutputs:
    """The source model's output for each sample, how it follows from logits, and what blurs the comparison."""

    outputs: Array
    activate: Callable[[Array], Array]
    half: bool
    rounded: bool
    # The further difference that a quantised source's own rounding explains.
    slack: float = 0.0


def compare_batches(run: Callable[[Array], Array], samples: Array, source_outputs: SourceOutputs) -> float:
    """Returns the largest difference from the source, if `run` gives the right logits at every batch size."""
    largest, previous = 0.0, None
    for size in BATCH_SIZES:
        # From the end, so that a sample's place and its batch-mates change.
        logits = run(samples[-size:])
        gap = difference(source_outputs.activate(logits), source_outputs.outputs[-size:])
        # On logits, since a confident softmax would hide what batch-mates do to a margin.
        drift = 0.0 if previous is None else difference(logits[-len(previous) :], previous)
        if not (
            gap <= (2e-2 if source_outputs.half or source_outputs.rounded else 1e-3) + source_outputs.slack
            and drift <= (2e-3 if source_outputs.half else 2e-5)
        ):
            raise ExportError(
                f"at batch size {size} the export differs from its source by {max(gap, drift):.3g}, so nothing "
                "was written. A model left in training mode does this: call eval() before saving it"
            )
        largest, previous = max(largest, gap), logits
    return largest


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
