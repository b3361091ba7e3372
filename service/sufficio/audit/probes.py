"""What an audit asks of a model, and what it gets back.

An audit is a generator: it yields a round of probes and is sent their outcomes. So it runs the same
way against any backend, alone or merged with other audits.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

_CELLS_ON_SHORT_SIDE = 56


def search_grid(shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and columns of cells that the presets' masks are made of."""
    side = max(1, min(shape) // _CELLS_ON_SHORT_SIDE)
    return shape[0] // side, shape[1] // side


def cell_of(pixels: int, cells: int) -> NDArray[np.intp]:
    """For each pixel along one side, the cell of a compact mask that covers it."""
    return np.arange(pixels) * cells // pixels


def expand(keep: Mask, shape: tuple[int, ...]) -> Mask:
    """A mask on a grid of cells, at the input's height and width."""
    if keep.shape == shape:
        return keep
    return keep.take(cell_of(shape[1], keep.shape[1]), axis=1).take(cell_of(shape[0], keep.shape[0]), axis=0)


@dataclass(frozen=True, eq=False)
class MaskableImage:
    """A model's normalised input, and the baseline that replaces its hidden pixels: channels × height × width."""

    image: Floats
    baseline: Floats

    def paint(self, keep: Mask | None, out: Floats) -> None:
        """Writes the image into `out`, with the baseline wherever `keep` is false."""
        if keep is None:
            out[...] = self.image
        else:
            out[...] = self.baseline
            np.copyto(out, self.image, where=expand(keep, self.image.shape[1:]))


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

    With `proxy`, a cheaper copy of the model may answer, so the outcome proves nothing.
    """

    keep: Mask | None = None
    map: MapRequest | None = None
    embedding: bool = False
    proxy: bool = False


@dataclass(frozen=True)
class Outcome:
    """A probe's outputs. The map is signed, and at the feature layer's resolution."""

    logits: Floats
    map: Floats | None = None
    embedding: Floats | None = None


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
