"""`Engine.audit`, the one entry for every front end: queue, decode, predict, search if there is room, and record."""

import asyncio
import logging
import math
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import cast

from grpc import StatusCode
from opentelemetry import trace

from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import SearchMode
from sufficio.auditing.request import MAX_TAG_LENGTH, Audit, AuditRequest
from sufficio.engine.candidate_audits import CandidateAudits
from sufficio.engine.decoding_pool import DecodingPools, pixel_budgets
from sufficio.engine.processes.pool import WorkerPool
from sufficio.engine.queues import ModelQueues, QueuedSearch, QueueSlot, RequestQueue
from sufficio.engine.recorder import PredictedRequest, Recorder
from sufficio.engine.repository import ModelRepository
from sufficio.engine.search_sampler import SearchDraw, SearchSampler
from sufficio.engine.served_model import ServedModel
from sufficio.engine.settings import EngineSettings
from sufficio.engine.shortcut_checks import ShortcutChecks
from sufficio.engine.spans import Spans, describe_call
from sufficio.engine.statuses import code_of
from sufficio.engine.worker import Conclusion
from sufficio.errors import InvalidInputError, LogError, UnavailableError
from sufficio.inputs.hashes import SentImage
from sufficio.log.labels import Chosen, Label, models_that_know
from sufficio.monitor.metrics.sets import MetricSet, registry_of
from sufficio.monitor.metrics.traffic import RequestMetrics, ServerMetrics
from sufficio.monitor.metrics.workers import WorkerMetrics
from sufficio.monitor.sources.source_state import Frame, SourceReading
from sufficio.runtime.batcher import Urgency
from sufficio.runtime.cpus import cpu_quota

_log = logging.getLogger(__name__)

_FLUSH_SECONDS = 4
# The share of a deadline that is kept for the answer's way back, and its bounds in seconds.
_RETURN_SHARE, _LEAST_RETURN, _MOST_RETURN = 0.2, 0.05, 1.0

# Counts and logs one request's audit, and returns it.
_Record = Callable[[Conclusion], Audit]


@dataclass
class CallInfo:
    """What a front end knows of the call that brought a request. Nobody waits for a shadow call's answer.

    `name` names the trace's span, and `headers` may hold its parent. `timeout` is the seconds until the caller's
    deadline, and `size` the request's bytes. The call is counted under `model`, once that is known.
    """

    name: str = "audit"
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    size: int = 0
    model: str = ""
    is_shadow: bool = False
    slot: QueueSlot | None = None
    started: float = field(default_factory=time.monotonic)

    @property
    def answer_by(self) -> float:
        """When the answer must leave to arrive in time, on the monotonic clock."""
        if self.timeout is None:
            return math.inf
        return self.started + self.timeout - min(max(_RETURN_SHARE * self.timeout, _LEAST_RETURN), _MOST_RETURN)


class Engine:
    """Audits for many callers and models at once. Use it from one event loop, between `start` and `close`.

    Making one loads and warms up its models. With `processes`, which then do the heavy part of each request, make it on
    another thread than their event loop's.
    """

    def __init__(
        self,
        paths: Sequence[Path | str],
        settings: EngineSettings,
        tracer: trace.Tracer | None = None,
        processes: WorkerPool | None = None,
    ) -> None:
        self._settings, self._spans, self._processes = settings, Spans(tracer), processes
        self._recorder = Recorder(settings)
        share = settings.search_cpu
        self._sampler = None if share is None else SearchSampler(share * cpu_quota(), settings.max_sources)
        self.repository = ModelRepository(paths, settings, self._welcome, processes.load if processes else None)
        live, candidates = processes.pixels if processes else pixel_budgets(settings.decode_megapixels)
        self._decoding = DecodingPools(settings.threads, live.take, candidates.take)
        # Under "" are those of the local models.
        self._queues = {"": ModelQueues(settings, self._decoding, processes)}
        self._shortcut_checks = ShortcutChecks()
        self._candidates = CandidateAudits(self._recorder, self._queues_of)
        self._following: asyncio.Task[None] | None = None
        self.metrics = ServerMetrics(
            passes=self._queued_passes,
            predictions=lambda: sum(each.predictions.requests for each in self._queues.values()),
            searches=lambda: sum(len(each.searches) for each in self._queues.values()),
        )
        self._in_flight = 0
        self.metrics.in_flight.set_function(lambda: self._in_flight)
        self._modelless_requests = RequestMetrics("", "")
        self._worker_metrics = processes.metrics if processes else WorkerMetrics()
        self.registry = registry_of(self._metric_sets)

    async def start(self) -> None:
        if self._recorder.log:
            await asyncio.to_thread(self._recorder.log.start)
        self._following = asyncio.create_task(self.repository.follow())

    def release_callers(self) -> None:
        """From now on nobody waits for a search, so that a stopping server answers everyone in time."""
        for queues in self._queues.values():
            queues.searches.release_callers()

    async def close(self, search_seconds: float = 0) -> None:
        """Stops the engine. Searches get so long to finish, and the rest are logged as shed."""
        if self._following:
            self._following.cancel()
        done_by = time.monotonic() + search_seconds
        await asyncio.gather(*(queues.searches.close(search_seconds) for queues in self._queues.values()))
        await self._shortcut_checks.close()
        await self._candidates.close(done_by - time.monotonic())
        if self._following and self._recorder.log:
            await asyncio.to_thread(self._recorder.log.close, _FLUSH_SECONDS)
        for queues in self._queues.values():
            await queues.batcher.close()
        self._decoding.close()

    async def audit(self, request: AuditRequest, call: CallInfo | None = None) -> Audit:
        """Audits one image. Once decoded, the image is taken out of the request, so that no search holds its bytes."""
        call = call or CallInfo()
        call.model, request.request_id = request.model, request.request_id or uuid.uuid4().hex
        with self._counted_and_traced(call, request.request_id):
            served = self.repository.use(request.model)
            with self._queues_of(served).batcher.live_work():
                return await self._audit(served, request, call)

    def start_audits(self, requests: Sequence[AuditRequest], call: CallInfo) -> list[asyncio.Task[Audit]]:
        """Starts `audit` on each image of a batch for one model, or on none if the queue has no room for all."""
        # A refused shadow event is counted among the shadow events, since no caller was turned away.
        with nullcontext() if call.is_shadow else self._counting_failure(call):
            served = self.repository.get(requests[0].model)
            size = call.size // len(requests) + served.input_bytes
            slots = self._prediction_queue(served, call).take_slots(len(requests), size)
        tasks = []
        for request, slot in zip(requests, slots, strict=True):
            tasks.append(asyncio.create_task(self.audit(request, replace(call, slot=slot))))
            # A task that is cancelled before it starts would keep its slot.
            tasks[-1].add_done_callback(slot.close)
        return tasks

    @contextmanager
    def receiving(self, call: CallInfo) -> Iterator[None]:
        """Goes around the reading and translating of a request, so that a full queue refuses it unread."""
        with self._counting_failure(call):
            self._queues[""].predictions.check_room()
            yield

    def holding_room(self, call: CallInfo) -> AbstractContextManager[QueueSlot]:
        """Counts a request that has arrived as queued, while a thread translates it."""
        return closing(self._prediction_queue(self.repository.get(call.model), call).take_slot(call.size))

    def check_shadow_room(self, served: ServedModel, images: int) -> None:
        """Raises OverloadedError if a shadow event with so many images would be refused."""
        self._queues_of(served).shadow_predictions.check_room(images, served.input_bytes)

    async def feedback(self, request_id: str, label: str, model: str, chosen: Chosen | None = None) -> None:
        if self._recorder.log is None:
            raise LogError("this server keeps no audit log, which feedback needs; start it with --log")
        if not (0 < len(request_id) <= MAX_TAG_LENGTH and label.strip() and len(label) <= 4 * MAX_TAG_LENGTH):
            raise InvalidInputError("feedback needs the audit's request_id, and a label: a class's name or index")
        asked = [self.repository.get(model)] if model else self.repository.models.values()
        # A class that only a candidate has is a true label too.
        trials = self.repository.trials
        versions = [*asked, *(trials[served.name].candidate for served in asked if served.name in trials)]
        models = models_that_know(label.strip(), [(served.name, served.model.manifest.classes) for served in versions])
        await self._recorder.log.add_labels([Label(request_id, name, label.strip(), chosen) for name in sorted(models)])

    def _welcome(self, served: ServedModel) -> None:
        served.sampler = self._sampler
        self._recorder.describe(served)

    async def _audit(self, served: ServedModel, request: AuditRequest, call: CallInfo) -> Audit:
        trial = self.repository.trials.get(served.name)
        with_image = replace(request) if trial else request
        draw = served.draw_search(request.source, request.sample_rate)
        with closing(call.slot or self._prediction_queue(served, call).take_slot(call.size + served.input_bytes)):
            predicted = await self._predict(served, request, call, draw)
        copied = self._candidates.draw(trial, predicted, with_image)
        del with_image
        record = partial(self._candidates.record_both, copied) if copied else partial(self._recorder.record, predicted)
        if predicted.search.budget and draw.is_searched:
            return await self._search(predicted, call, record)
        return record(predicted.unsearched)

    async def _predict(
        self, served: ServedModel, request: AuditRequest, call: CallInfo, draw: SearchDraw
    ) -> PredictedRequest:
        original = cast(SentImage, request.image) if self._recorder.keeps_originals else None
        urgency, started = Urgency.SHADOW_PREDICTION if call.is_shadow else Urgency.PREDICTION, time.time_ns()
        try:
            job = await self._queues_of(served).worker.predict(served.model, served.metered, request, urgency)
        except Exception as error:
            self._spans.add("decode" if isinstance(error, InvalidInputError) else "predict", started, error=error)
            raise
        image, search = job.predicted, job.predicted.search
        self._spans.add("decode", started, image.decoded_at)
        self._spans.add("predict", image.decoded_at)
        is_default = search == served.model.default_search
        monitored = is_default and not request.unmonitored and served.monitor.is_new_image(image.name.hash)
        source = None if request.unmonitored else served.sources.state_of(request.source)
        frame = Frame(image.unsearched.seen, image.inputs, request.request_id, (search, request.target))
        scene = source.add_frame(frame) if source else None
        now, reading = datetime.now(UTC), source.reading() if source else SourceReading()
        extra, oversampled = (draw.is_extra, draw.is_oversampled) if search.budget else (False, False)
        predicted = PredictedRequest(
            served, request, job, image.name, monitored, extra, now, source, scene, reading, oversampled=oversampled
        )
        if search.budget:
            served.count_draw(request.source, draw, "input" in (reading.source_alarms or ()) if source else None)
        if original is not None:
            self._recorder.keep_original(predicted, original)
        return predicted

    async def _search(self, predicted: PredictedRequest, call: CallInfo, record: _Record) -> Audit:
        """Queues a request's search, and returns what the caller is to get: in the background, that it is pending."""
        served, unsearched, queues = predicted.served, predicted.unsearched, self._queues_of(predicted.served)
        inline = (predicted.request.mode or served.mode) == SearchMode.INLINE and not call.is_shadow
        seconds = (predicted.search.budget - unsearched.audit.attribution.passes) * served.pass_seconds
        search = QueuedSearch(partial(self._run_search, predicted), seconds / queues.batchers, inline)
        if not queues.searches.submit(search, call.answer_by if inline else math.inf):
            return record(unsearched.with_status(MpsStatus.SHED))
        search.task.add_done_callback(predicted.job.expect_search())
        search.task.add_done_callback(partial(self._record_search, predicted, record))
        if not inline:
            return unsearched.with_status(MpsStatus.PENDING).audit
        try:
            await queues.searches.wait_for(search, call.answer_by)
        finally:
            # Stopping a monitored search would let its own length decide whether it counts.
            goes_on = search.started and predicted.monitored
            if not goes_on:
                search.task.cancel()
        if not search.task.done():
            return unsearched.with_status(MpsStatus.PENDING if goes_on else MpsStatus.SHED).audit
        if search.task.cancelled() or isinstance(search.task.exception(), UnavailableError):
            return unsearched.with_status(MpsStatus.SHED).audit
        return search.task.result().audit

    async def _run_search(self, predicted: PredictedRequest, search: QueuedSearch) -> Conclusion:
        served, with_input = predicted.served, self._shortcut_checks.wants_input(predicted)
        queues, urgency = self._queues_of(served), Urgency.INLINE_SEARCH if search.inline else Urgency.BACKGROUND_SEARCH
        with self._spans.around("search"), queues.batcher.live_work():
            searched = await predicted.job.search(served.metered, urgency, search.advance, with_input=with_input)
        if not predicted.extra_search:
            served.charge(predicted.request.source, searched.cpu_seconds)
        self._shortcut_checks.submit(predicted, searched, queues, urgency)
        return searched

    def _record_search(self, predicted: PredictedRequest, record: _Record, task: asyncio.Task[Conclusion]) -> None:
        if task.cancelled():
            record(predicted.unsearched.with_status(MpsStatus.SHED))
        elif error := task.exception():
            _log.error("a search failed: %s", error, extra={"request_id": predicted.request.request_id})
            record(predicted.unsearched.with_status(MpsStatus.FAILED))
        else:
            record(task.result())

    def _queues_of(self, served: ServedModel, is_candidate: bool = False) -> ModelQueues:
        key = served.name if served.model.manifest.remote else ""
        if key and is_candidate:
            key += "/candidate"
        if key not in self._queues:
            # Replaced whole, since the metrics' thread reads it.
            self._queues = self._queues | {key: ModelQueues(self._settings, self._decoding)}
        return self._queues[key]

    def _prediction_queue(self, served: ServedModel, call: CallInfo) -> RequestQueue:
        queues = self._queues_of(served)
        return queues.shadow_predictions if call.is_shadow else queues.predictions

    @contextmanager
    def _counting_failure(self, call: CallInfo) -> Iterator[None]:
        """For what comes before `audit`, which counts the calls that reach it."""
        try:
            yield
        except BaseException:
            with self._counted_and_traced(call):
                raise

    @contextmanager
    def _counted_and_traced(self, call: CallInfo, request_id: str = "") -> Iterator[None]:
        code, served, details = StatusCode.OK, self.repository.find(call.model), {}
        if served:
            details = {"model": served.name, "version": served.version, "request_id": request_id}
        with self._spans.of_call(call.name, call.headers) as span:
            self._in_flight += 1
            try:
                yield
            except asyncio.CancelledError:
                is_late = call.timeout is not None and time.monotonic() >= call.started + call.timeout - _LEAST_RETURN
                code = StatusCode.DEADLINE_EXCEEDED if is_late else StatusCode.CANCELLED
                raise
            except Exception as error:
                code = code_of(error)
                raise
            finally:
                self._in_flight -= 1
                took = time.monotonic() - call.started
                (served.metrics if served else self._modelless_requests).observe_request(code.name, took)
                if span:
                    describe_call(span, details, code)
                _log.debug("%s: %s", call.name, code.name, extra=details | {"seconds": round(took, 4)})

    def _queued_passes(self) -> int:
        here = sum(each.batcher.queued for each in self._queues.values())
        return here + (self._processes.queued_passes if self._processes else 0)

    def _metric_sets(self) -> list[MetricSet]:
        log = [self._recorder.log.metrics] if self._recorder.log else []
        return [self.metrics, self._worker_metrics, self._modelless_requests, *self.repository.metric_sets, *log]
