"""The report's pictures: typical evidence, the riskiest predictions, and the smallest masks in groups."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from sufficio.audit.results import MpsStatus
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, Order, read_audits
from sufficio.monitor.cusum import LOW_RANK
from sufficio.reporting.likeness import group_by_likeness
from sufficio.reporting.pictures import AuditPictures, PicturedAudit
from sufficio.reporting.traffic import Traffic

_RISKIEST, _TYPICAL = 12, 12
_LEAST_CROPS, _MOST_CROPS = 24, 160
_LEAST_IN_A_GROUP = 3


@dataclass(frozen=True)
class CropGroup:
    """Crops that look alike. `example` shows where in a whole image the first one lies."""

    crops: list[PicturedAudit]
    example: Image.Image | None

    def commonest(self, column: str) -> tuple[str, int]:
        return Counter(getattr(crop.audit, column) for crop in self.crops).most_common(1)[0]


@dataclass(frozen=True)
class Gallery:
    typical: list[PicturedAudit]
    riskiest: list[PicturedAudit]
    groups: list[CropGroup]
    ungrouped: list[PicturedAudit]
    smallest: int
    missing: int


def make_gallery(database: LogDatabase, traffic: Traffic, own_copies: Path | None) -> Gallery:
    riskiest = _riskiest(database, traffic)
    chosen = AuditQuery(ids=_smallest_ids(traffic))
    smallest = list(read_audits(database, chosen, Order.SMALLEST_AREA, with_evidence=True))
    middling = read_audits(database, AuditQuery(ids=_typical_ids(traffic)), with_evidence=True)
    typical = sorted(middling, key=lambda audit: audit.class_index)
    pictures = AuditPictures(database, [*smallest, *riskiest, *typical], own_copies)

    groups, ungrouped = group_crops(smallest, pictures)
    exhibits = list(map(pictures.evidence, riskiest))
    cropped = len(ungrouped) + sum(len(group.crops) for group in groups)
    return Gallery(
        typical=[each for each in map(pictures.evidence, typical) if each.picture],
        riskiest=exhibits,
        groups=groups,
        ungrouped=ungrouped,
        smallest=len(smallest),
        missing=len(smallest) - cropped + sum(exhibit.picture is None for exhibit in exhibits),
    )


def group_crops(audits: Sequence[LoggedAudit], pictures: AuditPictures) -> tuple[list[CropGroup], list[PicturedAudit]]:
    """The groups of these audits' crops, the largest first, and the crops that are in none."""
    crops = [PicturedAudit(audit, picture) for audit in audits if (picture := pictures.crop(audit))]
    alike = [[crops[i] for i in group] for group in group_by_likeness([c.picture for c in crops if c.picture])]
    groups = [CropGroup(group, pictures.overlay(group[0].audit)) for group in alike if len(group) >= _LEAST_IN_A_GROUP]
    return groups, [crop for group in alike if len(group) < _LEAST_IN_A_GROUP for crop in group]


def _riskiest(database: LogDatabase, traffic: Traffic) -> list[LoggedAudit]:
    """By error risk, among all of the window's audits, or else by margin, among the sample's."""
    sampled = {row.audit.image_hash: row.audit for row in traffic.rows}.values()
    if risks := heapq.nlargest(_RISKIEST, (audit.error_risk for audit in sampled if audit.error_risk is not None)):
        # The sample gives a floor, so that the database sorts few rows.
        query, order = replace(traffic.query, min_risk=risks[-1]), Order.RISKIEST
    else:
        narrowest = heapq.nsmallest(_RISKIEST, sampled, key=lambda audit: audit.margin)
        query, order = AuditQuery(ids=[audit.id for audit in narrowest]), Order.SMALLEST_MARGIN
    candidates = read_audits(database, query, order, limit=20 * _RISKIEST, with_evidence=True)
    return list({audit.image_hash: audit for audit in candidates}.values())[:_RISKIEST]


def _typical_ids(traffic: Traffic) -> Sequence[str]:
    """For each of the commonest classes, the audits whose masks are nearest to its median size."""
    by_class = defaultdict[int, dict[str, LoggedAudit]](dict)
    for audit in (row.audit for row in traffic.rows if row.audit.status == MpsStatus.FOUND and not row.audit.explained):
        by_class[audit.class_index][audit.image_hash] = audit
    commonest, ids = sorted(by_class.values(), key=len, reverse=True)[:_TYPICAL], []
    for audits in commonest:
        ordered, count = sorted(audits.values(), key=lambda audit: audit.area or 0), _TYPICAL // len(commonest)
        ids += [audit.id for audit in ordered[max(0, len(ordered) - count) // 2 :][:count]]
    return ids


def _smallest_ids(traffic: Traffic) -> Sequence[str]:
    """An even sample of the low ranks: a watermark's masks are small, but seldom the very smallest."""
    distinct = {row.audit.image_hash: (row.rank, row.audit.id) for row in traffic.rows if row.rank is not None}
    ordered = sorted(distinct.values())
    low = ordered[: max(_LEAST_CROPS, sum(rank < 1.5 * LOW_RANK for rank, _ in ordered))]
    return [audit_id for _, audit_id in low[:: math.ceil(max(len(low), 1) / _MOST_CROPS)]]
