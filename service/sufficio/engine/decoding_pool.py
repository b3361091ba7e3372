"""Decodes off the event loop, with a bound on the pixels being decoded at once."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

Result = TypeVar("Result")
# Waits until there is room for so many pixels, and returns the function that gives it back.
TakePixels = Callable[[int], Awaitable[Callable[[], None]]]

SMALL_PIXELS = 1_000_000


class PixelBudget:
    """Large images take turns within the limit, and one over the limit runs alone."""

    def __init__(self, limit: int) -> None:
        self._limit, self.taken = limit, 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def take(self, pixels: int) -> Callable[[], None]:
        # The lock is first come, first served, so a very large image is not passed over for ever.
        async with self._turn:
            while self.taken and self.taken + pixels > self._limit:
                self._freed.clear()
                await self._freed.wait()
            self.taken += pixels
        return partial(self._give_back, pixels)

    def _give_back(self, pixels: int) -> None:
        self.taken -= pixels
        self._freed.set()


def pixel_budgets(megapixels: int) -> tuple[PixelBudget, PixelBudget]:
    """A server's: one for live images, and one for its candidates'."""
    return PixelBudget(megapixels * 10**6), PixelBudget(megapixels * 10**6)


class DecodingPool:
    """Small images have threads of their own, so they never wait behind a large one."""

    def __init__(self, threads: int, take_pixels: TakePixels) -> None:
        self._small = ThreadPoolExecutor(threads, thread_name_prefix="sufficio-decode")
        self._large = ThreadPoolExecutor(threads, thread_name_prefix="sufficio-decode-large")
        self._take_pixels = take_pixels

    async def run(self, work: Callable[[], Result], pixels: int = 0) -> Result:
        if pixels <= SMALL_PIXELS:
            return await asyncio.wrap_future(self._small.submit(work))
        give_back, loop = await self._take_pixels(pixels), asyncio.get_running_loop()
        running = self._large.submit(work)
        # The thread goes on if the caller is cancelled, so it is the thread's end that frees the pixels.
        running.add_done_callback(lambda _: loop.call_soon_threadsafe(give_back))
        return await asyncio.wrap_future(running)

    def close(self) -> None:
        self._small.shutdown(cancel_futures=True)
        self._large.shutdown(cancel_futures=True)


class DecodingPools:
    """Candidates have a pool of their own, so that no live image waits for a thread or for its share of the pixels."""

    def __init__(self, threads: int, for_live: TakePixels, for_candidates: TakePixels) -> None:
        self.live, self.candidates = DecodingPool(threads, for_live), DecodingPool(1, for_candidates)

    def close(self) -> None:
        self.live.close()
        self.candidates.close()
