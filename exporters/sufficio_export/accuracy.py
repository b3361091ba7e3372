"""A bundle's accuracy on labelled images, which exposes a wrong preprocessing setting or label order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sufficio.audit.multi_label import Truth, is_right
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import AuditRequest
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.inputs.truths import truths_of
from sufficio.offline.runs import SkippedImages
from sufficio.progress import track

_NEEDS_LABELS = (
    "--check needs labels: class folders, or a CSV with a 'label' column (or see --label-column). A multi-label "
    "model's may have a yes/no column for each label"
)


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


def check_may_have_labels(rows: Sequence[Row]) -> None:
    """Refuses, before the long work, rows with no label and no column that could be a multi-label model's."""
    if not any(row.label or len(row.cells) > 1 for row in rows):
        raise InvalidInputError(_NEEDS_LABELS)


def measure_accuracy(model: LoadedModel, rows: Sequence[Row], *, needs_labels: bool) -> Accuracy | None:
    """A multi-label answer counts as right only if all of its labels are."""
    skipped, right, truths, rule = SkippedImages(), 0, Counter[Truth](), model.classifier.rule
    known = truths_of(rows, model.manifest.classes)
    if all(truth is None for truth in known):
        if needs_labels:
            raise InvalidInputError(_NEEDS_LABELS)
        return None
    for row, truth in zip(track(rows, "Checking"), known, strict=True):
        try:
            if truth is not None:
                logits = model.prepare(AuditRequest(row.file)).logits()
                given = rule.classes_given(logits)
                right += is_right(truth, given[0], [index for index in given if index < len(logits)])
                truths[truth] += 1
        except InvalidInputError as error:
            skipped.add(row.file, error)
    if not truths:
        raise InvalidInputError(
            f"none of the images for --check has a label and can be read. {''.join(skipped.first[:1])}"
        )
    return Accuracy(right, truths.total(), max(truths.values()), skipped)
