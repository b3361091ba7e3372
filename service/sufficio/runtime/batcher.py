"""Merges the passes of concurrent audits into batches."""

import asyncio
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import IntEnum

from sufficio.audit.probes import Canvas, Outcome, Probe
from sufficio.errors import UnavailableError
from sufficio.runtime.backend import Backend, Pass


class Urgency(IntEnum):
    PREDICTION = 0
    OCCLUSION_MAP = 1
    INLINE_SEARCH = 2
    SHADOW_PREDICTION = 3
    BACKGROUND_SEARCH = 4


@dataclass(frozen=True, eq=False)
class Runner:
    """A backend, and what to tell of each batch's size and seconds."""

    backend: Backend
    observe: Callable[[int, float], None]


@dataclass(eq=False)
class _Waiting:
    work: Pass = field(repr=False)
    outcome: asyncio.Future[Outcome]


class Batcher:
    """Runs one batch at a time, since each uses every thread. It never waits to fill one.

    The most urgent passes go first, in order of arrival, and never share a batch with less urgent ones. Those that
    nobody waits for run singly, so that a prediction that arrives meanwhile waits for one pass at most.
    """

    def __init__(self) -> None:
        self._queues: dict[tuple[Urgency, Runner], OrderedDict[int, _Waiting]] = {}
        self._arrivals = itertools.count()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sufficio-model")
        self._worker: asyncio.Task[None] | None = None

    @property
    def queued(self) -> int:
        return sum(map(len, list(self._queues.values())))

    async def evaluate(
        self, runner: Runner, canvas: Canvas, probes: Sequence[Probe], urgency: Urgency
    ) -> list[Outcome]:
        """If the caller is cancelled, its passes that have not started never run."""
        loop, key = asyncio.get_running_loop(), (urgency, runner)
        items = {next(self._arrivals): _Waiting((canvas, probe), loop.create_future()) for probe in probes}
        if items:
            self._queues.setdefault(key, OrderedDict()).update(items)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        try:
            return await asyncio.gather(*(item.outcome for item in items.values()))
        finally:
            for arrival, item in items.items():
                item.outcome.cancel()
                self._remove(key, arrival)

    async def close(self) -> None:
        if self._worker:
            await self._worker
        self._thread.shutdown()

    async def _drain(self) -> None:
        while self._queues:
            key = urgency, runner = min(self._queues, key=lambda key: (key[0], next(iter(self._queues[key]))))
            size = runner.backend.max_batch if urgency <= Urgency.INLINE_SEARCH else 1
            taken = dict(itertools.islice(self._queues[key].items(), size))
            for arrival in taken:
                self._remove(key, arrival)
            if batch := [item for item in taken.values() if not item.outcome.done()]:
                await self._run(runner, batch)

    def _remove(self, key: tuple[Urgency, Runner], arrival: int) -> None:
        if arrival in self._queues.get(key, ()):
            del self._queues[key][arrival]
            if not self._queues[key]:
                del self._queues[key]

    async def _run(self, runner: Runner, batch: list[_Waiting]) -> None:
        passes = [item.work for item in batch]
        try:
            outcomes = await asyncio.wrap_future(self._thread.submit(_timed_run, runner, passes))
        except Exception as error:
            for item in (item for item in batch if not item.outcome.done()):
                if len(batch) == 1 or isinstance(error, UnavailableError):
                    item.outcome.set_exception(error)
                else:
                    # One by one, so that only the pass at fault fails.
                    await self._run(runner, [item])
            return
        for item, outcome in zip(batch, outcomes, strict=True):
            if not item.outcome.done():
                item.outcome.set_result(outcome)


def _timed_run(runner: Runner, passes: list[Pass]) -> list[Outcome]:
    started = time.perf_counter()
    outcomes = runner.backend.run(passes)
    runner.observe(len(passes), time.perf_counter() - started)
    return outcomes
