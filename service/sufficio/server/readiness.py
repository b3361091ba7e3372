"""What a server's health checks answer: that it serves, unless it is draining or has no worker up."""

import asyncio

from grpc_health.v1 import health, health_pb2

from sufficio.engine.processes.pool import WorkerPool
from sufficio.server.audit_service import SERVICE_NAME
from sufficio.server.oip_protocol import InferenceProtocol


class Readiness:
    def __init__(self, protocol: InferenceProtocol) -> None:
        self._protocol, self.checker = protocol, health.aio.HealthServicer()
        self._following: asyncio.Task[None] | None = None

    async def start(self, processes: WorkerPool | None) -> None:
        await self._set(is_ready=True)
        if processes:
            self._following = asyncio.create_task(self._follow(processes))

    async def drain(self) -> None:
        if self._following:
            self._following.cancel()
        self._protocol.is_ready = False
        await self.checker.enter_graceful_shutdown()

    async def _follow(self, processes: WorkerPool) -> None:
        while True:
            await processes.changed.wait()
            processes.changed.clear()
            if processes.is_up != self._protocol.is_ready:
                await self._set(is_ready=processes.is_up)

    async def _set(self, *, is_ready: bool) -> None:
        self._protocol.is_ready, statuses = is_ready, health_pb2.HealthCheckResponse
        for service in (health.OVERALL_HEALTH, SERVICE_NAME):
            await self.checker.set(service, statuses.SERVING if is_ready else statuses.NOT_SERVING)
