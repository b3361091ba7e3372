"""Merges the passes of concurrent audits into batches, for every model of a server."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from sufficio.audit.probes import Canvas, Outcome, Probe
from sufficio.runtime.backend import Backend, Pass

BatchObserver = Callable[[Backend, int, float], None]


@dataclass(order=True)
class _Waiting:
    masked: bool
    arrival: int
    work: Pass = field(compare=False)
    outcome: asyncio.Future[Outcome] = field(compare=False)


class Batcher:
    """Runs one batch at a time, since each uses every thread.

    It never waits to fill a batch: one forms from what arrived while the last ran. Predictions go
    before masked passes, and otherwise passes go in order of arrival.
    """

    def __init__(self, observe: BatchObserver | None = None) -> None:
        self._observe = observe
        self._queues: dict[Backend, list[_Waiting]] = {}
        self._arrivals = itertools.count()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sufficio-model")
        self._worker: asyncio.Task[None] | None = None

    @property
    def queued(self) -> int:
        return sum(map(len, list(self._queues.values())))

    async def evaluate(self, backend: Backend, canvas: Canvas, probes: Sequence[Probe]) -> list[Outcome]:
        """If the caller is cancelled, its passes that have not started never run."""
        loop = asyncio.get_running_loop()
        items = [
            _Waiting(probe.keep is not None, next(self._arrivals), (canvas, probe), loop.create_future())
            for probe in probes
        ]
        for item in items:
            heapq.heappush(self._queues.setdefault(backend, []), item)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        try:
            return await asyncio.gather(*(item.outcome for item in items))
        finally:
            for item in items:
                item.outcome.cancel()

    async def close(self) -> None:
        if self._worker:
            await self._worker
        self._thread.shutdown()

    async def _drain(self) -> None:
        while self._queues:
            backend = min(self._queues, key=lambda candidate: self._queues[candidate][0])
            if batch := self._take(backend):
                await self._run(backend, batch)

    def _take(self, backend: Backend) -> list[_Waiting]:
        queue = self._queues[backend]
        batch: list[_Waiting] = []
        while queue and len(batch) < backend.max_batch:
            item = heapq.heappop(queue)
            if not item.outcome.done():
                batch.append(item)
        if not queue:
            del self._queues[backend]
        return batch

    async def _run(self, backend: Backend, batch: list[_Waiting]) -> None:
        passes = [item.work for item in batch]
        try:
            outcomes = await asyncio.wrap_future(self._thread.submit(self._timed_run, backend, passes))
        except Exception as error:
            if len(batch) > 1:
                # One by one, so that only the pass at fault fails.
                for item in batch:
                    await self._run(backend, [item])
            elif not batch[0].outcome.done():
                batch[0].outcome.set_exception(error)
            return
        for item, outcome in zip(batch, outcomes, strict=True):
            if not item.outcome.done():
                item.outcome.set_result(outcome)

    def _timed_run(self, backend: Backend, passes: list[Pass]) -> list[Outcome]:
        started = time.perf_counter()
        outcomes = backend.run(passes)
        if self._observe:
            self._observe(backend, len(passes), time.perf_counter() - started)
        return outcomes
