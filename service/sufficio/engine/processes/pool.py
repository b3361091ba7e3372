"""Keeps a server's worker processes up and holding its models, and gives each request to the least busy."""

import asyncio
import itertools
import logging
import pickle
import time
import weakref
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import Bundle
from sufficio.engine.decoding_pool import pixel_budgets
from sufficio.engine.processes.bundle_copies import BundleCopies
from sufficio.engine.processes.channel import WorkerLostError
from sufficio.engine.processes.messages import WorkerOptions
from sufficio.engine.processes.process import ProcessJob, WorkerProcess
from sufficio.engine.settings import EngineSettings
from sufficio.errors import BundleError, SetupError, SufficioError, UnavailableError
from sufficio.monitor.metrics.workers import WorkerMetrics
from sufficio.runtime.batcher import MeteredBackend, Urgency

_log = logging.getLogger(__name__)

# A worker that is asked for its report so many times, a second apart, and never answers, is killed.
_BEAT_SECONDS, _MOST_SILENT_BEATS = 1.0, 60
# The pause before a worker is replaced: none at first, then doubling, until one has been up for a while.
_FIRST_PAUSE, _LONGEST_PAUSE, _STEADY_SECONDS = 0.5, 30.0, 10.0


class WorkerPool:
    """A `Worker` made of `--workers` processes, which run inside its `async with`. `changed` is set with `is_up`."""

    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self.pixels = pixel_budgets(settings.decode_megapixels)
        self.changed = asyncio.Event()
        # Replaced whole, since the metrics' thread reads it.
        self._up: tuple[WorkerProcess, ...] = ()
        self._running: set[WorkerProcess] = set()
        self._keepers: list[asyncio.Task[None]] = []
        self._folders: dict[int, Path] = {}
        self._fatal: set[Path] = set()
        self._keys, self._turns = itertools.count(), itertools.count()
        self.metrics = WorkerMetrics(lambda: len(self._up), lambda: sum(each.resident_bytes for each in self._up))

    async def __aenter__(self) -> Self:
        self._loop, self._copies, settings = asyncio.get_running_loop(), BundleCopies(), self._settings
        level, advance_seconds = logging.getLogger("sufficio").getEffectiveLevel(), settings.max_search_wait / 8
        self._options = WorkerOptions(
            settings.model_options, settings.kept_images, advance_seconds, level, self._copies.root
        )
        started = await asyncio.gather(*(self._start_one() for _ in range(settings.workers)), return_exceptions=True)
        if failure := next((each for each in started if isinstance(each, BaseException)), None):
            await self.__aexit__()
            raise failure
        self._keepers = [asyncio.create_task(self._keep_up(cast(WorkerProcess, each))) for each in started]
        return self

    async def __aexit__(self, *_: object) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, *(worker.stop() for worker in self._running), return_exceptions=True)
        self._copies.close()

    @property
    def is_up(self) -> bool:
        return bool(self._up)

    @property
    def queued_passes(self) -> int:
        return sum(worker.queued_passes for worker in self._up)

    async def predict(
        self, model: LoadedModel, metered: MeteredBackend, request: AuditRequest, urgency: Urgency
    ) -> ProcessJob:
        return await self._least_busy().predict(model.name, metered, request, urgency)

    def load(self, bundle: Bundle) -> LoadedModel:
        """Has every worker load a bundle, and returns a model that describes it. They unload it once that is dropped.

        It blocks, so call it from another thread than the event loop's.
        """
        key = next(self._keys)
        try:
            copy = self._copies.add(key, bundle)
            loading = asyncio.run_coroutine_threadsafe(self._load(key, copy, bundle.folder), self._loop)
            model: LoadedModel = pickle.loads(loading.result())
        except BaseException:
            self._unload_soon(key)
            raise
        model.bundle = replace(model.bundle, folder=bundle.folder)
        weakref.finalize(model.backend, self._unload_soon, key)
        return model

    def _least_busy(self) -> WorkerProcess:
        if not self._up:
            raise UnavailableError("no worker process is up, and they are being replaced; try again, or see the log")
        # Equals take turns.
        first = next(self._turns) % len(self._up)
        return min(self._up[first:] + self._up[:first], key=lambda worker: worker.load)

    async def _load(self, key: int, copy: Path, folder: Path) -> bytes:
        # One goes first, so that a bundle that brings it down leaves the others, and a GPU's engine is built once.
        first = self._least_busy()
        try:
            await first.load_model(key, copy)
            description: bytes = await first.channel.call("describe", key)
            while lacking := [worker for worker in self._up if key not in worker.models]:
                ends = await asyncio.gather(*(each.load_model(key, copy) for each in lacking), return_exceptions=True)
                for end in ends:
                    if isinstance(end, BaseException) and not isinstance(end, WorkerLostError):
                        raise end
        except WorkerLostError:
            # The first death may be chance, and a server tries such an error again by itself.
            kind = BundleError if folder in self._fatal else UnavailableError
            self._fatal.add(folder)
            how = await first.stop()
            raise kind(f"while loading {folder}, a worker process {how}; each worker holds every model") from None
        except (SufficioError, OSError) as error:
            error.args = (str(error).replace(str(copy), str(folder)),)
            raise
        self._fatal.discard(folder)
        self._folders[key] = copy
        return description

    def _unload_soon(self, key: int) -> None:
        """From any thread, and also once the server has stopped."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._unload, key)

    def _unload(self, key: int) -> None:
        self._folders.pop(key, None)
        for worker in self._running:
            worker.unload_model(key)
        self._copies.remove(key)

    async def _start_one(self) -> WorkerProcess:
        """Starts a worker, and counts it as up once it holds every model."""
        try:
            worker = WorkerProcess(self._options, self.pixels, self._take_out)
        except OSError as error:
            raise SetupError(f"cannot start a worker process: {error}") from error
        self._running.add(worker)
        try:
            await worker.start()
            while lacking := self._folders.keys() - worker.models:
                await self._catch_up(worker, min(lacking))
            if worker.ended.done():
                raise WorkerLostError
        except Exception as error:
            how = await worker.stop()
            self._running.discard(worker)
            cause = f"it {how}; its own messages are above" if isinstance(error, WorkerLostError) else error
            raise SetupError(f"a worker process could not start: {cause}") from error
        self._up = (*self._up, worker)
        self.changed.set()
        return worker

    async def _catch_up(self, worker: WorkerProcess, key: int) -> None:
        try:
            await worker.load_model(key, self._folders[key])
        except Exception:
            if key in self._folders:
                raise
        if key not in self._folders:
            # It was unloaded meanwhile.
            worker.unload_model(key)

    def _take_out(self, worker: WorkerProcess) -> None:
        self._up = tuple(each for each in self._up if each is not worker)
        self.changed.set()

    async def _keep_up(self, worker: WorkerProcess) -> None:
        pause = 0.0
        while True:
            since = time.monotonic()
            await self._watch(worker)
            how = await worker.stop()
            self._running.discard(worker)
            self.metrics.restarts.inc()
            if time.monotonic() - since >= _STEADY_SECONDS:
                pause = 0.0
            problem = f"worker process {worker.pid} {how}"
            while True:
                _log.error("%s; starting another%s", problem, f" in {pause:g} s" if pause else "")
                await asyncio.sleep(pause)
                pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
                try:
                    worker = await self._start_one()
                    break
                except SetupError as error:
                    self.metrics.restarts.inc()
                    problem = str(error)
            _log.info("worker process %d is up", worker.pid)

    async def _watch(self, worker: WorkerProcess) -> None:
        """Returns when the worker has ended. Its reports also carry the notes that no other message has."""
        cpu_seconds = 0.0
        with suppress(WorkerLostError):
            while not worker.ended.done():
                report, silent_beats = worker.channel.call("report"), 0
                # Nobody reads the error of one that is under way when the server stops.
                report.add_done_callback(asyncio.Future.exception)
                while not (await asyncio.wait([report], timeout=_BEAT_SECONDS))[0]:
                    # A runtime may keep Python's lock for as long as it loads a model.
                    silent_beats = 0 if worker.loading else silent_beats + 1
                    if silent_beats == _MOST_SILENT_BEATS:
                        _log.error("worker process %d has stopped answering, so it is killed", worker.pid)
                        worker.kill()
                before, (worker.queued_passes, cpu_seconds) = cpu_seconds, report.result()
                self.metrics.cpu_seconds.inc(cpu_seconds - before)
                await asyncio.wait([worker.ended], timeout=_BEAT_SECONDS)
