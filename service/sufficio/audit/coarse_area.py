"""How much of the attribution map's peak the model needs, read from a search's first few trials."""

import math
from collections.abc import Sequence
from itertools import pairwise

from sufficio.audit.verifier import Trial

# The area at a clear margin follows a change in traffic better than the area at a bare pass.
_CLEAR_MARGIN, _MOST_OF_THE_WHOLE = 1.0, 0.9


def coarse_area(peaks: Sequence[Trial], whole_image: Trial) -> float:
    """Where the margin first becomes clear. A few trials give few distinct areas, so this reads between them."""
    wanted = min(_CLEAR_MARGIN, _MOST_OF_THE_WHOLE * whole_image.margin)
    trials = sorted([*peaks, whole_image], key=lambda trial: trial.area)
    for below, above in pairwise(trials):
        if below.margin >= wanted:
            return below.area
        if above.margin >= wanted:
            share = (wanted - below.margin) / (above.margin - below.margin)
            return below.area * math.pow(above.area / below.area, share)
    return whole_image.area
