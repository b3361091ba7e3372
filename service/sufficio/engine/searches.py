"""Decides which searches run, and when.

Nothing here can see an image or its prediction, and a monitored search that has started is never stopped. So the
searches that finish are a fair sample of the traffic, however many are shed.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from sufficio.auditing.request import Audit
from sufficio.engine.draining import finish_or_cancel


@dataclass(eq=False)
class Search:
    """`work` should call `advance` after each round. `seconds` is what it is expected to take."""

    work: Callable[["Search"], Awaitable[Audit]]
    seconds: float
    inline: bool
    started: bool = False
    advanced: float = field(default_factory=time.monotonic)
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[Audit] = field(init=False)

    def advance(self) -> None:
        self.advanced = time.monotonic()


class SearchQueue:
    """Only `slots` inline searches and as many background ones run at once, so that each ends soon."""

    def __init__(self, slots: int, most: int, max_wait: float) -> None:
        self._slots, self._most, self._max_wait = slots, most, max_wait
        self._searches: list[Search] = []
        self._release: asyncio.Future[None] | None = None

    def __len__(self) -> int:
        return len(self._searches)

    def submit(self, search: Search, deadline: float = math.inf) -> bool:
        """False if the search is shed: the queue is full, or its turn would come too late."""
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

    async def wait_for(self, search: Search, deadline: float) -> None:
        """Returns when it ends, at the deadline, or once it has stood still for too long."""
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

    async def _run(self, search: Search) -> Audit:
        await search.turn.wait()
        return await search.work(search)

    def _evict_one(self) -> bool:
        waiting = [other for other in self._searches if not (other.inline or other.started)]
        if waiting:
            waiting[-1].task.cancel()
            self._searches.remove(waiting[-1])
        return bool(waiting)

    def _leave(self, search: Search) -> None:
        if search in self._searches:
            self._searches.remove(search)
        self._fill_slots()

    def _fill_slots(self) -> None:
        for inline in (True, False):
            for search in [each for each in self._searches if each.inline is inline][: self._slots]:
                if not search.started:
                    search.started = True
                    search.advance()
                    search.turn.set()
