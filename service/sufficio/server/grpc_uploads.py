"""Brings gRPC messages under the bounds on uploads.

gRPC shows nothing of a message until it is whole. So what its unfinished messages hold is worked out for each
connection: the bytes that have arrived on it, less those of the messages that it has delivered.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice

from sufficio.server.socket_counters import SocketCounters
from sufficio.server.uploads import Upload, Uploads

# What a call may send before its message is asked for. By default, gRPC lets that grow to megabytes.
WINDOW_OPTIONS = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 2**18)]

# Headers, frames and TLS add less than this to a message.
_OVERHEAD_SHARE, _OVERHEAD_BYTES = 0.01, 1024
# Connections are measured often enough that this rate cannot fill the room unseen, within these bounds in seconds.
_FASTEST_BYTES_A_SECOND, _SOONEST, _LATEST = 2 * 10**9, 0.01, 0.1
# Measuring hundreds in one go would hold up the calls being answered.
_MEASURED_AT_ONCE = 32
_TURNS, _FAST_BYTES_A_SECOND, _LONGEST_TURN_SECONDS = 8, 8 * 2**20, 1


@dataclass
class _Connection:
    """The messages being read on one connection. Of the bytes that have `arrived`, the `settled` are in none."""

    arrived: int
    settled: int
    calls: set[Upload] = field(default_factory=set)
    streams: set[Upload] = field(default_factory=set)


@dataclass
class _Turn:
    peer: str
    since: float = 0.0
    begun: asyncio.Event = field(default_factory=asyncio.Event)


class _ReadingTurns:
    """Lets only a few calls send at full speed at once, since gRPC goes on reading while we are too busy to measure.

    A call that turns out slow reads on without a turn. The newest waiting call is next, so a crowd that stalls delays
    only itself.
    """

    def __init__(self) -> None:
        self.taken: dict[Upload, _Turn] = {}
        self.waiting: dict[Upload, _Turn] = {}

    @property
    def are_all_taken(self) -> bool:
        return len(self.taken) >= _TURNS

    async def take(self, upload: Upload, peer: str) -> None:
        self.waiting[upload] = turn = _Turn(peer)
        self._hand_out()
        await turn.begun.wait()

    def give_back(self, upload: Upload) -> None:
        self.taken.pop(upload, None)
        self.waiting.pop(upload, None)
        self._hand_out()

    def take_from_slow_calls(self) -> None:
        for upload, turn in list(self.taken.items()):
            seconds = time.monotonic() - turn.since
            is_fast = upload.held >= seconds * _FAST_BYTES_A_SECOND and seconds < _LONGEST_TURN_SECONDS
            if seconds >= _SOONEST / 2 and not is_fast:
                self.give_back(upload)

    def _hand_out(self) -> None:
        while self.waiting and not self.are_all_taken:
            upload, turn = self.waiting.popitem()
            self.taken[upload], turn.since = turn, time.monotonic()
            turn.begun.set()


class GrpcUploads:
    def __init__(self, uploads: Uploads) -> None:
        self._uploads, self._counters, self._turns = uploads, SocketCounters(), _ReadingTurns()
        self._connections: dict[str, _Connection] = {}
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def receiving(self, peer: str, *, is_stream: bool, is_first: bool = True) -> AsyncIterator[Upload]:
        """Goes around the reading of one message, after which the caller gives its size to `delivered`."""
        if peer not in self._connections:
            arrived = self._counters.bytes_received(peer) or 0
            self._connections[peer] = _Connection(arrived, arrived)
        connection = self._connections[peer]
        readers = connection.streams if is_stream else connection.calls
        async with self._uploads.receiving(may_be_idle=is_stream) as upload:
            readers.add(upload)
            try:
                self._measure_soon(is_urgent=is_first and self._turns.are_all_taken)
                # A stream that has begun would spend its turns waiting for the camera's next frame.
                if is_first:
                    await self._turns.take(upload, peer)
                yield upload
            finally:
                self._turns.give_back(upload)
                readers.remove(upload)
                connection.settled += round(upload.held * (1 + _OVERHEAD_SHARE)) + _OVERHEAD_BYTES
                if not (connection.calls or connection.streams):
                    del self._connections[peer]
                elif not (connection.calls or is_stream):
                    # What refused and cancelled calls had sent must not be blamed on a stream beside them.
                    connection.settled = self._counters.bytes_received(peer) or connection.settled

    def delivered(self, upload: Upload, size: int) -> None:
        """Puts a message's true size in place of the estimate, so that its connection is settled by that much."""
        self._uploads.set_held(upload, size)

    def _measure_soon(self, *, is_urgent: bool) -> None:
        loop = asyncio.get_running_loop()
        round_seconds = min(max(self._uploads.room / _FASTEST_BYTES_A_SECOND, _SOONEST), _LATEST)
        seconds = round_seconds / math.ceil(len(self._connections) / _MEASURED_AT_ONCE)
        due = loop.time() + (min(seconds, _SOONEST) if is_urgent else seconds)
        if self._timer is None or due < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_at(due, self._measure_some)

    def _measure_some(self) -> None:
        self._timer = None
        for peer in {
            *islice(self._connections, _MEASURED_AT_ONCE),
            *(turn.peer for turn in self._turns.taken.values()),
        }:
            # It goes to the back of the line.
            connection = self._connections[peer] = self._connections.pop(peer)
            self._measure(peer, connection)
        self._uploads.drop_excess()
        self._turns.take_from_slow_calls()
        if self._connections:
            self._measure_soon(is_urgent=bool(self._turns.waiting))

    def _measure(self, peer: str, connection: _Connection) -> None:
        connection.arrived = self._counters.bytes_received(peer) or connection.arrived
        connection.settled = min(connection.settled, connection.arrived)
        # A stream is mostly idle, so the calls being read beside it are the likelier holders.
        likeliest = connection.calls or connection.streams
        holders = {upload for upload in likeliest if upload not in self._turns.waiting} or likeliest
        share = (connection.arrived - connection.settled) // len(holders)
        for upload in connection.calls | connection.streams:
            self._uploads.set_held(upload, share if upload in holders else 0)
