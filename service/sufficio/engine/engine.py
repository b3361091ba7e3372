"""Runs concurrent audits on several models, for any transport."""

import asyncio
import logging
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, cast

from opentelemetry import trace

from sufficio.audit.probes import Probe, Steps
from sufficio.audit.procedure import PartialAudit
from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import SearchMode
from sufficio.auditing.model import Admitted, Prepared
from sufficio.auditing.request import MAX_TAG_LENGTH, Audit, Job, Terms
from sufficio.engine.decoding_pool import SMALL_PIXELS, DecodingPool
from sufficio.engine.queues import Admission, Place
from sufficio.engine.recorder import Case, Recorder
from sufficio.engine.repository import Repository
from sufficio.engine.searches import Search, SearchQueue
from sufficio.engine.served import ServedModel
from sufficio.engine.settings import EngineSettings
from sufficio.errors import InvalidInputError, LogError, UnavailableError
from sufficio.inputs.hashes import ImageName, SentImage
from sufficio.log.labels import Label, models_that_know
from sufficio.monitor.metrics.sets import MetricSet, registry_of
from sufficio.monitor.metrics.traffic import RequestMetrics, ServerMetrics
from sufficio.runtime.batcher import Batcher, Urgency

_log = logging.getLogger(__name__)

Result = TypeVar("Result")

_FLUSH_SECONDS = 4


@dataclass(frozen=True)
class Caller:
    """`deadline` is when the answer must leave, on the monotonic clock. Shadow traffic has nobody waiting."""

    place: Place
    deadline: float = math.inf
    is_shadow: bool = False


class Engine:
    """Loads and warms up its models as it is made. Use it from one event loop, between `start` and `close`."""

    def __init__(self, paths: Sequence[Path], settings: EngineSettings, tracer: trace.Tracer | None = None) -> None:
        self.tracer = tracer or trace.NoOpTracer()
        self._recorder = Recorder(settings)
        self.repository = Repository(paths, settings, self._recorder.describe)
        self.queue = Admission(settings.max_queue, settings.max_queue_megabytes * 2**20)
        self.searches = SearchQueue(settings.search_slots, settings.max_searches, settings.max_search_wait)
        self._decoding = DecodingPool(settings.threads, settings.decode_megapixels * 10**6)
        self._batchers: dict[str, Batcher] = {}
        self._following: asyncio.Task[None] | None = None
        self.metrics = ServerMetrics(
            passes=lambda: sum(batcher.queued for batcher in list(self._batchers.values())),
            predictions=lambda: self.queue.requests,
            searches=lambda: len(self.searches),
        )
        self.modelless_requests = RequestMetrics("", "")
        self.registry = registry_of(self._metric_sets)

    async def start(self) -> None:
        if self._recorder.log:
            await asyncio.to_thread(self._recorder.log.start)
        self._following = asyncio.create_task(self.repository.follow())

    async def close(self, search_seconds: float = 0) -> None:
        """Searches get this long to finish. The rest are logged as shed."""
        if self._following:
            self._following.cancel()
        await self.searches.close(search_seconds)
        if self._following and self._recorder.log:
            await asyncio.to_thread(self._recorder.log.close, _FLUSH_SECONDS)
        for batcher in self._batchers.values():
            await batcher.close()
        self._decoding.close()

    async def audit(self, served: ServedModel, job: Job, terms: Terms, caller: Caller) -> Audit:
        caller.place.hold(served.input_bytes)
        with self.tracer.start_as_current_span("decode", record_exception=False):
            name, prepared = await self._prepare(served, job)
        original = cast(SentImage, job.image) if self._recorder.keeps_originals else None
        del job  # Its bytes would otherwise be held for the whole search.
        with self.tracer.start_as_current_span("predict", record_exception=False):
            urgency = Urgency.SHADOW_PREDICTION if caller.is_shadow else Urgency.PREDICTION
            opening = await self._drive(served, prepared, served.model.opening(prepared), urgency)
        caller.place.leave()
        case = self._recorder.begin(served, prepared, terms, name, original)
        del original
        sample_rate = served.sample_rate if terms.sample_rate is None else terms.sample_rate
        draw = random.random()
        if prepared.search.budget and draw < sample_rate:
            # A caller may ask for more searches on the images that it doubts. Those extra areas are no fair sample.
            return await self._search(replace(case, area_counts=draw < served.sample_rate), opening, caller)
        audit = served.model.conclude(prepared, opening.evidence)
        self._recorder.finish(case, audit)
        return audit

    async def feedback(self, request_id: str, label: str, model: str) -> None:
        if self._recorder.log is None:
            raise LogError("this server keeps no audit log, which feedback needs; start it with --log")
        if not (0 < len(request_id) <= MAX_TAG_LENGTH and label.strip() and len(label) <= 4 * MAX_TAG_LENGTH):
            raise InvalidInputError("feedback needs the audit's request_id, and a label: a class's name or index")
        asked = [self.repository.get(model)] if model else self.repository.models.values()
        models = models_that_know(label.strip(), [(served.name, served.model.manifest.labels) for served in asked])
        await self._recorder.log.add_labels([Label(request_id, name, label.strip()) for name in sorted(models)])

    async def _prepare(self, served: ServedModel, job: Job) -> tuple[ImageName, Prepared]:
        def begin() -> tuple[ImageName, Admitted | Prepared]:
            admitted, name = served.model.admit(job), ImageName.of(cast(SentImage, job.image))
            return name, served.model.prepare(admitted) if admitted.pixels <= SMALL_PIXELS else admitted

        name, begun = await self._decoding.run(begin)
        if isinstance(begun, Admitted):
            return name, await self._decoding.run(lambda: served.model.prepare(begun), begun.pixels)
        return name, begun

    async def _search(self, case: Case, opening: PartialAudit, caller: Caller) -> Audit:
        served, prepared = case.served, case.prepared
        inline = (case.terms.mode or served.mode) is SearchMode.INLINE and not caller.is_shadow

        def without_mps(status: MpsStatus) -> Audit:
            evidence = opening.evidence
            return served.model.conclude(prepared, replace(evidence, mps=replace(evidence.mps, status=status)))

        async def work(search: Search) -> Audit:
            urgency = Urgency.INLINE_SEARCH if inline else Urgency.BACKGROUND_SEARCH
            with self.tracer.start_as_current_span("search", record_exception=False):
                evidence = await self._drive(served, prepared, opening.search(), urgency, search.advance)
            return served.model.conclude(prepared, evidence)

        def record(task: asyncio.Task[Audit]) -> None:
            if not task.cancelled() and task.exception():
                _log.error("a search failed: %s", task.exception(), extra={"request_id": case.terms.request_id})
            failed = task.cancelled() or task.exception()
            self._recorder.finish(case, without_mps(MpsStatus.SHED) if failed else task.result())

        search = Search(
            work, (prepared.search.budget - opening.evidence.attribution.passes) * served.pass_seconds, inline
        )
        if not self.searches.submit(search, caller.deadline if inline else math.inf):
            shed = without_mps(MpsStatus.SHED)
            self._recorder.finish(case, shed)
            return shed
        search.task.add_done_callback(record)
        if not inline:
            return without_mps(MpsStatus.PENDING)
        try:
            await self.searches.wait_for(search, caller.deadline)
        finally:
            # Stopping a monitored search would let its own length decide whether it counts.
            goes_on = search.started and case.monitored
            if not goes_on:
                search.task.cancel()
        if not search.task.done():
            return without_mps(MpsStatus.PENDING if goes_on else MpsStatus.SHED)
        if search.task.cancelled() or isinstance(search.task.exception(), UnavailableError):
            return without_mps(MpsStatus.SHED)
        return search.task.result()

    async def _drive(
        self,
        served: ServedModel,
        prepared: Prepared,
        steps: Steps[Result],
        urgency: Urgency,
        after_round: Callable[[], None] = lambda: None,
    ) -> Result:
        # Local models share the cores. A remote one waits on its own server, and must not hold up the others.
        lane = served.name if served.model.manifest.remote else ""
        batcher = self._batchers.get(lane) or self._batchers.setdefault(lane, Batcher())
        try:
            probes: Sequence[Probe] = next(steps)
            while True:
                probes = steps.send(await batcher.evaluate(served.runner, prepared.maskable, probes, urgency))
                urgency = max(urgency, Urgency.OCCLUSION_MAP)
                after_round()
        except StopIteration as stop:
            result: Result = stop.value
            return result

    def _metric_sets(self) -> list[MetricSet]:
        log = [self._recorder.log.metrics] if self._recorder.log else []
        return [self.metrics, self.modelless_requests, *self.repository.metric_sets, *log]
