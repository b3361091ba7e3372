"""Opens a server's ports around an engine, and drains them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from sufficio.engine.engine import Engine
from sufficio.engine.processes.pool import WorkerPool
from sufficio.runtime.allocator import return_large_buffers_to_the_system
from sufficio.server.audit_service import SERVICE_NAME, AuditServicer
from sufficio.server.grpc_port import start_grpc_port
from sufficio.server.grpc_uploads import GrpcUploads
from sufficio.server.http_port import http_port
from sufficio.server.metrics_endpoint import metrics_application
from sufficio.server.oip_protocol import InferenceProtocol
from sufficio.server.oip_service import OipServicer
from sufficio.server.readiness import Readiness
from sufficio.server.rest import rest_application
from sufficio.server.settings import Address, ServerSettings
from sufficio.server.shadow import ShadowReceiver
from sufficio.server.standard_services import health_handler, reflection_handler
from sufficio.server.telemetry import tracing
from sufficio.server.tls import Certificates
from sufficio.server.tokens import BearerTokens
from sufficio.server.uploads import Uploads

_log = logging.getLogger(__name__)

# The share of the drain after which callers get their prediction without waiting for its search.
_PATIENCE = 0.8
_OPTIONAL_PORTS = {"http": "HTTP", "health": "health", "shadow": "shadow"}


@dataclass(frozen=True)
class RunningServer:
    """A server whose ports are open. `addresses` are those bound, by their setting; port 0 takes a free one."""

    engine: Engine
    tokens: BearerTokens
    addresses: dict[str, Address]

    @property
    def announcement(self) -> str:
        bound = self.addresses
        others = "".join(f", {title} on {bound[name]}" for name, title in _OPTIONAL_PORTS.items() if name in bound)
        return f"Ready: gRPC on {bound['grpc']}, metrics on http://{bound['metrics']}/metrics{others}"


@asynccontextmanager
async def serving(paths: Sequence[Path | str], settings: ServerSettings) -> AsyncIterator[RunningServer]:
    """Runs a server. No port opens until every model is warm; on leaving, calls drain and the log is flushed."""
    return_large_buffers_to_the_system()
    tokens, shadow_tokens, certificates = BearerTokens(settings), BearerTokens(settings, for_shadow=True), None
    if settings.tls_cert and settings.tls_key:
        certificates = Certificates(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
    if settings.shadow and settings.has_token and not settings.has_shadow_token:
        _log.warning("KServe prints its logger's URL, with a token that opens every port; set --shadow-token")
    uploads = Uploads(settings.max_upload_seconds, settings.max_queue_megabytes * 2**20)
    grpc_uploads = GrpcUploads(uploads)
    async with AsyncExitStack() as stack:
        processes = await stack.enter_async_context(WorkerPool(settings)) if settings.workers > 1 else None
        engine = await asyncio.to_thread(Engine, paths, settings, stack.enter_context(tracing(settings)), processes)
        engine.metrics.uploads.set_function(lambda: len(uploads))
        engine.metrics.upload_bytes.set_function(lambda: uploads.bytes)
        metrics = http_port("metrics", settings.metrics, metrics_application(engine.registry))
        addresses = {"metrics": await stack.enter_async_context(metrics)}
        drained_by = 0.0
        stack.push_async_callback(lambda: engine.close(drained_by - time.monotonic()))
        await engine.start()

        protocol = InferenceProtocol(engine)
        readiness = Readiness(protocol)
        await readiness.start(processes)
        health_checks = health_handler(readiness.checker, grpc_uploads)
        if settings.health:
            probes, addresses["health"] = await start_grpc_port("health", settings.health, [health_checks])
            stack.push_async_callback(probes.stop, None)

        shadow_port, rest_port = AsyncExitStack(), AsyncExitStack()
        if settings.shadow:
            shadow = ShadowReceiver(engine, settings, shadow_tokens, uploads)
            stack.push_async_callback(lambda: shadow.finish(drained_by - time.monotonic()))
            await stack.enter_async_context(shadow_port)
            tls = certificates.http_context() if certificates else None
            opening = http_port("shadow", settings.shadow, shadow.application(), tls)
            addresses["shadow"] = await shadow_port.enter_async_context(opening)
        if settings.http:
            await stack.enter_async_context(rest_port)
            tls = certificates.http_context(verifies_clients=True) if certificates else None
            application = rest_application(protocol, tokens, uploads)
            opening = http_port("http", settings.http, application, tls, settings.drain_seconds)
            addresses["http"] = await rest_port.enter_async_context(opening)

        handlers = [
            AuditServicer(engine, settings).handler(tokens, grpc_uploads),
            OipServicer(protocol).handler(tokens, grpc_uploads),
            health_checks,
            reflection_handler([SERVICE_NAME], grpc_uploads),
        ]
        server, addresses["grpc"] = await start_grpc_port(
            "grpc", settings.grpc, handlers, certificates, settings.max_connection_age
        )
        try:
            yield RunningServer(engine, tokens, addresses)
        finally:
            _log.info("draining for up to %g s", settings.drain_seconds)
            drained_by = time.monotonic() + settings.drain_seconds
            asyncio.get_running_loop().call_later(_PATIENCE * settings.drain_seconds, engine.release_callers)
            await readiness.drain()
            await asyncio.gather(shadow_port.aclose(), rest_port.aclose(), server.stop(settings.drain_seconds))
