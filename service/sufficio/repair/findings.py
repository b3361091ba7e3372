"""All that a repair's report says, and its page and JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from sufficio.audit.probes import Mask
from sufficio.bundle.reading import Bundle
from sufficio.inputs.table_values import is_blank
from sufficio.offline.runs import SkippedImages
from sufficio.pages import render
from sufficio.repair.data import EmbeddedImages, RepairData
from sufficio.repair.encoding import BundleEncoder
from sufficio.repair.evidence import LEAST_GROUP, AccuracyTable
from sufficio.repair.head import Indices
from sufficio.repair.head_selection import RULE_TEXT, CandidateHead, HeadMetrics, ScoreGain
from sufficio.repair.options import LEAST_GAIN
from sufficio.repair.splits import Splits

FORMAT_VERSION = 1
_SHOWN, _SIDE, _FEW_HELD_OUT = 16, 96, 200


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    caption: str
    is_wrong: bool


@dataclass(frozen=True)
class Gallery:
    title: str
    note: str
    pictures: list[Picture]
    is_chosen: bool = False


def pictures(
    encoder: BundleEncoder, examples: EmbeddedImages, rows: Indices, is_right: Mask | None = None
) -> list[Picture]:
    """A seeded few of the rows, for a gallery. The classes take turns; given `is_right`, up to half are errors."""
    rows, labels = np.random.default_rng(0).permutation(rows), encoder.bundle.manifest.labels
    turns: dict[tuple[int, bool], int] = {}
    places = []
    for row in rows:
        kind = (examples.classes[row], is_right is None or bool(is_right[row]))
        turns[kind] = turns.get(kind, 0) + 1
        places.append(turns[kind])
    shown = []
    for row in sorted(rows[np.argsort(places, kind="stable")[:_SHOWN]], key=lambda row: examples.classes[row]):
        image = encoder.view(examples.files[row])
        image.thumbnail((2 * _SIDE, 2 * _SIDE))
        shown.append(Picture(image, labels[examples.classes[row]], is_right is not None and not is_right[row]))
    return shown


@dataclass(frozen=True, eq=False)
class RepairAttempt:
    """The heads that a repair method tried, the one it chose, and the method's own part of the report.

    The chosen head is for `encoder`'s bundle. `contenders` are the candidates that could have been chosen, which is
    fewer where a person chose.
    """

    method: str
    candidates: Sequence[CandidateHead]
    contenders: Sequence[CandidateHead]
    chosen: CandidateHead
    encoder: BundleEncoder
    figures: dict[str, Any]
    galleries: list[Gallery]


@dataclass
class RepairFindings:
    old: Bundle
    data: RepairData
    attempt: RepairAttempt
    before: HeadMetrics
    gain: ScoreGain
    accuracies: AccuracyTable
    group_column: str | None
    skipped: SkippedImages
    notes: list[str] = field(default_factory=list)
    new: Bundle | None = None
    calibration: dict[str, Any] | None = None

    @property
    def repeats(self) -> int:
        return self.data.repeats

    def figures(self) -> dict[str, Any]:
        data, attempt, cells = self.data, self.attempt, self.accuracies.large_groups
        by_moment = {moment: [getattr(cell, moment).value for cell in cells] for moment in ("before", "after")}
        return {
            "format_version": FORMAT_VERSION,
            "method": attempt.method,
            "model": {"name": self.old.name, "version": self.old.version},
            "new_model": self.new and {"name": self.new.name, "version": self.new.version},
            "helps": self.gain.helps,
            "rule": {
                "text": RULE_TEXT,
                "least_gain": LEAST_GAIN,
                "gain": self.gain.mean,
                "cost": self.gain.cost,
                "before": asdict(self.before),
                "after": asdict(attempt.chosen.metrics),
            },
            "candidates": [
                {"rows": each.rows, "start": each.start, "penalty": each.penalty, "chosen": each is attempt.chosen}
                | asdict(each.metrics)
                for each in attempt.candidates
            ],
            "images": {"training": len(data.training), "held_out": len(data.held_out), "test": len(data.test)},
            "reported_on": "test" if len(data.test) else "held_out",
            "group_column": self.group_column,
            "worst_group": {moment: min(values, default=None) for moment, values in by_moment.items()},
            "mean_over_groups": {
                moment: float(np.mean(values)) if values else None for moment, values in by_moment.items()
            },
            **asdict(self.accuracies),
            attempt.method: attempt.figures,
            "calibration": self.calibration,
            "notes": self.notes,
            "repeats": self.repeats,
            "skipped": asdict(self.skipped),
        }

    def page(self, figures: dict[str, Any]) -> str:
        return render("repair.html", study=self, figures=figures)


def cautions(old: Bundle, splits: Splits, data: RepairData, accuracies: AccuracyTable) -> Iterator[str]:
    if splits.unlabelled:
        yield f"{splits.unlabelled:,} rows have no label, and were left out."
    if splits.unused:
        yield f"{splits.unused:,} rows have a blank split or another one, and were left out."
    if any(row.group for row in splits.training) and not accuracies.by_group:
        yield "None of the images that the report is on has a group, so it is by class."
    elif blank := sum(is_blank(row.group) for row in splits.rows) * bool(accuracies.by_group):
        yield f"{blank:,} rows have a blank group, or one such as NA. They count only in the figures for all images."
    if small := len(accuracies.groups) - len(accuracies.large_groups):
        yield (
            f"{small:,} of {len(accuracies.groups):,} {'groups' if accuracies.by_group else 'classes'} have under "
            f"{LEAST_GROUP} images to report on, and do not count towards the worst or the average."
        )
    if data.overlaps:
        yield f"{data.overlaps:,} held-out or test rows repeat an image of an earlier split, and were left out."
    if data.conflicts:
        yield (
            f"{len(data.conflicts):,} images have two labels, such as {data.conflicts[0].name}. The first counts, so "
            "delete the rows that are wrong."
        )
    if data.is_carved:
        yield (
            "A fifth of the training rows was held out, for want of validation images. If the old model was trained "
            "on those, it looks better on them than it is."
        )
    if not len(data.test):
        cause = "Every test image is unreadable, or in another split too" if splits.test else "There is no test split"
        yield f"{cause}. The figures are from the rows that chose the head, so they flatter it."
    if len(data.held_out) < _FEW_HELD_OUT:
        yield f"With {len(data.held_out)} held-out images, the rule may miss a repair that does help."
    if unseen := len(old.manifest.labels) - len(set(data.held_out.classes)):
        yield (
            f"{unseen:,} of {len(old.manifest.labels):,} classes have no held-out image, so the rule cannot see harm "
            "to them. Compare the two bundles on all classes before serving."
        )
    if old.manifest.threshold is not None:
        yield f"The new head evens out the classes at the threshold, {old.manifest.threshold:g}. Check its recall."
