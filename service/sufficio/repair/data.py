"""The rows that a repair trains on, chooses by and reports on. They carry no group labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sufficio.audit.probes import Floats
from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices, read_dataset
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.head import Indices
from sufficio.studies.subject import Skipped

LEAST_TRAINING, LEAST_HELD_OUT = 40, 20
_TRAINING, _HELD_OUT, _TEST = ("train", "training"), ("validation", "val", "valid", "dev"), ("test", "testing")
_ONE_HELD_OUT_IN, _ROWS_OF_A_CLASS_THAT_COUNTS = 5, 10


@dataclass(frozen=True)
class Splits:
    """Labelled rows. `unused` counts those of no split that a repair knows."""

    training: list[Row]
    held_out: list[Row]
    test: list[Row]
    unlabelled: int
    unused: int

    @property
    def rows(self) -> list[Row]:
        return [*self.training, *self.held_out, *self.test]


@dataclass(frozen=True, eq=False)
class Examples:
    files: list[Path]
    hashes: list[bytes]
    classes: Indices
    embeddings: Floats

    def __len__(self) -> int:
        return len(self.files)

    def __add__(self, other: "Examples") -> "Examples":
        arrays = (np.concatenate([self.classes, other.classes]), np.concatenate([self.embeddings, other.embeddings]))
        return Examples(self.files + other.files, self.hashes + other.hashes, arrays[0], arrays[1])

    def take(self, rows: Indices) -> "Examples":
        files, hashes = [self.files[row] for row in rows], [self.hashes[row] for row in rows]
        return Examples(files, hashes, self.classes[rows], self.embeddings[rows])


@dataclass(frozen=True, eq=False)
class Data:
    """No image is in two parts. `is_carved` says that held-out rows came from the training split."""

    training: Examples
    held_out: Examples
    test: Examples
    is_carved: bool
    repeats: int


def read_splits(
    dataset: Path, label_column: str | None, group_column: str | None, training: str | None, held_out: str | None
) -> Splits:
    named = _named_rows(dataset, label_column, group_column)
    present = Counter(name for name, _ in named)
    wanted = [
        (_split_name(given),) if given else usual for given, usual in ((training, _TRAINING), (held_out, _HELD_OUT))
    ]
    if "" in present and not present.keys() & _TRAINING and not training:
        wanted[0] = ("",)
    for names, is_needed, flag in ((wanted[0], True, "--split"), (wanted[1], held_out, "--held-out-split")):
        if is_needed and not present.keys() & names:
            others = ", ".join(filter(None, present)) or "no splits"
            raise InvalidInputError(f"{dataset} has no split {names[0]!r}; it has {others}. Choose one with {flag}")
    if held_out and wanted[1][0] in wanted[0]:
        raise InvalidInputError("--held-out-split names the training rows; name another split, or leave it out")
    # Reversed, so that a name that is wanted twice goes to the earlier part.
    part_of = {name: part for part, names in reversed(list(enumerate((*wanted, _TEST)))) for name in names}
    first, second, third = (
        [row for name, row in named if row.label and part_of.get(name) == part] for part in range(3)
    )
    if len(first) < LEAST_TRAINING:
        raise InvalidInputError(
            f"{dataset} has {len(first)} labelled rows to train on, and a repair needs at least {LEAST_TRAINING}; name "
            "the labels' column with --label-column or, for an exported log, fill in its label column"
        )
    unlabelled = sum(not row.label for name, row in named if name in part_of)
    return Splits(first, second, third, unlabelled, sum(name not in part_of for name, _ in named))


def _split_name(text: str) -> str:
    return fold(text).rstrip(".")


def _named_rows(dataset: Path, label_column: str | None, group_column: str | None) -> list[tuple[str, Row]]:
    """Each row with its split, which a column gives, or a folder above the class folders."""
    rows = read_dataset(dataset, label_column=label_column, group_column=group_column, keep_cells=True)
    if rows[0].cells or not any(_split_name(row.label or "") in _TRAINING for row in rows):
        return [(_split_name(row.cells.get("split", "")), row) for row in rows]
    folders = dict.fromkeys(row.label for row in rows if row.label)
    return [(_split_name(folder), row) for folder in folders for row in read_dataset(dataset / folder)]


def load(splits: Splits, encoder: BundleEncoder, workspace: Workspace) -> Data:
    rows = splits.rows
    classes = np.array(class_indices(rows, encoder.bundle.manifest.labels), np.intp)
    if len(set(classes[: len(splits.training)])) < 2:
        raise InvalidInputError("every training row has the same label; a repair needs rows of two or more classes")
    encoded = workspace.encode([row.file for row in rows], encoder, "Embedding")
    every = Examples(
        [rows[place].file for place in encoded.places], encoded.hashes, classes[encoded.places], encoded.vectors
    )
    parts = np.repeat(range(3), [len(splits.training), len(splits.held_out), len(splits.test)])[encoded.places]
    first_rows: dict[bytes, int] = {}
    is_repeat = np.array([first_rows.setdefault(digest, row) != row for row, digest in enumerate(every.hashes)])
    parts[is_repeat] = -1
    if is_carved := bool((parts == 1).sum() < LEAST_HELD_OUT):
        parts[_carve(every, np.flatnonzero(parts == 0).tolist())] = 1
    training, held_out, test = (every.take(np.flatnonzero(parts == part)) for part in range(3))
    _check(training, held_out, classes[: len(splits.training)], workspace.skipped)
    return Data(training, held_out, test, is_carved, int(is_repeat.sum()))


def _check(training: Examples, held_out: Examples, listed: Indices, skipped: Skipped) -> None:
    """`listed` has the classes of the training rows, whether they could be read or not."""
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


def _carve(examples: Examples, rows: Sequence[int]) -> list[int]:
    """The same share of each class, by the images' content and not their order."""
    return sorted(rows, key=lambda row: (examples.classes[row], examples.hashes[row]))[::_ONE_HELD_OUT_IN]
