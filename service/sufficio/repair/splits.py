"""Sorts a data set's rows into those to train on, to choose by and to report on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices, read_dataset
from sufficio.inputs.table_values import value_of
from sufficio.repair.head import Indices

LEAST_TRAINING = 40
_FLAGS = ("--split", "--held-out-split", "--test-split")
_ROLES = ("training", "held-out", "test")
_USUAL = (("train", "training"), ("validation", "val", "valid", "dev"), ("test", "testing"))


@dataclass(frozen=True, eq=False)
class Splits:
    """A data set's labelled rows by split, with the class of each. `unused` counts rows of no known split."""

    training: list[Row]
    held_out: list[Row]
    test: list[Row]
    classes: Indices
    unlabelled: int
    unused: int

    @property
    def rows(self) -> list[Row]:
        return [*self.training, *self.held_out, *self.test]


def read_splits(
    dataset: Path,
    labels: Sequence[str],
    label_column: str | None,
    group_column: str | None,
    given: Sequence[str | None],
    source_column: str | None = None,
) -> Splits:
    """Reads a data set's three splits. `given` has the user's name for each, or None for its usual names."""
    rows = read_dataset(
        dataset, label_column=label_column, group_column=group_column, source_column=source_column, keep_cells=True
    )
    if _has_split_folders(dataset, rows, labels, given[0]):
        folders = dict.fromkeys(row.label for row in rows if row.label)
        named = [(_split_name(folder), row) for folder in folders for row in read_dataset(dataset / folder)]
    else:
        named = [(_split_name(row.cells.get("split", "")), row) for row in rows]
    part_of = _parts(dataset, list(dict.fromkeys(name for name, _ in named)), given)
    used = sorted(((part_of[name], row) for name, row in named if name in part_of), key=lambda pair: pair[0])
    indices = class_indices([row for _, row in used], labels)
    labelled = [pair for pair, index in zip(used, indices, strict=True) if index is not None]
    training, held_out, test = ([row for own, row in labelled if own == part] for part in range(3))
    if len(training) < LEAST_TRAINING:
        raise InvalidInputError(
            f"{dataset} has {len(training)} labelled rows to train on, and a repair needs at least {LEAST_TRAINING}; "
            "name the labels' column with --label-column or, for an exported log, fill in its label column"
        )
    classes = np.array([index for index in indices if index is not None], np.intp)
    return Splits(training, held_out, test, classes, len(used) - len(labelled), len(named) - len(used))


def _parts(dataset: Path, present: Sequence[str], given: Sequence[str | None]) -> dict[str, int]:
    """Maps the name of each split that is used to 0, 1 or 2: training, held-out or test."""
    wanted = [(_split_name(name),) if name else usual for name, usual in zip(given, _USUAL, strict=True)]
    if "" in present and not set(present) & set(wanted[0]) and not given[0]:
        wanted[0] = ("",)
    for part, names in enumerate(wanted):
        if (given[part] or not part) and not set(present) & set(names):
            others = ", ".join(filter(None, present)) or "no splits"
            raise InvalidInputError(
                f"{dataset} has no split {names[0]!r}; it has {others}. Choose one with {_FLAGS[part]}"
            )
    part_of = {_split_name(name): part for part, name in reversed(list(enumerate(given))) if name}
    for part, names in enumerate(wanted):
        for name in names:
            # A name that the user gave outranks a usual one, but nothing takes the training rows.
            if given[part] and (taken := 0 if name in wanted[0] else part_of[name]) != part:
                raise InvalidInputError(
                    f"{_FLAGS[part]} names the {_ROLES[taken]} rows; name another split, or leave it out"
                )
            part_of.setdefault(name, part)
    return part_of


def _split_name(text: str) -> str:
    return value_of(text).rstrip(".")


def _has_split_folders(dataset: Path, rows: Sequence[Row], labels: Sequence[str], given: str | None) -> bool:
    """Whether splits lie above the class folders. A folder named "train" may instead hold trains."""
    wanted = (_split_name(given),) if given else _USUAL[0]
    training = [row for row in rows if not row.cells and row.label and _split_name(row.label) in wanted]
    names = {fold(name) for label in labels for name in label.split(",")}
    return any(row.file.parent.parent != dataset for row in training) and not all(
        fold(row.label) in names for row in rows if row.label
    )
