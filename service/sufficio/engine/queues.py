"""The bounded queues in which a server's requests wait for their prediction, and then for their search."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sufficio.engine.decoding_pool import DecodingPools
from sufficio.engine.local_worker import LocalWorker
from sufficio.engine.settings import EngineSettings
from sufficio.engine.worker import Conclusion, Worker
from sufficio.errors import OverloadedError
from sufficio.runtime.batcher import Batcher

_ADVICE = "try again after a pause, or add replicas"


class RequestQueue:
    """Bounds the requests waiting for a prediction, in number and in bytes."""

    def __init__(self, most_requests: int, most_bytes: int) -> None:
        self._most_requests, self._most_bytes = most_requests, most_bytes
        self.requests = self.bytes = 0

    def check_room(self, count: int = 1, bytes_each: int = 0) -> None:
        """There is room for all of a batch, or none. One that is alone may have any size, or it could never enter."""
        if self.requests and self.requests + count > self._most_requests:
            raise OverloadedError(f"{self.requests} requests are already waiting for a prediction; {_ADVICE}")
        if self.bytes and bytes_each and self.bytes + count * bytes_each > self._most_bytes:
            raise OverloadedError(f"{self.bytes >> 20} MB of requests are already waiting; {_ADVICE}")

    def take_slots(self, count: int, bytes_each: int) -> list["QueueSlot"]:
        self.check_room(count, bytes_each)
        self.requests += count
        self.bytes += count * bytes_each
        return [QueueSlot(self, bytes_each) for _ in range(count)]

    def take_slot(self, size: int = 0) -> "QueueSlot":
        return self.take_slots(1, size)[0]


@dataclass
class QueueSlot:
    """The room that one request holds in a `RequestQueue`. Closing it gives the room back, once."""

    queue: RequestQueue | None
    size: int

    def close(self, *_: object) -> None:
        if self.queue:
            self.queue.requests -= 1
            self.queue.bytes -= self.size
        self.queue = None


@dataclass(eq=False)
class QueuedSearch:
    """A search that is waiting or running. It is expected to take `seconds`, and `inline` says that a caller waits.

    `work` is given this object, and must call `advance` as it gets on.
    """

    work: Callable[["QueuedSearch"], Awaitable[Conclusion]]
    seconds: float
    inline: bool
    started: bool = False
    advanced: float = field(default_factory=time.monotonic)
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[Conclusion] = field(init=False)

    def advance(self) -> None:
        self.advanced = time.monotonic()


class SearchQueue:
    """Decides which searches run, and when. At most `slots` inline ones and as many background ones run at once.

    It cannot see an image or its prediction, and a monitored search that has started is never stopped. So the searches
    that finish are a fair sample of the traffic, however many are shed.
    """

    def __init__(self, slots: int, most: int, max_wait: float) -> None:
        self._slots, self._most, self._max_wait = slots, most, max_wait
        self._searches: list[QueuedSearch] = []
        self._release: asyncio.Future[None] | None = None

    def __len__(self) -> int:
        return len(self._searches)

    def submit(self, search: QueuedSearch, deadline: float = math.inf) -> bool:
        """Queues a search. Returns False, which sheds it, if the queue is full or its turn would come too late."""
        ahead = [other for other in self._searches if other.inline or not search.inline]
        if len(ahead) >= self._slots:
            wait = sum(other.seconds / (2 if other.started else 1) for other in ahead)
            if wait > self._max_wait or time.monotonic() + wait + search.seconds * self._slots > deadline:
                return False
        if len(self._searches) >= self._most and not (search.inline and self._evict_one()):
            return False
        self._searches.append(search)
        search.task = asyncio.create_task(self._run(search))
        search.task.add_done_callback(lambda _: self._leave(search))
        self._fill_slots()
        return True

    async def wait_for(self, search: QueuedSearch, deadline: float) -> None:
        """Waits for a search to end. Gives up at the deadline, or once it has stood still for too long."""
        release = self._released()
        while not (search.task.done() or release.done()):
            seconds = min(deadline, search.advanced + self._max_wait) - time.monotonic()
            if seconds <= 0:
                return
            either: list[asyncio.Future[Any]] = [search.task, release]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)

    def release_callers(self) -> None:
        """From now on nobody waits for a search, so that a stopping server answers everyone in time."""
        if not self._released().done():
            self._released().set_result(None)

    async def close(self, seconds: float) -> None:
        await finish_or_cancel((search.task for search in self._searches), seconds)

    def _released(self) -> asyncio.Future[None]:
        self._release = self._release or asyncio.get_running_loop().create_future()
        return self._release

    async def _run(self, search: QueuedSearch) -> Conclusion:
        await search.turn.wait()
        return await search.work(search)

    def _evict_one(self) -> bool:
        waiting = [other for other in self._searches if not (other.inline or other.started)]
        if waiting:
            waiting[-1].task.cancel()
            self._searches.remove(waiting[-1])
        return bool(waiting)

    def _leave(self, search: QueuedSearch) -> None:
        if search in self._searches:
            self._searches.remove(search)
        # A task keeps its cancellation until asked, whose frames would hold the image until a garbage collection.
        with suppress(asyncio.CancelledError):
            search.task.exception()
        self._fill_slots()

    def _fill_slots(self) -> None:
        for inline in (True, False):
            for search in [each for each in self._searches if each.inline is inline][: self._slots]:
                if not search.started:
                    search.started = True
                    search.advance()
                    search.turn.set()


class ModelQueues:
    """The queues and the worker of the models that compete for one resource.

    Local models share the cores, and so one of these. Each remote model has its own, so that a slow one holds up, sheds
    and refuses only its own requests. Shadow traffic never takes a caller's room.

    With `processes`, they are the worker, and the batcher here only knows whether there is live work.
    """

    def __init__(self, settings: EngineSettings, decoding: DecodingPools, processes: Worker | None = None) -> None:
        self.predictions = RequestQueue(settings.max_queue, settings.max_queue_megabytes * 2**20)
        self.shadow_predictions = RequestQueue(settings.max_queue, settings.max_queue_megabytes * 2**19)
        self.batchers = settings.workers if processes else 1
        slots = settings.search_slots * self.batchers
        self.searches = SearchQueue(slots, settings.max_searches, settings.max_search_wait)
        self.batcher = Batcher()
        self.worker = processes or LocalWorker(self.batcher, decoding, settings.kept_images)


async def finish_or_cancel(running: Iterable[asyncio.Task[Any]], seconds: float) -> None:
    """Gives a stopping server's tasks so long to finish, and cancels the rest."""
    if tasks := list(running):
        await asyncio.wait(tasks, timeout=max(seconds, 0))
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
