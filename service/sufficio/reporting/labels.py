"""A multi-label model's traffic, label by label."""

from dataclasses import dataclass

from sufficio.audit.multi_label import LabelSet
from sufficio.reporting.traffic import Traffic


@dataclass(frozen=True)
class LabelFigures:
    """How often a label is on. Of the `labelled` audits, so many had it on wrongly, and so many missed it."""

    name: str
    on: int
    labelled: int
    wrongly_on: int
    missed: int


def label_figures(traffic: Traffic) -> list[LabelFigures]:
    """The labels that are on most often come first. A single-label model has none."""
    if not traffic.classes.multi_label:
        return []
    answers = [set(row.audit.labels_on or ()) for row in traffic.rows]
    judged = [(on, row.truth) for on, row in zip(answers, traffic.rows, strict=True) if isinstance(row.truth, LabelSet)]
    figures = [
        LabelFigures(
            name,
            on=sum(index in on for on in answers),
            labelled=len(judged),
            wrongly_on=sum(index in on and index not in truth.on for on, truth in judged),
            missed=sum(index not in on and index in truth.on for on, truth in judged),
        )
        for index, name in enumerate(traffic.classes.labels)
    ]
    return sorted(figures, key=lambda each: -each.on)
