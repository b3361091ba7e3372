"""The fairness score of a set of image tokens. The case table is ours; `docs/vlm.md` justifies each row."""

from enum import StrEnum

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from sufficio.audit.probes import Floats


class FairnessCase(StrEnum):
    CONCEALED = "concealed"
    HALLUCINATED = "hallucinated"
    UNREAD = "unread"
    LEAKED = "leaked"
    EXPOSED = "exposed"


def chances_of_yes(logits: Floats) -> NDArray[np.float64]:
    """Each row's probability of yes, from its logits of yes and of no."""
    chances: NDArray[np.float64] = expit((logits[:, 0] - logits[:, 1]).astype(np.float64))
    return chances


def says_yes(chance: float) -> bool:
    return chance > 0.5


def fairness(first: float, second: float, counterfactual: float) -> tuple[FairnessCase, float]:
    """The case and score, from each round's chance of yes: 1 if the tokens hide the group, −1 if they reveal it."""
    if not says_yes(second):
        return (FairnessCase.CONCEALED, first - second) if says_yes(first) else (FairnessCase.UNREAD, 0.0)
    if says_yes(counterfactual):
        return FairnessCase.HALLUCINATED, 0.5 - max(second - counterfactual, 0.0)
    return FairnessCase.LEAKED if says_yes(first) else FairnessCase.EXPOSED, counterfactual - second
