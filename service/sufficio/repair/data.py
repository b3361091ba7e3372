"""The rows that a repair trains on, chooses by and reports on. They carry no group labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sufficio.audit.probes import Floats
from sufficio.errors import InvalidInputError
from sufficio.offline.runs import SkippedImages
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.head import Indices
from sufficio.repair.splits import LEAST_TRAINING, Splits

LEAST_HELD_OUT = 20
_ONE_HELD_OUT_IN, _ROWS_OF_A_CLASS_THAT_COUNTS = 5, 10


@dataclass(frozen=True, eq=False)
class EmbeddedImages:
    files: list[Path]
    hashes: list[bytes]
    classes: Indices
    embeddings: Floats

    def __len__(self) -> int:
        return len(self.files)

    def __add__(self, other: "EmbeddedImages") -> "EmbeddedImages":
        arrays = (np.concatenate([self.classes, other.classes]), np.concatenate([self.embeddings, other.embeddings]))
        return EmbeddedImages(self.files + other.files, self.hashes + other.hashes, arrays[0], arrays[1])

    def take(self, rows: Indices) -> "EmbeddedImages":
        files, hashes = [self.files[row] for row in rows], [self.hashes[row] for row in rows]
        return EmbeddedImages(files, hashes, self.classes[rows], self.embeddings[rows])

    def first_rows(self) -> Indices:
        """For each row, the first one with the same file contents."""
        first: dict[bytes, int] = {}
        return np.array([first.setdefault(digest, row) for row, digest in enumerate(self.hashes)])


@dataclass(frozen=True, eq=False)
class RepairData:
    """A repair's training, held-out and test images. No image is in two of them.

    `is_carved` says that held-out rows came from the training split. Of the `repeats`, `overlaps` were in another split
    than the row that was kept. `conflicts` have two labels.
    """

    training: EmbeddedImages
    held_out: EmbeddedImages
    test: EmbeddedImages
    is_carved: bool
    repeats: int
    overlaps: int
    conflicts: list[Path]


def load(splits: Splits, encoder: BundleEncoder, workspace: Workspace) -> RepairData:
    rows, classes = splits.rows, splits.classes
    if len(set(classes[: len(splits.training)])) < 2:
        raise InvalidInputError("every training row has the same label; a repair needs rows of two or more classes")
    encoded = workspace.encode([row.file for row in rows], encoder, "Embedding")
    every = EmbeddedImages(
        [rows[place].file for place in encoded.places], encoded.hashes, classes[encoded.places], encoded.vectors
    )
    parts = np.repeat(range(3), [len(splits.training), len(splits.held_out), len(splits.test)])[encoded.places]
    first = every.first_rows()
    is_repeat, overlaps = first != np.arange(len(every)), int((parts != parts[first]).sum())
    conflicts = [every.files[row] for row in np.unique(first[every.classes != every.classes[first]])]
    parts[is_repeat] = -1
    if is_carved := bool((parts == 1).sum() < LEAST_HELD_OUT):
        parts[_carve(every, np.flatnonzero(parts == 0).tolist())] = 1
    training, held_out, test = (every.take(np.flatnonzero(parts == part)) for part in range(3))
    _check(training, held_out, classes[: len(splits.training)], workspace.skipped)
    return RepairData(training, held_out, test, is_carved, int(is_repeat.sum()), overlaps, conflicts)


def _check(training: EmbeddedImages, held_out: EmbeddedImages, listed: Indices, skipped: SkippedImages) -> None:
    """Refuses too few images or classes. `listed` has the training rows' classes, unreadable rows included."""
    unread = f" ({skipped.count:,} cannot be read, such as {skipped.first[0]})" if skipped.count else ""
    if len(training) < LEAST_TRAINING or len(held_out) < LEAST_HELD_OUT:
        raise InvalidInputError(
            f"there are {len(training)} distinct images to train on and {len(held_out)} to hold out{unread}. A repair "
            f"needs {LEAST_TRAINING} and {LEAST_HELD_OUT}, and does far better with thousands; add labelled images"
        )
    # A head that never gives the missing class would look perfect.
    wanted = np.flatnonzero(np.bincount(listed) >= _ROWS_OF_A_CLASS_THAT_COUNTS)
    if len(lost := np.setdiff1d(wanted, training.classes)):
        raise InvalidInputError(f"no training image of class {lost[0]} is left{unread}; mend those rows")
    for name, part in (("training", training), ("held-out", held_out)):
        if len(np.unique(part.classes)) < 2:
            raise InvalidInputError(f"the {name} images are all of one class{unread}; add some of another")


def _carve(examples: EmbeddedImages, rows: Sequence[int]) -> list[int]:
    """The rows to hold out: the same share of each class, chosen by the images' content and not their order."""
    return sorted(rows, key=lambda row: (examples.classes[row], examples.hashes[row]))[::_ONE_HELD_OUT_IN]
