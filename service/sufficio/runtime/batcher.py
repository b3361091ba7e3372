"""Merges the passes of concurrent audits into batches."""

import asyncio
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeVar

from sufficio.audit.probes import MaskableImage, Outcome, Probe, Steps
from sufficio.errors import UnavailableError
from sufficio.runtime.backend import Backend, Pass

Result = TypeVar("Result")

# Background passes run in batches of this part of a full one.
_BACKGROUND_PARTS = 8
# Predictions wait so long at most, for up to so many batch-mates whose images are already being decoded.
_MATE_SECONDS, _MOST_MATES = 0.01, 3
# A shorter pause is likely the gap between one caller's requests, and a pass begun in it would delay the next.
_IDLE_AFTER_SECONDS = 0.005


class Urgency(IntEnum):
    """The priority of a pass in the batcher's queue. The lowest runs first."""

    PREDICTION = 0
    OCCLUSION_MAP = 1
    INLINE_SEARCH = 2
    SHADOW_PREDICTION = 3
    BACKGROUND_SEARCH = 4
    CANDIDATE = 5


@dataclass(frozen=True, eq=False)
class MeteredBackend:
    """A model's backend, and the callback that records each batch's size and seconds. A batch runs on `threads`."""

    backend: Backend
    observe: Callable[[int, float], None]
    threads: int = 1


@dataclass
class CpuCost:
    """Adds up the CPU time of one piece of work."""

    seconds: float = 0.0

    @contextmanager
    def on_this_thread(self) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield
        finally:
            self.seconds += time.thread_time() - started


@dataclass(eq=False)
class _QueuedRound:
    """The probes of one image that a caller awaits together.

    They share one future: at a GPU's rate, one for each pass would keep the event loop busy.
    """

    maskable: MaskableImage = field(repr=False)
    probes: Sequence[Probe] = field(repr=False)
    finished: asyncio.Future[None]
    cost: CpuCost | None
    taken: int = 0
    outcomes: list[Outcome] = field(default_factory=list, repr=False)


_Batch = list[tuple[_QueuedRound, Probe]]


class _LiveWork(AbstractContextManager[None]):
    """Counts the work that is inside it. A moment after the last has left, it sets `idle` and calls `on_idle`."""

    def __init__(self, on_idle: Callable[[], None]) -> None:
        self._on_idle, self._count = on_idle, 0
        self._timer: asyncio.TimerHandle | None = None
        self.idle = asyncio.Event()
        self.idle.set()

    def __enter__(self) -> None:
        self._count += 1
        self.idle.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._loop = asyncio.get_running_loop()

    def __exit__(self, *_: object) -> None:
        self._count -= 1
        if not self._count:
            self._timer = self._loop.call_later(_IDLE_AFTER_SECONDS, self._become_idle)

    def _become_idle(self) -> None:
        self.idle.set()
        self._on_idle()


class Batcher:
    """Batches queued passes, and runs one batch at a time, since each uses every thread.

    It never waits for requests to come. It does wait a moment for those that are `decoding`, if it has nothing else to
    do: a small model's pass costs a fifth less in a batch.

    The most urgent passes go first, in order of arrival, and never share a batch with less urgent ones. Those that
    nobody waits for run in small batches (singly, on a CPU), so that a prediction that arrives meanwhile waits little.
    A candidate's passes also wait until it is `idle`: until there has been no `live_work` for a moment.
    """

    def __init__(self) -> None:
        self._queues: dict[tuple[Urgency, MeteredBackend], OrderedDict[int, _QueuedRound]] = {}
        self._arrivals = itertools.count()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sufficio-model")
        self._worker: asyncio.Task[None] | None = None
        self.queued = self._decoding = 0
        self._mate_timer: asyncio.TimerHandle | None = None
        self._has_waited = False
        self._live = _LiveWork(self._wake)
        self.idle = self._live.idle

    def live_work(self, urgency: Urgency = Urgency.PREDICTION) -> AbstractContextManager[None]:
        """Holds back candidates' passes. Urgency alone would let one in between every two rounds of a live search."""
        return nullcontext() if urgency is Urgency.CANDIDATE else self._live

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Goes around the last step before a prediction is queued."""
        self._decoding += 1
        try:
            yield
        finally:
            self._decoding -= 1
            self._wake()

    async def run(
        self,
        metered: MeteredBackend,
        image: MaskableImage,
        steps: Steps[Result],
        urgency: Urgency,
        advance: Callable[[], None] | None = None,
        cost: CpuCost | None = None,
    ) -> Result:
        """Runs steps of an audit, with each round's passes merged into the batches of other audits.

        `advance` is called after each round, and `cost` gets the CPU time of the steps and of their passes.
        """
        timed = cost.on_this_thread if cost else nullcontext
        try:
            with self.live_work(urgency):
                with timed():
                    probes = next(steps)
                while True:
                    outcomes = await self.evaluate(metered, image, probes, urgency, cost)
                    with timed():
                        probes = steps.send(outcomes)
                    urgency = max(urgency, Urgency.OCCLUSION_MAP)
                    if advance:
                        advance()
        except StopIteration as stop:
            result: Result = stop.value
            return result

    async def evaluate(
        self,
        metered: MeteredBackend,
        maskable: MaskableImage,
        probes: Sequence[Probe],
        urgency: Urgency,
        cost: CpuCost | None = None,
    ) -> list[Outcome]:
        """Queues probes of one image, and awaits their outcomes. If it is cancelled, those not started never run.

        `cost` gets their share of their batches' CPU time.
        """
        if not probes:
            return []
        key, arrival = (urgency, metered), next(self._arrivals)
        waiting = _QueuedRound(maskable, probes, asyncio.get_running_loop().create_future(), cost)
        self._queues.setdefault(key, OrderedDict())[arrival] = waiting
        self.queued += len(probes)
        self._wake()
        try:
            await waiting.finished
        finally:
            self._remove(key, arrival)
        return waiting.outcomes

    async def close(self) -> None:
        if self._worker:
            await self._worker
        self._thread.shutdown()

    def _wake(self) -> None:
        if self._queues and (self._worker is None or self._worker.done()) and not self._waits_for_mates():
            self._worker = asyncio.create_task(self._drain())

    def _waits_for_mates(self) -> bool:
        if self._has_waited or not self._decoding or len(self._queues) > 1:
            return False
        ((urgency, metered),) = self._queues
        if urgency is not Urgency.PREDICTION or self.queued > min(metered.backend.max_batch - 1, _MOST_MATES):
            return False
        self._mate_timer = self._mate_timer or asyncio.get_running_loop().call_later(_MATE_SECONDS, self._stop_waiting)
        return True

    def _stop_waiting(self) -> None:
        self._has_waited = True
        self._wake()

    async def _drain(self) -> None:
        while self._queues and not self._waits_for_mates():
            if self._mate_timer:
                self._mate_timer.cancel()
            self._mate_timer, self._has_waited = None, False
            key = urgency, metered = min(self._queues, key=lambda key: (key[0], next(iter(self._queues[key]))))
            if urgency is Urgency.CANDIDATE and not self.idle.is_set():
                return
            size = metered.backend.max_batch
            if batch := self._take(
                key, size if urgency <= Urgency.INLINE_SEARCH else max(1, size // _BACKGROUND_PARTS)
            ):
                await self._run(metered, batch)

    def _take(self, key: tuple[Urgency, MeteredBackend], size: int) -> _Batch:
        batch: _Batch = []
        while key in self._queues and len(batch) < size:
            arrival, waiting = next(iter(self._queues[key].items()))
            probes = () if waiting.finished.done() else waiting.probes[waiting.taken :][: size - len(batch)]
            batch += [(waiting, probe) for probe in probes]
            waiting.taken += len(probes)
            self.queued -= len(probes)
            if not probes or waiting.taken == len(waiting.probes):
                self._remove(key, arrival)
        return batch

    def _remove(self, key: tuple[Urgency, MeteredBackend], arrival: int) -> None:
        if arrival in self._queues.get(key, ()):
            waiting = self._queues[key].pop(arrival)
            self.queued -= len(waiting.probes) - waiting.taken
            if not self._queues[key]:
                del self._queues[key]

    async def _run(self, metered: MeteredBackend, batch: _Batch) -> None:
        passes = [(probe.image or waiting.maskable, probe) for waiting, probe in batch]
        try:
            outcomes, cpu_seconds = await asyncio.wrap_future(self._thread.submit(_timed_run, metered, passes))
        except Exception as error:
            for waiting, probe in (item for item in batch if not item[0].finished.done()):
                if len(batch) == 1 or isinstance(error, UnavailableError):
                    waiting.finished.set_exception(error)
                else:
                    # One by one, so that only the pass at fault fails.
                    await self._run(metered, [(waiting, probe)])
            return
        for (waiting, _), outcome in zip(batch, outcomes, strict=True):
            waiting.outcomes.append(outcome)
            if waiting.cost:
                waiting.cost.seconds += cpu_seconds / len(batch)
            if len(waiting.outcomes) == len(waiting.probes) and not waiting.finished.done():
                waiting.finished.set_result(None)


def _timed_run(metered: MeteredBackend, passes: list[Pass]) -> tuple[list[Outcome], float]:
    """Also gives the batch's CPU seconds."""
    started, in_process, on_thread = time.perf_counter(), time.process_time(), time.thread_time()
    outcomes = metered.backend.run(passes)
    metered.observe(len(passes), time.perf_counter() - started)
    # The runtime's own threads cannot be asked. Both of these are upper bounds: the process may be decoding too, and no
    # thread of the runtime works for longer than the one that called it.
    return outcomes, min(time.process_time() - in_process, (time.thread_time() - on_thread) * metered.threads)
