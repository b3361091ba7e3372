"""The rows of `sufficio repair refit`: the new ones and the home ones, read, embedded and made distinct."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sufficio.audit.probes import Mask
from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices, read_dataset
from sufficio.offline.runs import sample_of
from sufficio.repair.data import LEAST_HELD_OUT, EmbeddedImages
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.options import RefitOptions
from sufficio.repair.splits import LEAST_TRAINING, read_splits

LEAST_LABELS = 20
# Of the home's training rows, and of its held-out ones. More would add time and change little.
MOST_HOME_ROWS = 5000

_Labelled = Sequence[tuple[Row, int]]


@dataclass(frozen=True)
class ListedRows:
    """The rows of both data sets, each labelled one with its class. No image has been read yet."""

    new: _Labelled
    unlabelled: list[Row]
    training: _Labelled
    held_out: _Labelled
    notes: list[str]


@dataclass(frozen=True, eq=False)
class RefitRows:
    """Distinct labelled images, the new ones first. Home rows that are `held_out` are judged, and never fitted."""

    rows: list[Row]
    images: EmbeddedImages
    is_new: Mask
    is_held_out: Mask
    unlabelled: list[Row]
    notes: list[str]

    @property
    def is_home_judged(self) -> Mask:
        """The old model may have been trained on the home's other rows, so they are judged only for want of better."""
        return self.is_held_out if self.is_held_out.any() else ~self.is_new


def list_rows(dataset: Path, home: Path, labels: Sequence[str], options: RefitOptions) -> ListedRows:
    (label, source), (home_label, home_source) = _columns_by_dataset((dataset, home), options)
    rows = read_dataset(dataset, label_column=label, source_column=source, keep_cells=True)
    try:
        classes = class_indices(rows, labels)
    except InvalidInputError as error:
        raise InvalidInputError(f"in {dataset}, {error}. A refit cannot add a class to the model") from error
    new = [(row, index) for row, index in zip(rows, classes, strict=True) if index is not None]
    if len(new) < LEAST_LABELS:
        raise InvalidInputError(
            f"{dataset} has {len(new)} labelled rows, and a refit needs at least {LEAST_LABELS} and does better with "
            "100; label more or, if the labels are in another column, name it with --label-column"
        )
    try:
        splits = read_splits(home, labels, home_label, None, options.splits, home_source)
    except InvalidInputError as error:
        raise InvalidInputError(f"--home: {error}") from error
    old = list(zip(splits.rows, splits.classes.tolist(), strict=True))
    parts = old[: len(splits.training)], old[len(splits.training) :]
    notes = []
    if splits.unlabelled:
        notes.append(f"{splits.unlabelled:,} home rows have no label, and were left out.")
    if splits.unused:
        notes.append(f"{splits.unused:,} home rows are in another split, and were left out; see --held-out-split.")
    if max(map(len, parts)) > MOST_HOME_ROWS:
        notes.append(f"The home's training rows and its held-out ones were each limited to {MOST_HOME_ROWS:,}.")
    training, held_out = (sample_of(part, MOST_HOME_ROWS) for part in parts)
    unlabelled = [row for row, index in zip(rows, classes, strict=True) if index is None]
    return ListedRows(new, unlabelled, training, held_out, notes)


def embed_rows(listed: ListedRows, encoder: BundleEncoder, workspace: Workspace) -> RefitRows:
    """An image counts as its first row, so a new label outranks the home's."""
    parts = listed.new, listed.training, listed.held_out
    pairs = [pair for part in parts for pair in part]
    encoded = workspace.encode([row.file for row, _ in pairs], encoder, "Embedding")
    rows, classes = [pairs[at][0] for at in encoded.places], np.array([pairs[at][1] for at in encoded.places], np.intp)
    every = EmbeddedImages([row.file for row in rows], encoded.hashes, classes, encoded.vectors)
    first, notes = every.first_rows(), list(listed.notes)
    distinct = np.unique(first)
    part_of = np.repeat(range(3), list(map(len, parts)))[encoded.places][distinct]
    if (part_of == 2).sum() < LEAST_HELD_OUT:
        part_of = np.minimum(part_of, 1)
    unread = ""
    if (skipped := workspace.skipped).count:
        unread = f" ({skipped.count:,} cannot be read, such as {skipped.first[0]})"
        notes.append(f"Some images were left out{unread}.")
    _check_counts(int((part_of == 0).sum()), int((part_of == 1).sum()), unread)
    if repeats := len(every) - len(distinct):
        notes.append(f"{repeats:,} rows repeat an image, which counts once.")
    if len(conflicts := np.unique(first[classes != classes[first]])):
        notes.append(
            f"{len(conflicts):,} images have two labels, such as {every.files[conflicts[0]].name}. The first counts, "
            "so delete the rows that are wrong."
        )
    kept = [rows[at] for at in distinct]
    return RefitRows(kept, every.take(distinct), part_of == 0, part_of == 2, listed.unlabelled, notes)


def _check_counts(new: int, home: int, unread: str) -> None:
    if new < LEAST_LABELS:
        raise InvalidInputError(
            f"the new rows have {new} distinct labelled images{unread}, and a refit needs at least {LEAST_LABELS}; "
            "label more"
        )
    if home < LEAST_TRAINING:
        raise InvalidInputError(
            f"--home has {home} distinct images to fit on that are not among the new rows{unread}, and a refit needs "
            f"at least {LEAST_TRAINING}; give it labelled images from before the change"
        )


def _columns_by_dataset(datasets: Sequence[Path], options: RefitOptions) -> list[list[str | None]]:
    """Each data set's label and source columns. A named one is used where it exists: an exported log has its own."""
    wanted = {"--label-column": options.label_column, "--source-column": options.source_column}
    if not any(wanted.values()):
        return [[None, None] for _ in datasets]
    headers = [read_dataset(dataset, keep_cells=True)[0].cells for dataset in datasets]
    for flag, name in wanted.items():
        if name and not any(fold(name) in header for header in headers):
            known = ", ".join(dict.fromkeys(column for header in headers for column in header)) or "no columns"
            raise InvalidInputError(f"{flag} is {name!r}, and neither data set has that column; they have {known}")
    return [[name if name and fold(name) in header else None for name in wanted.values()] for header in headers]
