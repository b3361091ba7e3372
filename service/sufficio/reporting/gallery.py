"""The report's pictures: typical evidence, the riskiest predictions, and the smallest masks in groups."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sufficio.audit.results import MpsStatus
from sufficio.errors import InvalidInputError
from sufficio.inputs.framing import Geometry
from sufficio.inputs.hashes import ImageKind, ImageName
from sufficio.inputs.tensors import upright
from sufficio.inputs.views import evidence_crop, model_view, spotlight
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.images import LoggedImages
from sufficio.log.queries import AuditQuery, Order, read_audits
from sufficio.monitor.cusum import LOW_RANK
from sufficio.reporting.likeness import group_by_likeness
from sufficio.reporting.traffic import Traffic

_RISKIEST, _TYPICAL = 12, 12
_LEAST_CROPS, _MOST_CROPS = 24, 300
_LEAST_IN_A_GROUP = 3
_VIEW_PIXELS = 256


@dataclass(frozen=True)
class PicturedAudit:
    audit: LoggedAudit
    picture: Image.Image | None

    @property
    def passed(self) -> Image.Image | None:
        """The picture that the model passed, with the MPS outlined, or a crop of it, if the log keeps images."""
        return Image.open(io.BytesIO(self.audit.evidence), formats=["JPEG"]) if self.audit.evidence else None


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
    has_risk = any(row.audit.error_risk is not None for row in traffic.rows)
    order = Order.RISKIEST if has_risk else Order.SMALLEST_MARGIN
    candidates = read_audits(database, traffic.query, order, limit=20 * _RISKIEST, with_evidence=True)
    riskiest = list({audit.image_hash: audit for audit in candidates}.values())[:_RISKIEST]
    chosen = AuditQuery(ids=_smallest_ids(traffic))
    smallest = list(read_audits(database, chosen, Order.SMALLEST_AREA, with_evidence=True))
    middling = read_audits(database, AuditQuery(ids=_typical_ids(traffic)), with_evidence=True)
    typical = sorted(middling, key=lambda audit: audit.class_index)
    wanted = [ImageName(ImageKind(audit.image_kind), audit.image_hash) for audit in (*smallest, *riskiest, *typical)]
    images = LoggedImages(database, wanted, own_copies)

    crops = [PicturedAudit(audit, picture) for audit in smallest if (picture := _crop(audit, images))]
    groups = [[crops[i] for i in group] for group in group_by_likeness([c.picture for c in crops if c.picture])]
    exhibits = [PicturedAudit(audit, _overlay(audit, images) or _kept_crop(audit)) for audit in riskiest]
    return Gallery(
        typical=[
            each
            for audit in typical
            if (each := PicturedAudit(audit, _overlay(audit, images) or _kept_crop(audit))).picture
        ],
        riskiest=exhibits,
        groups=[
            CropGroup(group, _overlay(group[0].audit, images)) for group in groups if len(group) >= _LEAST_IN_A_GROUP
        ],
        ungrouped=[crop for group in groups if len(group) < _LEAST_IN_A_GROUP for crop in group],
        smallest=len(smallest),
        missing=len(smallest) - len(crops) + sum(exhibit.picture is None for exhibit in exhibits),
    )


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


def _view(audit: LoggedAudit, images: LoggedImages) -> Image.Image | None:
    try:
        data = images.read(audit.image_hash)
        picture = upright(data) if data else None
    except InvalidInputError:
        return None
    return picture and model_view(picture, Geometry(**audit.geometry), _VIEW_PIXELS)


def _overlay(audit: LoggedAudit, images: LoggedImages) -> Image.Image | None:
    view, mask = _view(audit, images), audit.unpack_mask()
    return spotlight(view, Image.fromarray(mask), brightness=0.6) if view and mask is not None and mask.any() else view


def _crop(audit: LoggedAudit, images: LoggedImages) -> Image.Image | None:
    if audit.crop or (mask := audit.unpack_mask()) is None:
        return _kept_crop(audit)
    view = _view(audit, images)
    return view and evidence_crop(view, mask, audit.peak)


def _kept_crop(audit: LoggedAudit) -> Image.Image | None:
    return Image.open(io.BytesIO(audit.crop), formats=["JPEG"]) if audit.crop else None
