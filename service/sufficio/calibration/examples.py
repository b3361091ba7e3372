"""The rows that a reference is made from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.observation import Observation

RECOMMENDED_IMAGES = 2000
DEFAULT_BAND_SHARE = 0.1


@dataclass(frozen=True)
class Example:
    """One image's audit, with its true class if that is known."""

    seen: Observation
    label: int | None = None

    @property
    def wrong(self) -> bool | None:
        return None if self.label is None else self.label != self.seen.predicted


def labelled_part(examples: Sequence[Example]) -> tuple[list[Observation], NDArray[np.bool_]]:
    labelled = [example for example in examples if example.label is not None]
    return [example.seen for example in labelled], np.array([example.wrong for example in labelled], bool)
