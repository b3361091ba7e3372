"""One worker process, as the front process sees it."""

import asyncio
import itertools
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast
from weakref import WeakValueDictionary

from sufficio.audit.probes import Steps
from sufficio.auditing.request import AuditRequest
from sufficio.engine.decoding_pool import PixelBudget
from sufficio.engine.processes.channel import Channel
from sufficio.engine.processes.messages import BackendInWorkers, ModelAddress, WorkerOptions
from sufficio.engine.worker import Conclusion, PredictedImage, Result
from sufficio.runtime.batcher import CpuCost, MeteredBackend, Urgency


class WorkerProcess:
    """Making one starts it. `ended` is done, and `on_end` has been called, once its channel has closed.

    `pixels` are the budgets of live images and of candidates', which all workers share.
    """

    def __init__(
        self, options: WorkerOptions, pixels: Sequence[PixelBudget], on_end: Callable[["WorkerProcess"], None]
    ) -> None:
        self._options, self._pixels, self._on_end = options, pixels, on_end
        self._meters: WeakValueDictionary[int, MeteredBackend] = WeakValueDictionary()
        self.channel = Channel(self, self._end)
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.models: set[int] = set()
        self.loading = self.expected_searches = self.queued_passes = 0
        self.on_advance: dict[int, Callable[[], None]] = {}
        self._numbers = itertools.count()
        self._pixels_taken: dict[int, Callable[[], None]] = {}
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = _spawn(theirs.fileno(), options.model.backend_choice.threads)
        self.pid = self._process.pid

    @property
    def load(self) -> int:
        return self.channel.unanswered + self.expected_searches

    @property
    def resident_bytes(self) -> int:
        with suppress(OSError):
            return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return 0

    async def start(self) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self.channel, self._socket)
        await self.channel.call("start", self._options)

    async def load_model(self, key: int, folder: Path) -> None:
        self.loading += 1
        try:
            await self.channel.call("load", key, folder)
        finally:
            self.loading -= 1
        self.models.add(key)

    def unload_model(self, key: int) -> None:
        self.models.discard(key)
        self.channel.tell("unload", key)

    def address_of(self, name: str, metered: MeteredBackend) -> ModelAddress:
        if id(metered) not in self._meters:
            self._meters[id(metered)] = metered
        return cast(BackendInWorkers, metered.backend).key, name, id(metered)

    async def predict(
        self, name: str, metered: MeteredBackend, request: AuditRequest, urgency: Urgency
    ) -> "ProcessJob":
        number = next(self._numbers)
        answer = self.channel.call("predict", number, self.address_of(name, metered), request, int(urgency))
        request.image, request.region_mask = b"", None
        try:
            return ProcessJob(self, number, name, await answer)
        except asyncio.CancelledError:
            # Its answer may have been on the way.
            self.channel.post("forget", number)
            raise

    def kill(self) -> None:
        self._process.kill()

    async def stop(self) -> str:
        """Ends it, if it still runs, and says how it ended."""
        self.kill()
        status = await asyncio.to_thread(self._process.wait)
        if status == -signal.SIGKILL:
            return "was killed (SIGKILL), as happens when memory runs out"
        return f"ended with exit status {status}" if status >= 0 else f"died ({signal.strsignal(-status)})"

    # The worker's own calls and notes.

    def advance(self, number: int) -> None:
        if number in self.on_advance:
            self.on_advance[number]()

    def count_batch(self, meter: int, size: int, seconds: float) -> None:
        if metered := self._meters.get(meter):
            metered.observe(size, seconds)

    def log(self, logger: str, level: int, message: str) -> None:
        logging.getLogger(logger).log(level, "%s", message)

    async def take_pixels(self, ticket: int, for_candidate: bool, pixels: int) -> None:
        self._pixels_taken[ticket] = await self._pixels[for_candidate].take(pixels)

    def give_back_pixels(self, ticket: int) -> None:
        if ticket in self._pixels_taken:
            self._pixels_taken.pop(ticket)()

    def _end(self, error: Exception | None) -> None:
        # Before the socket closes, which a live worker would take for the end of the server.
        self.kill()
        for ticket in list(self._pixels_taken):
            self.give_back_pixels(ticket)
        self._on_end(self)
        self.ended.set_result(None)


class ProcessJob:
    """A `Job` whose image is in a worker process. Its conclusions have a heat map only if the request asked for it."""

    def __init__(self, worker: WorkerProcess, number: int, name: str, predicted: PredictedImage) -> None:
        self._worker, self._number, self._name, self.predicted = worker, number, name, predicted
        self._is_expected = False

    def __del__(self) -> None:
        if self.predicted.search.budget:
            self._worker.channel.post("forget", self._number)

    def expect_search(self) -> Callable[..., None]:
        self._is_expected = True
        self._worker.expected_searches += 1
        return self._stop_expecting

    async def search(
        self,
        metered: MeteredBackend,
        urgency: Urgency,
        advance: Callable[[], None] | None = None,
        *,
        with_input: bool = False,
    ) -> Conclusion:
        self._stop_expecting()
        worker, number, address = self._worker, self._number, self._worker.address_of(self._name, metered)
        if advance:
            worker.on_advance[number] = advance
        try:
            searched = await worker.channel.call("search", number, address, int(urgency), with_input)
        finally:
            worker.on_advance.pop(number, None)
        return cast(Conclusion, searched)

    async def run(self, metered: MeteredBackend, steps: Steps[Result], urgency: Urgency, cost: CpuCost) -> Result:
        address = self._worker.address_of(self._name, metered)
        try:
            with cost.on_this_thread():
                probes = next(steps)
            while True:
                with cost.on_this_thread():
                    answer = self._worker.channel.call("evaluate", address, probes, int(urgency))
                outcomes, seconds = await answer
                cost.seconds += seconds
                with cost.on_this_thread():
                    probes = steps.send(outcomes)
        except StopIteration as stop:
            return cast(Result, stop.value)

    def _stop_expecting(self, *_: object) -> None:
        self._worker.expected_searches -= self._is_expected
        self._is_expected = False


def _spawn(descriptor: int, threads: int) -> "subprocess.Popen[bytes]":
    """A new interpreter, which finds modules where this one does. A fork would share gRPC's and CUDA's state."""
    command = [sys.executable, "-P", "-m", __package__, str(descriptor)]
    variables = {"OMP_NUM_THREADS": str(threads)} | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # These reach a whole process group or cgroup, and only the front may act on them: it needs its workers to drain.
    # A worker inherits the mask, and so is deaf to them from its first instruction.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    try:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, pass_fds=[descriptor], env=variables
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
