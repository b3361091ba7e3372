"""How a study chooses key tokens."""

import zlib
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from sufficio.audit.probes import Floats
from sufficio.errors import InvalidInputError
from sufficio.studies.vlm.attribution import middle_layers

DEFAULT_THRESHOLD, DEFAULT_SWEEP = 0.5, (0.3, 0.5, 0.7)


class Target(StrEnum):
    PREDICTED = "predicted"
    TRUE = "true"


@dataclass(frozen=True)
class Method:
    """How key tokens are chosen: those that score above `threshold`, on a scale of 0 to 1, or the top `count`."""

    target: Target = Target.PREDICTED
    layers: tuple[int, ...] = ()
    threshold: float | None = DEFAULT_THRESHOLD
    count: int | None = None
    sweep: tuple[float, ...] = DEFAULT_SWEEP

    def on(self, layers: int) -> "Method":
        """This method for a model of so many layers, with its own layers checked or the default ones filled in."""
        if beyond := [layer for layer in self.layers if layer >= layers]:
            raise InvalidInputError(f"--layers has {beyond[0]}, and the model's are numbered 0 to {layers - 1}")
        return replace(self, layers=self.layers or middle_layers(layers))

    def key_tokens(self, scores: Floats) -> list[int]:
        """The indices of the key tokens. There are none in a flat map, whose order means nothing."""
        if self.threshold is not None:
            return tokens_above(scores, self.threshold)
        # Ties at zero fall at random, and not on the top left corner.
        shuffled = np.random.default_rng(zlib.crc32(scores.tobytes())).permutation(len(scores))
        ranked = shuffled[np.argsort(-scores[shuffled], kind="stable")]
        return sorted(ranked[: self.count].tolist()) if scores.any() else []


def tokens_above(scores: Floats, threshold: float) -> list[int]:
    return [int(token) for token in np.flatnonzero(scores > threshold)]
