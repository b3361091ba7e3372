"""What the audit needs from whatever runs the model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from sufficio.audit.probes import Floats, MapRequest, MaskableImage, Outcome, Probe
from sufficio.bundle.manifest import Preprocessing

Pass = tuple[MaskableImage, Probe]

# Lifts a class above any real logit, so that the graph maps it.
FORCING_OFFSET = 1e9


class Backend(Protocol):
    @property
    def max_batch(self) -> int:
        """The most passes worth running at once. `run` takes any number."""

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        """Masks each image and runs the model. An output that the model lacks comes back as None."""

    def warm_up(self) -> None:
        """Runs every shape that needs setting up, so that no request waits for it."""


def blank_pass(preprocessing: Preprocessing) -> Pass:
    blank = np.zeros((preprocessing.channels, *preprocessing.size), np.float32)
    return MaskableImage(blank, blank), Probe(map=MapRequest())


def masked_batch(passes: Sequence[Pass], rows: int) -> Floats:
    """Rows beyond the passes, which a fixed batch size may need, are zeros."""
    batch = np.empty((rows, *passes[0][0].image.shape), np.float32)
    batch[len(passes) :] = 0
    for row, (maskable, probe) in zip(batch, passes, strict=False):
        maskable.paint(probe.keep, row)
    return batch
