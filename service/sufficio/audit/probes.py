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


@dataclass(frozen=True)
class Canvas:
    """A normalised image and the baseline that shows where it is masked: channels × height × width."""

    image: Floats
    baseline: Floats

    def paint(self, keep: Mask | None, out: Floats) -> None:
        """Writes the image into `out`, with the baseline wherever `keep` is false."""
        if keep is None:
            out[...] = self.image
        else:
            out[...] = self.baseline
            np.copyto(out, self.image, where=keep)


@dataclass(frozen=True)
class MapRequest:
    """Asks for the Grad-CAM map of `target` (default: the predicted class).

    `contrast` times the map of its nearest rivals is taken away, which leaves what decides between them.
    """

    target: int | None = None
    contrast: float = 0.0


@dataclass(frozen=True)
class Probe:
    """One pass of the model, on the pixels in `keep` (default: all of them)."""

    keep: Mask | None = None
    map: MapRequest | None = None
    embedding: bool = False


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
