"""Holds up parts of an in-process server, so that a test of a busy one waits on events and never on the clock."""

import asyncio

from sufficio.runtime.batcher import Batcher


class Gate:
    """Searches, or else predictions, wait here until `open` is set. With `only`, just those that pass that test do."""

    def __init__(self, monkeypatch, *, searches, only=lambda metered: True):
        self.open, self._arrivals, run = asyncio.Event(), asyncio.Queue(), Batcher.run

        async def gated(batcher, metered, image, steps, urgency, advance=None, cost=None):
            if (advance is not None) == searches and only(metered):
                self._arrivals.put_nowait(None)
                await self.open.wait()
            return await run(batcher, metered, image, steps, urgency, advance, cost)

        monkeypatch.setattr(Batcher, "run", gated)

    async def reached_by(self, count):
        for _ in range(count):
            await self._arrivals.get()


async def first_to_end(tasks, count):
    """Waits until so many of the tasks have ended, and returns those."""
    while len(ended := [task for task in tasks if task.done()]) < count:
        await asyncio.wait(set(tasks) - set(ended), return_when=asyncio.FIRST_COMPLETED)
    return ended
