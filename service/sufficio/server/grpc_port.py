"""Opens a gRPC port."""

from collections.abc import Sequence
from dataclasses import replace

import grpc

from sufficio.server.grpc_uploads import WINDOW_OPTIONS
from sufficio.server.settings import Address, binding
from sufficio.server.tls import Certificates
from sufficio.server.uploads import MAX_REQUEST_BYTES

_OPTIONS = [
    # By default a second server could bind the same port, and silently take half of the traffic.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.server_handshake_timeout_ms", 20_000),
    # Clients ping to find a frozen replica. By default, gRPC hangs up on those that do so more than every 5 minutes.
    ("grpc.http2.min_ping_interval_without_data_ms", 4000),
    ("grpc.keepalive_permit_without_calls", 1),
    # Ends the streams of a client that has vanished.
    ("grpc.keepalive_time_ms", 120_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    *WINDOW_OPTIONS,
]


async def start_grpc_port(
    setting: str,
    address: str,
    handlers: Sequence[grpc.GenericRpcHandler],
    certificates: Certificates | None = None,
    max_connection_age: float | None = None,
) -> tuple[grpc.aio.Server, Address]:
    """A started server, and the address that it bound. `setting` is the one that gave the address."""
    # Reconnecting is when a client finds new replicas. Calls under way are left to finish.
    age = [("grpc.max_connection_age_ms", int(1000 * max_connection_age))] if max_connection_age else []
    server = grpc.aio.server(handlers=handlers, options=[*_OPTIONS, *age])
    with binding(setting, address):
        if certificates:
            port = server.add_secure_port(address, certificates.grpc_credentials())
        else:
            port = server.add_insecure_port(address)
    await server.start()
    return server, replace(Address.parse(address), port=port)
