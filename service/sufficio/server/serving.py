"""Opens a server's ports around an engine, and drains them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from sufficio.engine.engine import Engine
from sufficio.errors import SetupError
from sufficio.inputs.decoding import MAX_BYTES
from sufficio.runtime.allocator import return_large_buffers_to_the_system
from sufficio.server.audit_service import SERVICE_NAME, AuditServicer
from sufficio.server.oip_service import OipServicer
from sufficio.server.settings import Address, ServerSettings, flag_of
from sufficio.server.telemetry import tracing
from sufficio.server.tls import Certificates
from sufficio.server.tokens import BearerTokens

_log = logging.getLogger(__name__)

# The share of the drain after which callers get their prediction without waiting for its search.
_PATIENCE = 0.8
# By default a second server could bind the same port, and silently take half of the traffic.
_OWN_PORT = ("grpc.so_reuseport", 0)


@dataclass(frozen=True)
class RunningServer:
    """A server whose ports are open. `addresses` are those bound, by their setting; port 0 takes a free one."""

    engine: Engine
    tokens: BearerTokens
    addresses: dict[str, Address]

    @property
    def announcement(self) -> str:
        bound = self.addresses
        others = "".join(f", {name} on {bound[name]}" for name in ("health", "shadow") if name in bound)
        return f"Ready: gRPC on {bound['grpc']}, metrics on http://{bound['metrics']}/metrics{others}"


@asynccontextmanager
async def serving(paths: Sequence[Path], settings: ServerSettings) -> AsyncIterator[RunningServer]:
    """Runs a server. No port opens until every model is warm; on leaving, calls drain and the log is flushed."""
    return_large_buffers_to_the_system()
    tokens, certificates = BearerTokens(settings), None
    if settings.tls_cert and settings.tls_key:
        certificates = Certificates(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
    async with AsyncExitStack() as stack:
        engine = await asyncio.to_thread(Engine, paths, settings, stack.enter_context(tracing(settings)))
        addresses = {"metrics": stack.enter_context(_metrics_port(engine, settings))}
        drained_by = 0.0
        stack.push_async_callback(lambda: engine.close(drained_by - time.monotonic()))
        await engine.start()

        checker, oip = health.aio.HealthServicer(), OipServicer(engine)
        await checker.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        if settings.health:
            probes = grpc.aio.server(options=[_OWN_PORT])
            health_pb2_grpc.add_HealthServicer_to_server(checker, probes)
            addresses["health"] = await _start(probes, "health", settings.health, None)
            stack.push_async_callback(probes.stop, None)

        shadow_port = AsyncExitStack()
        if settings.shadow:
            from sufficio.server.shadow import ShadowReceiver

            shadow = ShadowReceiver(engine, settings, tokens)
            stack.push_async_callback(lambda: shadow.finish(drained_by - time.monotonic()))
            await stack.enter_async_context(shadow_port)
            listening = shadow.listening(
                Address.parse(settings.shadow), certificates.http_context() if certificates else None
            )
            with _binding("shadow", settings.shadow):
                addresses["shadow"] = await shadow_port.enter_async_context(listening)

        server = grpc.aio.server(options=_options(settings))
        server.add_generic_rpc_handlers([AuditServicer(engine, settings).handler(tokens), oip.handler(tokens)])
        health_pb2_grpc.add_HealthServicer_to_server(checker, server)
        reflection.enable_server_reflection([SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        addresses["grpc"] = await _start(server, "grpc", settings.grpc, certificates)
        try:
            yield RunningServer(engine, tokens, addresses)
        finally:
            _log.info("draining for up to %g s", settings.drain_seconds)
            drained_by = time.monotonic() + settings.drain_seconds
            asyncio.get_running_loop().call_later(_PATIENCE * settings.drain_seconds, engine.release_callers)
            oip.is_ready = False
            await checker.enter_graceful_shutdown()
            await asyncio.gather(shadow_port.aclose(), server.stop(settings.drain_seconds))


def _options(settings: ServerSettings) -> list[tuple[str, int]]:
    return [
        _OWN_PORT,
        # Room for an image and a mask, and for our own clear refusal of one that is somewhat too large.
        ("grpc.max_receive_message_length", 2 * MAX_BYTES + 2**20),
        # Reconnecting is when a client finds new replicas. Calls under way are left to finish.
        ("grpc.max_connection_age_ms", int(1000 * settings.max_connection_age)),
    ]


async def _start(server: grpc.aio.Server, setting: str, address: str, certificates: Certificates | None) -> Address:
    with _binding(setting, address):
        if certificates:
            port = server.add_secure_port(address, certificates.grpc_credentials())
        else:
            port = server.add_insecure_port(address)
    await server.start()
    return replace(Address.parse(address), port=port)


@contextmanager
def _metrics_port(engine: Engine, settings: ServerSettings) -> Iterator[Address]:
    address = Address.parse(settings.metrics)
    with _binding("metrics", settings.metrics):
        http, _ = start_http_server(address.port, address.host.strip("[]"), engine.registry)
    try:
        yield replace(address, port=http.server_port)
    finally:
        http.shutdown()
        http.server_close()


@contextmanager
def _binding(setting: str, address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise SetupError(
            f"cannot listen on {address}: it is in use, or not this machine's; choose another with {flag_of(setting)}"
        ) from error
