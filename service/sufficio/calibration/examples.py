"""The rows that a reference is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.input_features import InputFeatures
from sufficio.audit.multi_label import LabelSet, Truth, is_right
from sufficio.audit.observation import Observation

RECOMMENDED_IMAGES = 2000
DEFAULT_BAND_SHARE = 0.1


@dataclass(frozen=True)
class Example:
    """One image's audit, with its truth if that is known.

    `rival` is the class that its MPS was set against, and `outline_decides` the result of the outline control. One
    from a data set has its `file`, an `image_key` for its contents, and its MPS as a packed `mask`. `oversampled`
    is the audit with an area that only its own source's normal may use.
    """

    seen: Observation
    label: Truth | None = None
    rival: int | None = None
    outline_decides: bool | None = None
    source: str = ""
    inputs: InputFeatures | None = None
    file: Path | None = None
    image_key: bytes = b""
    mask: bytes | None = field(default=None, repr=False)
    oversampled: Observation | None = None

    @property
    def wrong(self) -> bool | None:
        return None if self.label is None else not is_right(self.label, self.seen.predicted, self.seen.labels_on)

    @property
    def class_is_wrong(self) -> bool | None:
        """As `wrong`, but for a multi-label model it judges only the predicted label, which the MPS explains."""
        if not isinstance(self.label, LabelSet) or not self.seen.labels_on:
            return self.wrong
        return None if self.seen.predicted in self.label.unknown else self.seen.predicted not in self.label.on


def labelled_part(examples: Sequence[Example]) -> tuple[list[Observation], NDArray[np.bool_]]:
    labelled = [example for example in examples if example.label is not None]
    return [example.seen for example in labelled], np.array([example.wrong for example in labelled], bool)
