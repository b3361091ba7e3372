"""Decodes off the event loop, with a bound on the pixels being decoded at once."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

SMALL_PIXELS = 1_000_000


class DecodingPool:
    """Large images take turns within the limit, and one over the limit runs alone.

    Small ones have threads of their own, so they never wait behind a large one.
    """

    def __init__(self, threads: int, pixel_limit: int) -> None:
        self._small = ThreadPoolExecutor(threads, thread_name_prefix="sufficio-decode")
        self._large = ThreadPoolExecutor(threads, thread_name_prefix="sufficio-decode-large")
        self._limit = pixel_limit
        self._pixels = 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def run(self, work: Callable[[], Result], pixels: int = 0) -> Result:
        if pixels <= SMALL_PIXELS:
            return await asyncio.wrap_future(self._small.submit(work))
        # The lock is first come, first served, so a very large image is not passed over for ever.
        async with self._turn:
            while self._pixels and self._pixels + pixels > self._limit:
                self._freed.clear()
                await self._freed.wait()
            self._pixels += pixels
        loop = asyncio.get_running_loop()
        running = self._large.submit(work)
        # The thread goes on if the caller is cancelled, so it is the thread's end that frees the pixels.
        running.add_done_callback(lambda _: loop.call_soon_threadsafe(self._release, pixels))
        return await asyncio.wrap_future(running)

    def close(self) -> None:
        self._small.shutdown(cancel_futures=True)
        self._large.shutdown(cancel_futures=True)

    def _release(self, pixels: int) -> None:
        self._pixels -= pixels
        self._freed.set()
