"""A bundle's accuracy on labelled images, which exposes a wrong preprocessing setting or label order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sufficio.auditing.auditor import Auditor
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices


@dataclass(frozen=True)
class Graded:
    """`predicted` is None, and `error` says why, if the image could not be read."""

    row: Row
    truth: int
    predicted: int | None
    error: str | None = None


def labelled(rows: Iterable[Row]) -> list[Row]:
    if not (kept := [row for row in rows if row.label]):
        raise InvalidInputError(
            "--check needs labels: class folders, or a CSV with a 'label' column (or see --label-column)"
        )
    return kept


def grade(auditor: Auditor, rows: list[Row]) -> Iterator[Graded]:
    for row, truth in zip(rows, class_indices(rows, auditor.labels), strict=True):
        if truth is None:
            continue
        try:
            yield Graded(row, truth, auditor.predict(row.file).index)
        except InvalidInputError as error:
            yield Graded(row, truth, None, str(error))
