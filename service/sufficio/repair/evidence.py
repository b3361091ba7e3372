"""What a repair changed, by class and by group. Group labels enter here, once every choice has been made."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from sufficio.audit.probes import Mask
from sufficio.calibration.evaluation import Estimate
from sufficio.inputs.datasets import Row
from sufficio.inputs.table_values import is_blank, value_of
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import Indices
from sufficio.studies.bootstrap import RESAMPLES, share_of

Key = TypeVar("Key", bound=Hashable)

# With fewer images, one error would make a group the worst.
LEAST_GROUP = 5


@dataclass(frozen=True)
class GroupAccuracy:
    """Accuracy before and after a repair, on one class in one group. Either is None where all are pooled."""

    label: str | None
    group: str | None
    images: int
    before: Estimate
    after: Estimate
    change: Estimate


@dataclass(frozen=True)
class AccuracyTable:
    """Accuracy before and after a repair: overall, by class × group (`groups`), and `by_group` over all classes.

    Where no groups are known, `groups` has each class.
    """

    overall: GroupAccuracy
    groups: list[GroupAccuracy]
    by_group: list[GroupAccuracy]

    @property
    def large_groups(self) -> list[GroupAccuracy]:
        return [each for each in self.groups if each.images >= LEAST_GROUP]


@dataclass(frozen=True)
class Enrichment:
    """How many times as often MID selects one group's rows as it selects rows in general."""

    label: str | None
    group: str
    images: int
    selected: int
    enrichment: Estimate


@dataclass(frozen=True)
class Purity:
    """How well clusters follow groups: the share of rows that are in their own cluster's largest group.

    `chance` is the share in the largest group of all.
    """

    value: float
    chance: float


class GroupLabels:
    def __init__(self, rows: Iterable[Row], labels: Sequence[str]) -> None:
        spellings: dict[str, str] = {}
        self._of: Mapping[Path, str] = {
            row.file: spellings.setdefault(value_of(row.group), row.group)
            for row in rows
            if row.group and not is_blank(row.group)
        }
        self._labels = labels

    def accuracies(self, examples: EmbeddedImages, before: Mask, after: Mask) -> AccuracyTable:
        """Tabulates accuracy by class and group, from which rows the old and the new model get right."""

        def over(label: str | None, group: str | None, rows: Sequence[int]) -> GroupAccuracy:
            old, new = before[list(rows)], after[list(rows)]
            return GroupAccuracy(label, group, len(rows), share_of(old), share_of(new), change_in_accuracy(old, new))

        groups = [self._of.get(file) for file in examples.files]
        has_groups = any(groups)
        cells = _rows_by(
            (each, group) if group or not has_groups else None
            for each, group in zip(examples.classes, groups, strict=True)
        )
        return AccuracyTable(
            over(None, None, range(len(examples))),
            [over(self._labels[each], group, rows) for (each, group), rows in sorted(cells.items())],
            [over(None, group, rows) for group, rows in sorted(_rows_by(groups).items())],
        )

    def enrichments(self, examples: EmbeddedImages, selected: Mask, *, by_class: bool) -> list[Enrichment]:
        keys = (
            (int(each) if by_class else 0, self._of[file]) if file in self._of else None
            for each, file in zip(examples.classes, examples.files, strict=True)
        )
        found = []
        for (each, group), rows in sorted(_rows_by(keys).items()):
            ratio = Estimate(*(share / float(selected.mean()) for share in vars(share_of(selected[rows])).values()))
            found.append(
                Enrichment(self._labels[each] if by_class else None, group, len(rows), int(selected[rows].sum()), ratio)
            )
        return found

    def purity(self, examples: EmbeddedImages, clusters: Indices) -> Purity | None:
        known = [
            (cluster, self._of[file])
            for cluster, file in zip(clusters, examples.files, strict=True)
            if file in self._of
        ]
        if not known:
            return None
        largest = {cluster: count for (cluster, _), count in reversed(Counter(known).most_common())}
        return Purity(
            sum(largest.values()) / len(known), max(Counter(group for _, group in known).values()) / len(known)
        )


def _rows_by(keys: Iterable[Key | None]) -> dict[Key, list[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        if key is not None:
            rows[key].append(row)
    return rows


def change_in_accuracy(before: Mask, after: Mask) -> Estimate:
    """The change in accuracy, with an interval from a paired bootstrap.

    Half a row gained and half a row lost are added, or a few rows would look certain.
    """
    counts = np.array([(after & ~before).sum(), (before & ~after).sum(), (before == after).sum()])
    padded = counts + np.array([0.5, 0.5, 0])
    gained, lost, _ = np.random.default_rng(0).multinomial(len(before), padded / padded.sum(), RESAMPLES).T / len(
        before
    )
    return Estimate(float(counts[0] - counts[1]) / len(before), *np.quantile(gained - lost, [0.025, 0.975]).tolist())
