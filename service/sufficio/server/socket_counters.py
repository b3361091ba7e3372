"""Asks Linux how many bytes have arrived on one of this process's TCP connections."""

import os
import socket
import struct
import sys
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

# `tcpi_bytes_received`, in the kernel's `struct tcp_info`.
_BYTES_RECEIVED = struct.Struct("=128xQ")
# With every argument given, a socket object leaves its descriptor's flags alone.
_KIND = int(socket.AF_INET6), int(socket.SOCK_STREAM) | getattr(socket, "SOCK_NONBLOCK", 0), 0


class SocketCounters:
    """Finds the sockets behind gRPC's peers, which gRPC keeps to itself, and reads their counters."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        self._peers: dict[int, str] = {}

    def bytes_received(self, grpc_peer: str) -> int | None:
        """For a peer such as `ipv4:10.0.0.7:51234`. None if its connection has closed, or this is not Linux."""
        if sys.platform != "linux" or not grpc_peer.startswith("ipv"):
            return None
        peer = _host_and_port(grpc_peer)
        if peer in self._descriptors and (count := self._read(self._descriptors[peer], peer)) is not None:
            return count
        with suppress(OSError):
            unknown_first = sorted(map(int, os.listdir("/proc/self/fd")), key=self._peers.__contains__)  # noqa: PTH208
            for descriptor in unknown_first:
                if (count := self._read(descriptor, peer)) is not None:
                    return count
        return None

    def _read(self, descriptor: int, wanted_peer: str) -> int | None:
        connection = None
        try:
            connection = socket.socket(*_KIND, descriptor)
            address = connection.getpeername()
            peer = f"{address[0].removeprefix('::ffff:')}:{address[1]}" if isinstance(address, tuple) else ""
            # The kernel gives a closed connection's number to the next one.
            self._descriptors.pop(self._peers.get(descriptor, ""), None)
            self._descriptors[peer], self._peers[descriptor] = descriptor, peer
            if peer != wanted_peer:
                return None
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
            return int(_BYTES_RECEIVED.unpack(info)[0])
        except (OSError, struct.error):
            return None
        finally:
            # It is another's. Closing even a duplicate of a descriptor could release SQLite's locks.
            if connection is not None:
                connection.detach()


@lru_cache(maxsize=4096)
def _host_and_port(grpc_peer: str) -> str:
    return unquote(grpc_peer).partition(":")[2].replace("[", "").replace("]", "")
