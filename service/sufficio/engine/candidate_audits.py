"""Runs a candidate version on copies of live requests, while no live work is waiting."""

import asyncio
import logging
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sufficio.audit.results import Evidence, MpsStatus
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import Audit, AuditRequest
from sufficio.engine.queues import ModelQueues, QueueSlot, finish_or_cancel
from sufficio.engine.recorder import PredictedRequest, Recorder
from sufficio.engine.served_model import ServedModel
from sufficio.engine.trial import MOST_WAITING, Trial
from sufficio.engine.worker import Conclusion
from sufficio.errors import OverloadedError, SufficioError
from sufficio.inputs.tensors import InputTensor, normalise, to_picture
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

    def __init__(self, recorder: Recorder, predicted: PredictedRequest, conclusion: Conclusion) -> None:
        # Counted now, as the caller got it.
        predicted.served.metrics.observe_audit(conclusion.audit, default_search=True)
        self.predicted, self.conclusion = replace(predicted, served=predicted.served.uncounted), conclusion
        self._recorder, self.is_released = recorder, False
        self._timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, self.release)

    def release(self, *_: object) -> None:
        if not self.is_released:
            self.is_released = True
            self._timer.cancel()
            self._recorder.record(self.predicted, self.conclusion)


class CandidateAudits:
    """`queues_of` gives a model's queues, and is told whether the model is a candidate."""

    def __init__(self, recorder: Recorder, queues_of: Callable[[ServedModel, bool], ModelQueues]) -> None:
        self._recorder, self._queues_of = recorder, queues_of
        self._running: set[asyncio.Task[None]] = set()

    def draw(self, trial: Trial | None, live: PredictedRequest, request: AuditRequest) -> CopiedRequest | None:
        """Draws the trial's share of the monitored requests. Pass the result to `record_both`."""
        if not (trial and live.monitored and random.random() < trial.share):
            return None
        image = request.image.values if isinstance(request.image, InputTensor) else request.image
        held = (image, request.region_mask)
        size = sum(len(each) if isinstance(each, bytes) else getattr(each, "nbytes", 0) for each in held)
        try:
            return CopiedRequest(trial, live, request, trial.queue.take_slot(size + live.served.input_bytes))
        except OverloadedError:
            trial.metrics.count(CandidateResult.DROPPED)
            return None

    def record_both(self, copied: CopiedRequest, conclusion: Conclusion) -> Audit:
        """Takes the place of `Recorder.record` for the live audit, and queues the candidate's."""
        audit, held = conclusion.audit, None
        if self._recorder.log and copied.live.search.budget and audit.mps.status is MpsStatus.NOT_REQUESTED:
            held = _HeldRecord(self._recorder, copied.live, conclusion)
        else:
            self._recorder.record(copied.live, conclusion)
        self._running.add(task := asyncio.create_task(self._take_turn(copied, audit, held)))
        # As callbacks, since a task that is cancelled before it starts runs none of its own code.
        for callback in (self._running.discard, copied.slot.close, *([held.release] if held else [])):
            task.add_done_callback(callback)
        return audit

    async def close(self, seconds: float) -> None:
        await finish_or_cancel(self._running, min(seconds, _MOST_CLOSING_SECONDS))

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
        was_searched = live_audit.mps.area is not None
        agrees = _answer(predicted.unsearched.audit) == _answer(live_audit)
        # A disagreement's evidence is worth two searches, but not the requests that would be dropped meanwhile.
        wants_evidence = not agrees and copied.trial.queue.requests <= MOST_WAITING // 2
        if held:
            if wants_evidence and not held.is_released:
                searched = await self._search(held.predicted)
                held.predicted, held.conclusion = replace(held.predicted, extra_search=True), searched
            held.release()
        if self._recorder.log and (was_searched or wants_evidence):
            predicted = replace(predicted, extra_search=predicted.extra_search or not was_searched)
            self._recorder.record(predicted, await self._search(predicted))
        else:
            self._recorder.record(predicted, predicted.unsearched)
        return CandidateResult.AGREED if agrees else CandidateResult.DISAGREED

    async def _predict(self, copied: CopiedRequest) -> PredictedRequest:
        candidate = copied.trial.candidate
        request = await asyncio.to_thread(_request_for, candidate.model, copied)
        worker = self._queues_of(candidate, True).worker
        return replace(
            copied.live,
            served=candidate,
            job=await worker.predict(candidate.model, candidate.metered, request, Urgency.CANDIDATE),
            monitored=False,
            source=None,
            scene=None,
            reading=SourceReading(),
            is_candidate=True,
        )

    async def _search(self, predicted: PredictedRequest) -> Conclusion:
        if not predicted.search.budget:
            return predicted.unsearched
        return await predicted.job.search(predicted.served.metered, Urgency.CANDIDATE)


def _answer(evidence: Evidence) -> set[str]:
    """By name, since two versions may number their classes differently."""
    return set(evidence.multi_label.on) if evidence.multi_label else {evidence.prediction.label}


def _request_for(candidate: LoadedModel, copied: CopiedRequest) -> AuditRequest:
    """Translates a request that was written for the live version. The candidate uses its own default search."""
    request, live, label = copied.request, copied.live.served.model.manifest, copied.live.job.predicted.target_label
    image, own = request.image, candidate.manifest.preprocessing
    if isinstance(image, InputTensor) and own != (theirs := live.preprocessing):
        # Its sender cropped and normalised it for the live version, and only the second can be undone.
        pixels = np.asarray(to_picture(image.for_model(theirs), theirs))
        is_same_shape = (own.size, own.channels) == (theirs.size, theirs.channels)
        image = InputTensor(normalise(pixels, own)) if is_same_shape else pixels
    target = None if label is None else live.labels[label]
    return AuditRequest(
        image,
        region_mask=request.region_mask,
        region_names=request.region_names or live.regions.names,
        region_mask_upright=request.region_mask_upright,
        target=target if candidate.manifest.multi_label and target in candidate.manifest.labels else None,
        request_id=request.request_id,
    )
