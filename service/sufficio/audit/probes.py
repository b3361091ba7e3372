"""What an audit asks of a model, and what it gets back.

An audit is a generator: it yields a round of probes and is sent their outcomes. So it runs the same
way against any backend, alone or merged with other audits.
"""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]

_CELLS_ON_SHORT_SIDE = 56
FEATHER_SHARE_OF_SHORT_SIDE = 0.03
# A kept pixel's opacity, by how much of its surroundings is kept, from 0 to 255. It comes in fifteenths, so that a
# blend is never half way between two levels, where runtimes might round differently.
OPACITIES = (np.clip(np.rint(30 * (np.arange(256) / 255 - 0.45)), 1, 15) / 15).astype(np.float32)


def search_grid(shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and columns of cells that the presets' masks are made of."""
    side = max(1, min(shape) // _CELLS_ON_SHORT_SIDE)
    return shape[0] // side, shape[1] // side


@lru_cache(maxsize=64)
def cell_of(pixels: int, cells: int) -> NDArray[np.intp]:
    """For each pixel along one side, the cell of a compact mask that covers it."""
    return np.arange(pixels) * cells // pixels


def expand(keep: Mask, shape: tuple[int, ...]) -> Mask:
    """A mask on a grid of cells, at the input's height and width."""
    if keep.shape == shape:
        return keep
    return keep.take(cell_of(shape[1], keep.shape[1]), axis=1).take(cell_of(shape[0], keep.shape[0]), axis=0)


def _span(is_used: Mask, border: int) -> slice:
    """From the first place that is used to the last, with a border. It has every place if none is used."""
    return slice(max(0, int(is_used.argmax()) - border), len(is_used) - int(is_used[::-1].argmax()) + border)


@dataclass(frozen=True, eq=False)
class MaskableImage:
    """A model's normalised input, and the baseline that replaces its hidden pixels: channels × height × width.

    With `level_steps`, which is one of 255 levels in each channel, a mask fades in from its edge. Blends are rounded to
    whole levels, so that an 8-bit picture can show exactly what the model was given.
    """

    image: Floats
    baseline: Floats
    level_steps: Floats | None = None

    def opacity(self, keep: Mask) -> Mask | Floats:
        """How much of the image shows at each cell or pixel, from 0 to 1. Outside the mask, none does."""
        if self.level_steps is None:
            return keep
        opacity, (box, within) = np.zeros(self.image.shape[1:], np.float32), self._feathered(keep)
        opacity[box] = within
        return opacity

    def paint(self, keep: Mask | None, out: Floats) -> None:
        """Writes the image into `out`, with the baseline wherever `keep` is false."""
        if keep is None:
            out[...] = self.image
        elif self.level_steps is None:
            out[...] = self.baseline
            np.copyto(out, self.image, where=expand(keep, self.image.shape[1:]))
        else:
            box, opacity = self._feathered(keep)
            blend = np.rint(opacity * self._levels_apart[:, *box])
            blend *= self.level_steps
            blend += self.baseline[:, *box]
            np.copyto(blend, self.image[:, *box], where=opacity == 1)
            out[...] = self.baseline
            out[:, *box] = blend

    def painted(self, keep: Mask) -> Floats:
        out = np.empty_like(self.image)
        self.paint(keep, out)
        return out

    def _feathered(self, keep: Mask) -> tuple[tuple[slice, slice], Floats]:
        """A box around the mask, and the opacities in it. Beyond one blur's reach, the picture's edge changes none."""
        _, height, width = self.image.shape
        sigma = FEATHER_SHARE_OF_SHORT_SIDE * min(height, width)
        row_cells, column_cells = cell_of(height, keep.shape[0]), cell_of(width, keep.shape[1])
        rows = _span(keep.any(axis=1).take(row_cells), math.ceil(sigma) + 2)
        columns = _span(keep.any(axis=0).take(column_cells), math.ceil(sigma) + 2)
        inside = keep.take(column_cells[columns], axis=1).take(row_cells[rows], axis=0) * np.uint8(255)
        blurred = Image.frombuffer("L", inside.shape[::-1], inside).filter(ImageFilter.GaussianBlur(sigma)).tobytes()
        return (rows, columns), OPACITIES.take(np.frombuffer(blurred, np.uint8).reshape(inside.shape)) * inside.astype(
            bool
        )

    @cached_property
    def _levels_apart(self) -> Floats:
        assert self.level_steps is not None
        return (self.image - self.baseline) / self.level_steps


@dataclass(frozen=True)
class MapRequest:
    """Asks for the Grad-CAM map of `target` (default: the predicted class).

    `contrast` times the map of its nearest rivals is taken away, which leaves what decides between them.
    """

    target: int | None = None
    contrast: float = 0.0


@dataclass(frozen=True)
class Probe:
    """One pass on the pixels in `keep` (default: all of them), which may be a coarser grid: see `expand`.

    With `proxy`, a cheaper copy of the model may answer, so the outcome proves nothing. `image` takes the place of the
    audit's own, for a baseline that depends on the prediction.
    """

    keep: Mask | None = None
    map: MapRequest | None = None
    embedding: bool = False
    proxy: bool = False
    image: MaskableImage | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Outcome:
    """A probe's outputs. The map is signed, and at the feature layer's resolution.

    `early_layers` are the mean activations of the first layers' channels, which come with the embedding.
    """

    logits: Floats
    map: Floats | None = None
    embedding: Floats | None = None
    early_layers: Floats | None = None


Result = TypeVar("Result")
Steps = Generator[Sequence[Probe], Sequence[Outcome], Result]


def drive(steps: Steps[Result], evaluate: Callable[[Sequence[Probe]], Sequence[Outcome]]) -> Result:
    """Runs the steps to their end, blocking on each round."""
    try:
        probes = next(steps)
        while True:
            probes = steps.send(evaluate(probes))
    except StopIteration as stop:
        result: Result = stop.value
        return result
