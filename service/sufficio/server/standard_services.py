"""gRPC's own health and reflection services. They need no token, and their uploads are bounded like any other."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from sufficio.server.grpc_uploads import GrpcUploads
from sufficio.server.handlers import Rpc, service_handler


def health_handler(checker: Any, uploads: GrpcUploads) -> grpc.GenericRpcHandler:
    async def check(rpc: Rpc) -> Any:
        return await checker.Check(await rpc.request(health_pb2.HealthCheckRequest), rpc.context)

    async def watch(rpc: Rpc) -> None:
        await checker.Watch(await rpc.request(health_pb2.HealthCheckRequest), rpc.context)

    return service_handler(health.SERVICE_NAME, None, uploads, {"Check": check}, {"Watch": watch})


def reflection_handler(services: Sequence[str], uploads: GrpcUploads) -> grpc.GenericRpcHandler:
    servicer: Any = reflection.aio.ReflectionServicer([*services, health.SERVICE_NAME, reflection.SERVICE_NAME])

    async def questions(rpc: Rpc) -> AsyncIterator[Any]:
        while (question := await rpc.next_in_stream(reflection_pb2.ServerReflectionRequest)) is not None:
            yield question

    async def describe(rpc: Rpc) -> None:
        async for answer in servicer.ServerReflectionInfo(questions(rpc), rpc.context):
            await rpc.context.write(answer)

    return service_handler(reflection.SERVICE_NAME, None, uploads, {}, {"ServerReflectionInfo": describe})
