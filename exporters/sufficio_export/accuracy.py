"""A bundle's accuracy on labelled images, which exposes a wrong preprocessing setting or label order."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sufficio.auditing.auditor import Auditor
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices
from sufficio.offline.runs import SkippedImages
from sufficio.progress import track


@dataclass(frozen=True)
class Accuracy:
    """How many labelled images a bundle gets right.

    `largest_class` counts the images of the commonest true class, which a model gets right by always naming it.
    """

    right: int
    images: int
    largest_class: int
    skipped: SkippedImages

    @property
    def share(self) -> float:
        return self.right / self.images


def labelled(rows: Iterable[Row]) -> list[Row]:
    if not (kept := [row for row in rows if row.label]):
        raise InvalidInputError(
            "--check needs labels: class folders, or a CSV with a 'label' column (or see --label-column)"
        )
    return kept


def measure_accuracy(folder: Path, rows: Sequence[Row]) -> Accuracy:
    auditor, skipped, right, truths = Auditor.load(folder), SkippedImages(), 0, Counter[int]()
    for row, truth in zip(track(rows, "Checking"), class_indices(rows, auditor.labels), strict=True):
        try:
            if truth is not None:
                right += auditor.predict(row.file).index == truth
                truths[truth] += 1
        except InvalidInputError as error:
            skipped.add(row.file, error)
    if not truths:
        raise InvalidInputError(
            f"none of the images for --check has a label and can be read. {''.join(skipped.first[:1])}"
        )
    return Accuracy(right, truths.total(), max(truths.values()), skipped)
