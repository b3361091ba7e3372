"""Copies an inference service's traffic to Sufficio, at no risk to that service."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Self, Unpack

import grpc

from sufficio_client._channels import Connection, ConnectOptions
from sufficio_client._requests import AuditOptions, ImageSource, audit_request
from sufficio_client.v1 import audit_pb2 as pb

_log = logging.getLogger("sufficio_client")

_SENDERS = 4
_WARN_SECONDS = 60


class Mirror:
    """`send` returns at once and never raises. What does not fit in the queue, or fails, is counted and let go.

    It connects on first use in each process, so it may be made before a server forks its workers.
    """

    def __init__(
        self,
        address: str | Sequence[str],
        *,
        max_queue: int = 64,
        max_queue_megabytes: float = 64,
        **options: Unpack[ConnectOptions],
    ) -> None:
        options.setdefault("timeout", 10)
        self._connection = Connection(address, **options)
        self._most, self._most_bytes = max_queue, max_queue_megabytes * 2**20
        self._closed = False
        self._begin()

    def send(self, image: ImageSource, **options: Unpack[AuditOptions]) -> bool:
        """Queues an image, with `Client.audit`'s options, and says whether it was taken. A path is read later."""
        try:
            if self._process != os.getpid():
                self._begin()
            return self._enqueue(image, {"mode": "background", **options})
        except Exception as error:
            self._note_failure(error)
            return False

    def close(self, timeout: float = 5) -> None:
        """Gives what is queued this many seconds to be sent."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._unfinished, timeout)
            self.dropped += len(self._queue)
            self._queue.clear()
            self._changed.notify_all()
        for channel in self._channels:
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _begin(self) -> None:
        self.sent = self.dropped = self.failed = 0
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._opening = threading.Lock()
        self._queue: deque[tuple[pb.AuditRequest, str | None, int]] = deque()
        self._unfinished = self._bytes = self._senders = 0
        self._channels: list[grpc.Channel] = []
        self._warned: float | None = None

    def _enqueue(self, image: ImageSource, options: AuditOptions) -> bool:
        path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        # Copied now, since the caller may reuse its buffer.
        request = audit_request(b"" if path else image, **options) if self._unfinished < self._most else None
        size = len(request.image) + len(request.pixels.data) if request else 0
        with self._changed:
            if not request or self._closed or self._unfinished >= self._most or self._bytes + size > self._most_bytes:
                self.dropped += 1
                return False
            if self._senders < _SENDERS:
                threading.Thread(target=self._send_queued, name="sufficio-mirror", daemon=True).start()
                self._senders += 1
            self._queue.append((request, path, size))
            self._unfinished += 1
            self._bytes += size
            self._changed.notify_all()
        return True

    def _send_queued(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                if not self._queue:
                    return
                request, path, size = self._queue.popleft()
            was_sent = self._deliver(request, path)
            with self._changed:
                self.sent += was_sent
                self._unfinished -= 1
                self._bytes -= size
                self._changed.notify_all()

    def _deliver(self, request: pb.AuditRequest, path: str | None) -> bool:
        try:
            if path:
                request.MergeFrom(audit_request(path))
            with self._opening:
                self._channels = self._channels or self._connection.open(grpc)
            self._connection.call("Audit", request, None)
        except Exception as error:
            self._note_failure(error)
            return False
        return True

    def _note_failure(self, error: Exception) -> None:
        with self._changed:
            self.failed += 1
            if self._warned is not None and time.monotonic() < self._warned + _WARN_SECONDS:
                return
            self._warned = time.monotonic()
        cause = error.details() if isinstance(error, grpc.RpcError) else error
        _log.warning("could not mirror an image to Sufficio (%d so far): %s", self.failed, cause)
