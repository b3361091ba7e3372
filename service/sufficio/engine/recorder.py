"""Hands a server's audits to its metrics, its drift detectors and its log."""

import io
import socket
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import numpy as np
from PIL import Image

from sufficio.audit.observation import Observation
from sufficio.auditing.model import Prepared
from sufficio.auditing.request import Audit, Terms
from sufficio.engine.served import ServedModel
from sufficio.engine.settings import LOG_OFF, EngineSettings, KeptImages
from sufficio.inputs.decoding import open_image
from sufficio.inputs.hashes import ImageName, SentImage
from sufficio.inputs.tensors import to_picture
from sufficio.inputs.views import evidence_crop
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit, pack_mask
from sufficio.log.retention import Retention
from sufficio.log.writer import LogWriter


@dataclass(frozen=True)
class Case:
    """A request that has its prediction. `monitored` says that it counts towards drift."""

    served: ServedModel
    prepared: Prepared
    terms: Terms
    image: ImageName
    monitored: bool
    time: datetime
    area_counts: bool = True


class Recorder:
    def __init__(self, settings: EngineSettings) -> None:
        self._kept = settings.log_images
        self._replica = socket.gethostname()
        self.log: LogWriter | None = None
        if settings.log.lower() != LOG_OFF:
            retention = Retention(settings.log_days, settings.log_max_audits, settings.log_image_megabytes * 2**20)
            self.log = LogWriter(LogDatabase(settings.log), retention, int(settings.log_buffer_megabytes * 2**20))

    @property
    def keeps_originals(self) -> bool:
        return self.log is not None and self._kept is KeptImages.ORIGINALS

    def describe(self, served: ServedModel) -> None:
        if self.log:
            self.log.describe(served.name, served.version, served.model.manifest.labels, served.model.reference)

    def begin(
        self, served: ServedModel, prepared: Prepared, terms: Terms, name: ImageName, original: SentImage | None
    ) -> Case:
        is_default = prepared.search == served.model.default_search
        monitored = is_default and not terms.unmonitored and served.watch.is_news(name.hash)
        if self.log and original is not None and not terms.unmonitored:
            if isinstance(original, bytes):
                self.log.add_image(name.hash, len(original), lambda: original)
            else:
                picture = (
                    open_image(original).picture
                    if isinstance(original, np.ndarray)
                    else _input_picture(served, prepared)
                )
                self.log.add_image(name.hash, 4 * picture.width * picture.height, partial(_encode, picture, "PNG"))
        return Case(served, prepared, terms, name, monitored, datetime.now(UTC))

    def finish(self, case: Case, audit: Audit) -> None:
        """Once for each case, when its search has ended or will not run."""
        served, seen = case.served, Observation.of(audit)
        served.metrics.observe_audit(audit, default_search=case.prepared.search == served.model.default_search)
        if case.monitored:
            served.watch.add(seen if case.area_counts else seen.without_search(), audit.error_risk)
        if self.log and not case.terms.unmonitored:
            self.log.add_audit(self._row(case, audit, seen))

    def _row(self, case: Case, audit: Audit, seen: Observation) -> LoggedAudit:
        mps, served, crop = audit.mps, case.served, None
        row, column = divmod(int(audit.attribution.heat_map.argmax()), audit.geometry.input_width)
        if self._kept is not KeptImages.NONE and mps.mask is not None:
            crop = _encode(evidence_crop(_input_picture(served, case.prepared), mps.mask, (column, row)), "JPEG")
        return LoggedAudit(
            id=uuid.uuid4().hex,
            time=case.time,
            request_id=case.terms.request_id,
            source=case.terms.source,
            replica=self._replica,
            model=served.name,
            version=served.version,
            search_id=audit.model.search_id,
            reference_id=served.reference_id if audit.model.search_id == served.search_id else None,
            monitored=case.monitored,
            extra_search=not case.area_counts,
            image_hash=case.image.hash,
            image_kind=case.image.kind,
            class_index=audit.prediction.index,
            label=audit.prediction.label,
            **vars(seen.scores),
            flagged=audit.band.flagged,
            error_risk=audit.error_risk,
            status=mps.status,
            area=mps.area,
            coarse_area=mps.coarse_area,
            percentile=mps.percentile,
            region_source=audit.region_source,
            regions=dict(seen.profiles[audit.region_source]),
            geometry=vars(audit.geometry),
            peak=(column, row),
            alarms=[" ".join(alarm) for alarm in served.watch.firing],
            mask=None if mps.mask is None else pack_mask(mps.mask),
            crop=crop,
        )


def _input_picture(served: ServedModel, prepared: Prepared) -> Image.Image:
    return to_picture(prepared.maskable.image, served.model.manifest.preprocessing)


def _encode(picture: Image.Image, file_format: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, file_format, quality=90, compress_level=1)
    return buffer.getvalue()
