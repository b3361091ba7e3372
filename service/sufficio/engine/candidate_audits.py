"""Runs a candidate version on copies of live requests, while no live work is waiting."""

import asyncio
import logging
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sufficio.audit.input_features import InputFeatures
from sufficio.audit.results import Evidence, MpsStatus
from sufficio.auditing.model import LoadedModel, OpenedRequest
from sufficio.auditing.request import Audit, AuditRequest
from sufficio.engine.decoding_pool import DecodingPool
from sufficio.engine.queues import ModelQueues, QueueSlot, finish_or_cancel
from sufficio.engine.recorder import PredictedRequest, Recorder
from sufficio.engine.served_model import ServedModel
from sufficio.engine.settings import EngineSettings
from sufficio.engine.trial import MOST_WAITING, Trial
from sufficio.errors import OverloadedError, SufficioError
from sufficio.inputs.tensors import InputTensor, normalise
from sufficio.monitor.metrics.traffic import CandidateResult
from sufficio.monitor.sources.source_state import SourceReading
from sufficio.runtime.batcher import Urgency

_log = logging.getLogger(__name__)

# The longest that a live audit with no search waits to be logged, in case a disagreement gets it one.
_HOLD_SECONDS = 5
_MOST_CLOSING_SECONDS = 2


@dataclass
class CopiedRequest:
    """A live request that a candidate will audit too. `request` still has its image."""

    trial: Trial
    live: PredictedRequest
    request: AuditRequest
    slot: QueueSlot


class _HeldRecord:
    """A live audit on its way to the monitors and the log. It goes there once: when released, or after a while."""

    def __init__(self, recorder: Recorder, predicted: PredictedRequest, audit: Audit) -> None:
        # Counted now, as the caller got it.
        predicted.served.metrics.observe_audit(audit, default_search=True)
        self.predicted, self.audit = replace(predicted, served=predicted.served.uncounted), audit
        self._recorder, self.is_released = recorder, False
        self._timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, self.release)

    def release(self, *_: object) -> None:
        if not self.is_released:
            self.is_released = True
            self._timer.cancel()
            self._recorder.record(self.predicted, self.audit)


class CandidateAudits:
    """`queues_of` gives a model's queues, and is told whether the model is a candidate."""

    def __init__(
        self, settings: EngineSettings, recorder: Recorder, queues_of: Callable[[ServedModel, bool], ModelQueues]
    ) -> None:
        self._recorder, self._queues_of = recorder, queues_of
        # Its own, so that no live image waits for a thread or for its share of the pixels.
        self._decoding = DecodingPool(1, settings.decode_megapixels * 10**6)
        self._running: set[asyncio.Task[None]] = set()

    def draw(self, trial: Trial | None, live: PredictedRequest, request: AuditRequest) -> CopiedRequest | None:
        """Draws the trial's share of the monitored requests. Pass the result to `record_both`."""
        if not (trial and live.monitored and random.random() < trial.share):
            return None
        image = request.image.values if isinstance(request.image, InputTensor) else request.image
        held = (image, request.region_mask, live.prepared.maskable.image)
        size = sum(len(each) if isinstance(each, bytes) else getattr(each, "nbytes", 0) for each in held)
        try:
            return CopiedRequest(trial, live, request, trial.queue.take_slot(size))
        except OverloadedError:
            trial.metrics.count(CandidateResult.DROPPED)
            return None

    def record_both(self, copied: CopiedRequest, audit: Audit) -> Audit:
        """Takes the place of `Recorder.record` for the live audit, and queues the candidate's."""
        held = None
        if self._recorder.log and copied.live.prepared.search.budget and audit.mps.status is MpsStatus.NOT_REQUESTED:
            held = _HeldRecord(self._recorder, copied.live, audit)
        else:
            self._recorder.record(copied.live, audit)
        self._running.add(task := asyncio.create_task(self._take_turn(copied, audit, held)))
        # As callbacks, since a task that is cancelled before it starts runs none of its own code.
        for callback in (self._running.discard, copied.slot.close, *([held.release] if held else [])):
            task.add_done_callback(callback)
        return audit

    async def close(self, seconds: float) -> None:
        await finish_or_cancel(self._running, min(seconds, _MOST_CLOSING_SECONDS))
        self._decoding.close()

    async def _take_turn(self, copied: CopiedRequest, live_audit: Audit, held: _HeldRecord | None) -> None:
        trial = copied.trial
        # A local candidate competes for the cores. A remote one may share a server with the live version.
        rival = copied.live.served if trial.candidate.model.manifest.remote else trial.candidate
        try:
            async with trial.turn:
                await self._queues_of(rival, False).batcher.idle.wait()
                result = CandidateResult.DROPPED if trial.is_over else await self._audit(copied, live_audit, held)
        except Exception as error:
            result = CandidateResult.FAILED
            if not trial.has_failed:
                trial.has_failed = True
                cause = None if isinstance(error, SufficioError) else error
                details = {"model": trial.candidate.name, "version": trial.candidate.version}
                text = "a candidate failed, and its further failures are only counted: %s"
                _log.warning(text, error, exc_info=cause, extra=details | {"request_id": copied.request.request_id})
        trial.metrics.count(result)

    async def _audit(self, copied: CopiedRequest, live_audit: Audit, held: _HeldRecord | None) -> CandidateResult:
        predicted = await self._predict(copied)
        evidence, was_searched = predicted.partial.evidence, live_audit.mps.area is not None
        agrees = _answer(evidence) == _answer(live_audit)
        # A disagreement's evidence is worth two searches, but not the requests that would be dropped meanwhile.
        wants_evidence = not agrees and copied.trial.queue.requests <= MOST_WAITING // 2
        if held:
            if wants_evidence and not held.is_released:
                searched = await self._search(held.predicted)
                held.predicted, held.audit = replace(held.predicted, extra_search=True), searched
            held.release()
        if self._recorder.log and (was_searched or wants_evidence):
            predicted = replace(predicted, extra_search=predicted.extra_search or not was_searched)
            self._recorder.record(predicted, await self._search(predicted))
        else:
            self._recorder.record(predicted, predicted.prepared.conclude(evidence))
        return CandidateResult.AGREED if agrees else CandidateResult.DISAGREED

    async def _predict(self, copied: CopiedRequest) -> PredictedRequest:
        candidate, live = copied.trial.candidate, copied.live
        opened = await self._decoding.run(partial(_open_for, candidate.model, copied))
        prepared = await self._decoding.run(partial(candidate.model.decode, opened), opened.pixels)
        queues = self._queues_of(candidate, True)
        begun = await queues.run(candidate.metered, prepared.maskable, prepared.start(), Urgency.CANDIDATE)
        return replace(
            live,
            served=candidate,
            prepared=prepared,
            partial=begun,
            monitored=False,
            inputs=InputFeatures.of(prepared.properties, begun.early_layers, begun.evidence.embedding),
            source=None,
            scene=None,
            reading=SourceReading(),
            is_candidate=True,
        )

    async def _search(self, predicted: PredictedRequest) -> Audit:
        served, prepared = predicted.served, predicted.prepared
        queues = self._queues_of(served, predicted.is_candidate)
        steps = predicted.partial.search()
        return prepared.conclude(await queues.run(served.metered, prepared.maskable, steps, Urgency.CANDIDATE))


def _answer(evidence: Evidence) -> set[str]:
    """By name, since two versions may number their classes differently."""
    return set(evidence.multi_label.on) if evidence.multi_label else {evidence.prediction.label}


def _open_for(candidate: LoadedModel, copied: CopiedRequest) -> OpenedRequest:
    """Opens a request that was written for the live version. The candidate uses its own default search."""
    request, live = copied.request, copied.live.prepared
    image, own = request.image, candidate.manifest.preprocessing
    if isinstance(image, InputTensor) and own != (theirs := live.model.manifest.preprocessing):
        # Its sender cropped and normalised it for the live version, and only the second can be undone.
        pixels = np.asarray(live.picture())
        is_same_shape = (own.size, own.channels) == (theirs.size, theirs.channels)
        image = InputTensor(normalise(pixels, own)) if is_same_shape else pixels
    target = None if live.target_label is None else live.model.manifest.labels[live.target_label]
    return candidate.open(
        AuditRequest(
            image,
            region_mask=request.region_mask,
            region_names=request.region_names or live.model.manifest.regions.names,
            region_mask_upright=request.region_mask_upright,
            target=target if candidate.manifest.multi_label and target in candidate.manifest.labels else None,
            request_id=request.request_id,
        )
    )
