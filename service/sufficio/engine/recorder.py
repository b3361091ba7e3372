"""Hands a server's audits to its metrics, its drift detectors and its log."""

import socket
import time
import uuid
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, cast

from numpy.typing import NDArray

from sufficio.audit.image_properties import PROPERTY_NAMES
from sufficio.audit.settings import SearchSettings
from sufficio.auditing.request import Audit, AuditRequest
from sufficio.engine.kept_images import KeptImages, cost_of_holding
from sufficio.engine.repository import ServedModel
from sufficio.engine.settings import LOG_OFF, EngineSettings
from sufficio.engine.worker import Conclusion, Job
from sufficio.inputs.decoding import open_image
from sufficio.inputs.hashes import ImageName, SentImage
from sufficio.inputs.tensors import to_picture
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit, pack_mask
from sufficio.log.lead_up import LeadUpFrames
from sufficio.log.picture_files import encode, for_the_sample
from sufficio.log.picture_sample import PictureSampler
from sufficio.log.retention import Retention
from sufficio.log.writer import LogWriter, PendingImage
from sufficio.monitor.sources.input_shift import Scene
from sufficio.monitor.sources.source_state import SourceReading, SourceState


@dataclass(frozen=True)
class PredictedRequest:
    """A request that has its prediction, and may still get a search.

    `monitored` says that it counts towards drift. With `extra_search` its area does not: only the caller's own, higher
    sample rate gets it a search. An `oversampled` one counts for its source, but not in statistics that pool sources.
    `source` is None for an unmonitored request, and `scene` for a repeat too.
    `reading` is the source's state at the prediction. `is_candidate` marks a copy that a candidate version audits.
    """

    served: ServedModel
    request: AuditRequest
    job: Job
    image: ImageName
    monitored: bool
    extra_search: bool
    time: datetime
    source: SourceState | None
    scene: Scene | None
    reading: SourceReading
    is_candidate: bool = False
    oversampled: bool = False

    @property
    def search(self) -> SearchSettings:
        return self.job.predicted.search

    @property
    def unsearched(self) -> Conclusion:
        return self.job.predicted.unsearched

    @property
    def has_unfair_search(self) -> bool:
        """Whether statistics over all sources must leave out what its search adds.

        That includes a black box's regions, if only a search gets it an occlusion map.
        """
        return (self.extra_search or self.oversampled) and not self.is_candidate


class Recorder:
    def __init__(self, settings: EngineSettings) -> None:
        self._kept = settings.log_images
        self._replica = socket.gethostname()
        self._sampler, self._lead_up = PictureSampler(), LeadUpFrames()
        self.log: LogWriter | None = None
        if settings.log.lower() != LOG_OFF:
            bounds = settings.log_days, settings.log_max_audits, settings.log_image_megabytes * 2**20
            retention = Retention(*bounds, keeps_originals=self._kept is KeptImages.ORIGINALS)
            self.log = LogWriter(LogDatabase(settings.log), retention, int(settings.log_buffer_megabytes * 2**20))

    @property
    def keeps_originals(self) -> bool:
        """Whether `keep_original` wants each request's image."""
        return self.log is not None and self._kept in (KeptImages.SAMPLE, KeptImages.ORIGINALS)

    def describe(self, served: ServedModel) -> None:
        if self.log:
            model, folder = served.model, str(served.model.bundle.folder.absolute())
            self.log.describe(served.name, served.version, model.manifest.classes, model.any_stored_reference, folder)

    def keep_original(self, predicted: PredictedRequest, original: SentImage) -> None:
        """Offers the log a request's image, while that is still held."""
        if not self.log or predicted.request.unmonitored or predicted.is_candidate:
            return
        if self._kept is KeptImages.SAMPLE:
            self._sample(self.log, predicted, original)
        elif isinstance(original, bytes):
            self.log.add_image(PendingImage(predicted.image.hash, predicted.time, len(original), lambda: original))
        else:
            tensor, steps = predicted.unsearched.model_input, predicted.served.model.manifest.preprocessing
            picture = open_image(cast(NDArray[Any], original)).picture if tensor is None else to_picture(tensor, steps)
            size = 4 * picture.width * picture.height
            self.log.add_image(
                PendingImage(predicted.image.hash, predicted.time, size, partial(encode, picture, "PNG"))
            )

    def _sample(self, log: LogWriter, predicted: PredictedRequest, original: SentImage) -> None:
        key, signal, now = (predicted.served.name, predicted.request.source), predicted.reading.signal, time.monotonic()
        for frame in self._lead_up.take(*key) if signal else ():
            if sampled := self._sampler.choose_lead_up(*key, frame.hash, now):
                log.add_image(frame, sampled)
        if sampled := self._sampler.choose(*key, predicted.image.hash, signal, now):
            log.add_image(_pending(predicted, original), sampled)
        elif not signal:
            self._lead_up.add(*key, _pending(predicted, original))

    def record(self, predicted: PredictedRequest, conclusion: Conclusion) -> Audit:
        """Counts and logs an audit, and returns it. Call it once, when the search has ended or will not run."""
        served, audit, seen = predicted.served, conclusion.audit, conclusion.seen
        if predicted.has_unfair_search:
            seen = replace(seen, profiles=predicted.unsearched.seen.profiles)
        if not predicted.is_candidate:
            is_default = predicted.search == served.model.default_search
            served.metrics.observe_audit(audit, default_search=is_default and not predicted.oversampled)
        if predicted.monitored:
            fair = seen.without_search() if predicted.extra_search else seen
            served.monitor.add(fair, audit.error_risk, oversampled=predicted.oversampled)
            if predicted.source and served.model.reference:
                predicted.source.add_area(fair, served.model.reference.reference)
        if self.log and not predicted.request.unmonitored:
            self.log.add_audit(self._row(predicted, conclusion), of_candidate=predicted.is_candidate)
        return audit

    def _row(self, predicted: PredictedRequest, conclusion: Conclusion) -> LoggedAudit:
        audit, seen, mps, served = conclusion.audit, conclusion.seen, conclusion.audit.mps, predicted.served
        explains_another = audit.explained.index != audit.prediction.index
        inputs = predicted.job.predicted.inputs
        regions = (predicted.unsearched.audit if predicted.has_unfair_search else audit).regions
        return LoggedAudit(
            id=uuid.uuid4().hex,
            time=predicted.time,
            request_id=predicted.request.request_id,
            source=predicted.request.source,
            replica=self._replica,
            model=served.name,
            version=served.version,
            search_id=audit.model.search_id,
            reference_id=served.reference_id if audit.model.search_id == served.search_id else None,
            monitored=predicted.monitored,
            extra_search=predicted.extra_search or explains_another,
            oversampled=predicted.oversampled,
            image_hash=predicted.image.hash,
            image_kind=predicted.image.kind,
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
            regions={region.name: region.ior for region in regions},
            geometry=vars(audit.geometry),
            peak=conclusion.peak,
            alarms=[" ".join(alarm) for alarm in served.monitor.firing],
            mask=None if mps.mask is None else pack_mask(mps.mask),
            crop=conclusion.crop,
            evidence=conclusion.evidence,
            rival=mps.rival.label if mps.rival else None,
            background=mps.rival.background if mps.rival else None,
            labels_on=seen.labels_on,
            explained=audit.explained.label if explains_another else None,
            properties={name: round(getattr(inputs.properties, name), 4) for name in PROPERTY_NAMES},
            early_layers=inputs.early_layers or None,
            embedding=inputs.embedding or None,
            normals_id=served.model.any_reference_id,
            **vars(predicted.reading),
        )


def _pending(predicted: PredictedRequest, original: SentImage) -> PendingImage:
    """A picture for the sample. Nothing is copied or decoded until the log's writer gets to it."""
    steps, unsearched = predicted.served.model.manifest.preprocessing, predicted.unsearched
    named, input_side = (predicted.image.hash, predicted.time), max(steps.size)
    if (tensor := unsearched.model_input) is None:
        sent = cast("bytes | NDArray[Any]", original)
        size = cost_of_holding(sent, unsearched.audit.geometry)
        return PendingImage(*named, size, partial(for_the_sample, sent, input_side))
    return PendingImage(*named, tensor.nbytes, lambda: for_the_sample(to_picture(tensor, steps), input_side))
