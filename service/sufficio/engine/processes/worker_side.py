"""What a worker process does for the front: it holds the models, and puts a `LocalWorker` behind the channel."""

import asyncio
import copy
import gc
import io
import itertools
import logging
import os
import pickle
import shutil
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from sufficio.audit.probes import MaskableImage, Outcome, Probe
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.engine.decoding_pool import DecodingPools
from sufficio.engine.local_worker import LocalJob, LocalWorker
from sufficio.engine.processes.channel import Channel
from sufficio.engine.processes.messages import BackendInWorkers, ModelAddress, WorkerOptions
from sufficio.engine.worker import Conclusion, PredictedImage
from sufficio.runtime.allocator import release_free_memory, return_large_buffers_to_the_system
from sufficio.runtime.batcher import Batcher, CpuCost, MeteredBackend, Urgency
from sufficio.runtime.region_segmenter import RegionSegmenter

_NO_HEAT_MAP = np.zeros((0, 0), np.float32)


class WorkerSide:
    """Its public methods are the calls and notes that a `WorkerProcess` sends. `start` comes first."""

    def __init__(self) -> None:
        self.channel = Channel(self, self._exit)
        self._batcher = Batcher()
        self._models: dict[int, LoadedModel] = {}
        self._addressed: dict[ModelAddress, tuple[LoadedModel, MeteredBackend]] = {}
        # With whether its caller wants the heat map.
        self._jobs: dict[int, tuple[LocalJob, bool]] = {}
        self._tickets = itertools.count()
        self._copies: Path | None = None

    async def start(self, options: WorkerOptions) -> None:
        return_large_buffers_to_the_system()
        gc.freeze()
        logging.basicConfig(handlers=[_LogForwarder(self.channel)])
        logging.captureWarnings(True)
        logging.getLogger("sufficio").setLevel(options.log_level)
        self._options, self._copies, self._threads = options, options.copies, options.model.backend_choice.threads
        decoding = DecodingPools(self._threads, partial(self._take_pixels, False), partial(self._take_pixels, True))
        self._worker = LocalWorker(self._batcher, decoding, options.kept)

    async def report(self) -> tuple[int, float]:
        """The passes that are queued, and the CPU seconds so far."""
        return self._batcher.queued, time.process_time()

    async def load(self, key: int, folder: Path) -> None:
        def load() -> LoadedModel:
            model = LoadedModel(open_bundle(folder), self._options.model)
            model.warm_up()
            release_free_memory()
            return model

        self._models[key] = await asyncio.to_thread(load)

    async def describe(self, key: int) -> bytes:
        """The model, pickled without what runs it."""
        pickled = io.BytesIO()
        await asyncio.to_thread(_DescriptionPickler(pickled, key, self._models[key]).dump, self._models[key])
        return pickled.getvalue()

    def unload(self, key: int) -> None:
        self._addressed = {address: each for address, each in self._addressed.items() if address[0] != key}
        if self._models.pop(key, None):
            asyncio.get_running_loop().run_in_executor(None, release_free_memory)

    async def predict(self, number: int, address: ModelAddress, request: AuditRequest, urgency: int) -> PredictedImage:
        with self._batcher.live_work(Urgency(urgency)):
            job = await self._worker.predict(*self._model_at(address), request, Urgency(urgency))
        if job.predicted.search.budget:
            self._jobs[number] = job, request.return_heat_map
        return replace(job.predicted, unsearched=_for_sending(job.predicted.unsearched, request.return_heat_map))

    async def search(self, number: int, address: ModelAddress, urgency: int, with_input: bool) -> Conclusion:
        (job, with_heat_map), told = self._jobs[number], time.monotonic()

        def advance() -> None:
            nonlocal told
            if time.monotonic() - told >= self._options.advance_seconds:
                told = time.monotonic()
                self.channel.tell("advance", number)

        searched = await job.search(self._model_at(address)[1], Urgency(urgency), advance, with_input=with_input)
        return _for_sending(searched, with_heat_map)

    async def evaluate(
        self, address: ModelAddress, probes: Sequence[Probe], urgency: int
    ) -> tuple[list[Outcome], float]:
        """Runs probes that bring their own images. Also gives their CPU seconds."""
        metered, image, cost = self._model_at(address)[1], cast(MaskableImage, probes[0].image), CpuCost()
        with self._batcher.live_work(Urgency(urgency)):
            return await self._batcher.evaluate(metered, image, probes, Urgency(urgency), cost), cost.seconds

    def forget(self, number: int) -> None:
        self._jobs.pop(number, None)

    def _model_at(self, address: ModelAddress) -> tuple[LoadedModel, MeteredBackend]:
        if address not in self._addressed:
            key, name, meter = address
            model = copy.copy(self._models[key])
            model.name = name
            observe = partial(self.channel.post, "count_batch", meter)
            self._addressed[address] = model, MeteredBackend(model.backend, observe, self._threads)
        return self._addressed[address]

    async def _take_pixels(self, for_candidate: bool, pixels: int) -> Callable[[], None]:
        give_back = partial(self.channel.tell, "give_back_pixels", ticket := next(self._tickets))
        try:
            await self.channel.call("take_pixels", ticket, for_candidate, pixels)
        except asyncio.CancelledError:
            # They may have been granted meanwhile.
            give_back()
            raise
        return give_back

    def _exit(self, error: Exception | None) -> None:
        """At once: nobody is left to take an answer, and a thread may be in a long run of the model."""
        if error and not isinstance(error, OSError):
            traceback.print_exception(error)
            os._exit(1)
        if self._copies:
            # The front was killed, and could not clear up.
            shutil.rmtree(self._copies, ignore_errors=True)
        os._exit(0)


class _LogForwarder(logging.Handler):
    """Has the front print this process's messages, so that they have its format."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel, self._loop = channel, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        self._loop.call_soon_threadsafe(self._channel.tell, "log", record.name, record.levelno, self.format(record))

    def format(self, record: logging.LogRecord) -> str:
        return logging.Formatter().format(record)


class _DescriptionPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, key: int, model: LoadedModel) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._key, self._backend = key, model.backend

    def reducer_override(self, obj: Any) -> Any:
        if obj is self._backend:
            return BackendInWorkers, (self._key, obj.max_batch)
        return (type(None), ()) if isinstance(obj, RegionSegmenter) else NotImplemented


def _for_sending(conclusion: Conclusion, with_heat_map: bool) -> Conclusion:
    """The heat map would be nearly all of the message, and the front needs it only for a caller who asks."""
    if with_heat_map:
        return conclusion
    attribution = replace(conclusion.audit.attribution, heat_map=_NO_HEAT_MAP)
    return replace(conclusion, audit=replace(conclusion.audit, attribution=attribution))
