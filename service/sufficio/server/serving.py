"""Opens the gRPC and metrics ports around an engine."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from sufficio.errors import InvalidInputError, SetupError
from sufficio.inputs.decoding import MAX_BYTES
from sufficio.pipeline.engine import Engine
from sufficio.server.servicer import SERVICE_NAME, AuditServicer

_DRAIN_SECONDS = 25
_OPTIONS = [
    # Room for an image and a mask, and for our own clear refusal of one that is somewhat too large.
    ("grpc.max_receive_message_length", 2 * MAX_BYTES + 2**20),
    # By default a second server could bind the same port, and silently take half of the traffic.
    ("grpc.so_reuseport", 0),
]


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, _, port = text.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise InvalidInputError(
                f"{text!r} is not HOST:PORT; use 127.0.0.1:PORT for this machine, or 0.0.0.0:PORT for any"
            )
        return cls(host, int(port))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@asynccontextmanager
async def serving(engine: Engine, rpc: Address, metrics: Address) -> AsyncIterator[tuple[Address, Address]]:
    """Yields the addresses bound; port 0 takes a free one. On leaving, calls under way may finish."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(engine.close)
        try:
            http, _ = start_http_server(metrics.port, metrics.host.strip("[]"), engine.metrics.registry)
        except OSError as error:
            raise SetupError(f"cannot listen on {metrics} ({error.strerror}); choose another with --metrics") from error
        stack.callback(http.server_close)
        stack.callback(http.shutdown)

        server, checker = grpc.aio.server(options=_OPTIONS), health.aio.HealthServicer()
        server.add_generic_rpc_handlers([AuditServicer(engine).handler()])
        health_pb2_grpc.add_HealthServicer_to_server(checker, server)
        reflection.enable_server_reflection([SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        await checker.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        try:
            port = server.add_insecure_port(str(rpc))
        except RuntimeError as error:
            raise SetupError(
                f"cannot listen on {rpc}: it is in use, or not this machine's; choose another with --grpc"
            ) from error
        await server.start()
        stack.push_async_callback(server.stop, _DRAIN_SECONDS)
        stack.push_async_callback(checker.enter_graceful_shutdown)
        yield replace(rpc, port=port), replace(metrics, port=http.server_port)
