"""Bounds the requests that are still arriving, on all of a server's ports together: in time, number and bytes."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from sufficio.errors import OverloadedError, UploadTimeoutError
from sufficio.inputs.decoding import MAX_BYTES
from sufficio.runtime.allocator import release_free_memory

# Room for an image and a mask, and for our own clear refusal of one that is somewhat too large.
MAX_REQUEST_BYTES = 2 * MAX_BYTES + 2**20
MOST_UPLOADS = 1024

_LARGE_BYTES, _SLOW_SECONDS = 2**20, 1
# About what a connection costs, apart from its request.
_CONNECTION_BYTES = 2**17
# Memory is handed back once so much has come in large, slow or dropped uploads, and no more has for so long.
_BURST_BYTES, _QUIET_SECONDS = 32 * 2**20, 2


@dataclass(eq=False)
class Upload:
    """A request that is still arriving, of which `held` bytes are in memory."""

    deadline: asyncio.Timeout
    started: float = field(default_factory=time.monotonic)
    held: int = 0
    is_dropped: bool = False

    @property
    def is_slow(self) -> bool:
        return time.monotonic() - self.started > _SLOW_SECONDS


class Uploads:
    """Lets every upload start at once, and drops some when there are too many or they hold too much.

    An upload holds no place in a queue, so callers that stall keep nobody waiting.
    """

    def __init__(self, most_seconds: float, most_bytes: int) -> None:
        self._most_seconds, self._most_bytes = most_seconds, most_bytes
        # Oldest first.
        self._timed: dict[Upload, None] = {}
        self._holding: set[Upload] = set()
        self.bytes = self._burst_bytes = 0
        self._release: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._timed)

    @property
    def room(self) -> int:
        return self._most_bytes - self.bytes

    @asynccontextmanager
    async def receiving(self, *, may_be_idle: bool = False) -> AsyncIterator[Upload]:
        """Goes around the reading of one request. One that `may_be_idle` is bounded only in bytes."""
        upload = Upload(asyncio.timeout(None))
        try:
            async with upload.deadline:
                if not may_be_idle:
                    self._start_clock(upload)
                yield upload
        except TimeoutError:
            if upload.is_dropped:
                raise OverloadedError(
                    "too much is being uploaded at once; try again after a pause, send smaller images, or add replicas"
                ) from None
            raise UploadTimeoutError(
                f"the request did not arrive whole within {self._most_seconds:g} s; send a smaller image, "
                "or raise the server's --max-upload-seconds"
            ) from None
        finally:
            self._forget(upload)
            if upload.held >= _LARGE_BYTES or upload.is_dropped or upload.is_slow:
                self._note_burst(upload.held + _CONNECTION_BYTES)

    def _start_clock(self, upload: Upload) -> None:
        self._timed[upload] = None
        upload.deadline.reschedule(asyncio.get_running_loop().time() + self._most_seconds)
        if len(self._timed) > MOST_UPLOADS:
            self._drop(next(iter(self._timed)))

    def set_held(self, upload: Upload, size: int) -> None:
        if not upload.is_dropped:
            self.bytes, upload.held = self.bytes + size - upload.held, size
            if size < _LARGE_BYTES and upload not in self._timed:
                # It may not have begun yet.
                upload.started = time.monotonic()
            (self._holding.add if size else self._holding.discard)(upload)

    def drop_excess(self) -> None:
        """Drops uploads until the rest fit. One that is alone may have any size, or it could never arrive."""
        if self.room < 0:
            for upload in sorted(self._holding, key=self._dropping_order):
                if self.room >= 0 or len(self._holding) == 1:
                    break
                self._drop(upload)

    def _dropping_order(self, upload: Upload) -> tuple[int, float]:
        """Slow ones go first, from the oldest. In a burst of large ones, those that are furthest along stay."""
        if upload.is_slow:
            return 0, upload.started
        return 1 if upload.held >= _LARGE_BYTES else 2, -upload.started

    def _drop(self, upload: Upload) -> None:
        upload.is_dropped = True
        self._forget(upload)
        if not upload.deadline.expired():
            upload.deadline.reschedule(0)

    def _forget(self, upload: Upload) -> None:
        self._timed.pop(upload, None)
        if upload in self._holding:
            self._holding.remove(upload)
            self.bytes -= upload.held

    def _note_burst(self, size: int) -> None:
        self._burst_bytes += size
        if self._burst_bytes >= _BURST_BYTES:
            if self._release:
                self._release.cancel()
            self._release = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._release_memory)

    def _release_memory(self) -> None:
        self._burst_bytes = 0
        asyncio.get_running_loop().run_in_executor(None, release_free_memory)
