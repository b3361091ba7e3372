"""Asks Linux how many bytes have arrived on one of this process's TCP connections."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

# `tcpi_bytes_received`, in the kernel's `struct tcp_info`.
_BYTES_RECEIVED = struct.Struct("=128xQ")


class SocketCounters:
    """Finds the sockets behind gRPC's peers, which gRPC keeps to itself, and reads their counters."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        self._peers: dict[int, str] = {}

    def bytes_received(self, grpc_peer: str) -> int | None:
        """For a peer such as `ipv4:10.0.0.7:51234`. None if its connection has closed, or this is not Linux."""
        if sys.platform != "linux" or not grpc_peer.startswith("ipv"):
            return None
        wanted = unquote(grpc_peer).partition(":")[2].replace("[", "").replace("]", "")
        for descriptor in self._likeliest_first(wanted):
            with suppress(OSError, struct.error), _borrowed(descriptor) as connection:
                if self._identify(descriptor, connection) == wanted:
                    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
                    return int(_BYTES_RECEIVED.unpack(info)[0])
        return None

    def _likeliest_first(self, peer: str) -> Iterator[int]:
        if peer in self._descriptors:
            yield self._descriptors[peer]
        with suppress(OSError):
            yield from sorted(map(int, os.listdir("/proc/self/fd")), key=self._peers.__contains__)  # noqa: PTH208

    def _identify(self, descriptor: int, connection: socket.socket) -> str:
        address = connection.getpeername()
        peer = f"{address[0].removeprefix('::ffff:')}:{address[1]}" if isinstance(address, tuple) else ""
        # The kernel gives a closed connection's number to the next one.
        self._descriptors.pop(self._peers.get(descriptor, ""), None)
        self._descriptors[peer], self._peers[descriptor] = descriptor, peer
        return peer


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """A view of another owner's socket. Closing even a duplicate of a descriptor could release SQLite's locks."""
    connection = socket.socket(socket.AF_INET6, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, descriptor)
    try:
        yield connection
    finally:
        connection.detach()
