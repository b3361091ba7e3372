"""An attribution map for a model that gives only logits."""

from itertools import pairwise, product

import numpy as np

from sufficio.audit.probes import Floats, Mask, Steps
from sufficio.audit.verifier import MaskVerifier

# Hiding one cell alone rarely moves a robust model, so each window takes in this much of its neighbours.
_OVERLAP = 0.5


def occlusion_map(verifier: MaskVerifier, side: int) -> Steps[Floats]:
    """The fall in the predicted class's margin when a window around each cell of a grid is hidden."""
    if side < 2:
        return np.zeros((1, 1), np.float32)
    rows, columns = (_windows(size, side) for size in verifier.shape)
    masks: list[Mask] = []
    for window in product(rows, columns):
        masks.append(np.ones(verifier.shape, bool))
        masks[-1][window] = False
    trials = yield from verifier.try_masks(masks)
    falls = [verifier.whole_image.margin - trial.margin for trial in trials]
    # Rounding must not be stretched into a map.
    return np.array(falls, np.float32).round(4).reshape(side, side)


def _windows(size: int, side: int) -> list[slice]:
    reach = _OVERLAP * size / side if side > 2 else 0
    edges = np.linspace(0, size, side + 1)
    return [slice(max(0, round(low - reach)), round(high + reach)) for low, high in pairwise(edges)]
