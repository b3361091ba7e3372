"""Follows the URLs among a server's paths. Each has a mirror in the cache, which is then served as a local path is."""

import asyncio
import logging
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from sufficio.bundle.versions import ServedName
from sufficio.errors import SufficioError
from sufficio.stores.mirror import Mirror
from sufficio.urls import as_url

_log = logging.getLogger(__name__)

# A look at a store costs money and its owner's patience, so it is this much rarer than one at a disk.
_RARER = 5
_LONGEST_WAIT_SECONDS = 120


class FollowedStores:
    """Making one downloads what the URLs hold. `paths` are those given, with each URL's mirror in its place."""

    def __init__(self, locations: Sequence[Path | str], reload_seconds: float) -> None:
        self._seconds = reload_seconds
        given = [Mirror(url) if (url := as_url(each)) else Path(each) for each in dict.fromkeys(locations)]
        self.paths = [each.path if isinstance(each, Mirror) else each for each in given]
        self._asked = {each: asyncio.Event() for each in given if isinstance(each, Mirror)}

    def failures(self, served: dict[str, list[Path]]) -> dict[str, set[SufficioError]]:
        """By name, why a model is behind its store. `served` has the folders of each name that is known."""
        failures: dict[str, set[SufficioError]] = {}
        for mirror in self._asked:
            for path, error in mirror.failures.items():
                for name in {ServedName.at(path).name, *(name for name in served if path in served[name])}:
                    failures.setdefault(name, set()).add(error)
            for name, folders in served.items() if (outage := mirror.outage) else ():
                is_named = name == mirror.path.name and ServedName(mirror.path).has_file
                if outage and (is_named or any(each.is_relative_to(mirror.path) for each in folders)):
                    failures.setdefault(name, set()).add(outage)
        return failures

    def look_now(self) -> None:
        for asked in self._asked.values():
            asked.set()

    async def follow(self, looked: Callable[[bool], None]) -> None:
        """Calls `looked` after each look, with whether it was asked for."""
        await asyncio.gather(*(self._follow(mirror, asked, looked) for mirror, asked in self._asked.items()))

    async def _follow(self, mirror: Mirror, asked: asyncio.Event, looked: Callable[[bool], None]) -> None:
        wait = usual = _RARER * self._seconds
        took = 0.0
        while True:
            with suppress(TimeoutError):
                # Uneven, so that replicas that started together do not ask together.
                await asyncio.wait_for(asked.wait(), wait * random.uniform(0.8, 1.2) or None)
            at_once, started = asked.is_set(), time.monotonic()
            asked.clear()
            await _look_in_background(mirror, at_once)
            looked(at_once)
            took_before, took = took, time.monotonic() - started
            if mirror.is_settling:
                wait = self._seconds
            elif usual:
                # A store that is down, or slow to list, is asked less often. One slow look is only a download.
                longer = 2 * wait if mirror.outage or mirror.is_retrying else _RARER * min(took, took_before)
                wait = max(usual, min(longer, _LONGEST_WAIT_SECONDS))


async def _look_in_background(mirror: Mirror, at_once: bool) -> None:
    """On a daemon thread, so that a store that hangs holds up neither the other work nor the server's exit."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def look() -> None:
        try:
            mirror.look(at_once=at_once)
        except Exception:
            _log.exception("cannot follow %s, so what was served stays", mirror.location)
        done.set_result(None)

    threading.Thread(target=look, name="store", daemon=True).start()
    await asyncio.wrap_future(done)
