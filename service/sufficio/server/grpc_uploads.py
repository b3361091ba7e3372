"""Brings gRPC messages under the bounds on uploads.

gRPC shows nothing of a message until it is whole. So what its unfinished messages hold is worked out for each
connection: the bytes that have arrived on it, less those of the messages that it has delivered.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from sufficio.server.socket_counters import SocketCounters
from sufficio.server.uploads import LARGE_UPLOAD_BYTES, Upload, Uploads

# What a call may send before its message is asked for. By default, gRPC lets that grow to megabytes.
WINDOW_OPTIONS = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 2**18)]

# Headers, frames and TLS add less than this to a message.
_OVERHEAD_SHARE, _OVERHEAD_BYTES = 0.01, 1024
# Connections are measured often enough that this rate cannot fill the room unseen, within these bounds in seconds.
_FASTEST_BYTES_A_SECOND, _SOONEST, _LATEST = 2 * 10**9, 0.01, 0.1


@dataclass
class _Connection:
    """The messages being read on one connection. Of the bytes that have `arrived`, the `settled` are in none."""

    arrived: int
    settled: int
    calls: set[Upload] = field(default_factory=set)
    streams: set[Upload] = field(default_factory=set)


class GrpcUploads:
    def __init__(self, uploads: Uploads) -> None:
        self._uploads, self._counters = uploads, SocketCounters()
        self._connections: dict[str, _Connection] = {}
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def receiving(self, peer: str, *, is_stream: bool) -> AsyncIterator[Upload]:
        """Goes around the reading of one message, after which the caller gives its size to `delivered`."""
        if peer not in self._connections:
            arrived = self._counters.bytes_received(peer) or 0
            self._connections[peer] = _Connection(arrived, arrived)
        connection = self._connections[peer]
        readers = connection.streams if is_stream else connection.calls
        async with self._uploads.receiving(may_be_idle=is_stream) as upload:
            readers.add(upload)
            self._measure_soon()
            try:
                yield upload
            finally:
                readers.remove(upload)
                connection.settled += round(upload.held * (1 + _OVERHEAD_SHARE)) + _OVERHEAD_BYTES
                if not (connection.calls or connection.streams):
                    del self._connections[peer]
                elif not (connection.calls or is_stream):
                    # What refused and cancelled calls had sent must not be blamed on a stream beside them.
                    connection.settled = self._counters.bytes_received(peer) or connection.settled

    def delivered(self, upload: Upload, size: int) -> None:
        self._uploads.set_held(upload, size)

    def _measure_soon(self) -> None:
        if self._connections and not self._timer:
            seconds = min(max(self._uploads.room / _FASTEST_BYTES_A_SECOND, _SOONEST), _LATEST)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._measure)

    def _measure(self) -> None:
        self._timer = None
        for peer, connection in self._connections.items():
            connection.arrived = self._counters.bytes_received(peer) or connection.arrived
            connection.settled = min(connection.settled, connection.arrived)
            # A stream is mostly idle, so the calls beside it are the likelier holders.
            holders, held = connection.calls or connection.streams, connection.arrived - connection.settled
            for upload in connection.calls | connection.streams:
                self._uploads.set_held(upload, held // len(holders) if upload in holders else 0)
                if upload.held >= LARGE_UPLOAD_BYTES:
                    self._uploads.start_clock(upload)
        self._uploads.drop_excess()
        self._measure_soon()
