"""The RPCs of `sufficio.v1.AuditService`."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

import grpc

from sufficio.pipeline.engine import Engine
from sufficio.server.messages import MAX_REQUEST_ID_LENGTH, to_job, to_model_info, to_response
from sufficio.server.statuses import status_of
from sufficio_client.v1 import audit_pb2 as pb
from sufficio_client.v1.audit_pb2_grpc import AuditServiceServicer

# A stream is not read further while this many of its requests await an answer.
STREAM_WINDOW = 8

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class AuditServicer(AuditServiceServicer):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def Audit(self, request: pb.AuditRequest, context: Any) -> pb.AuditResponse:
        result = await self._answer(request)
        if result.HasField("error"):
            await context.abort(_CODES[result.error.code], result.error.message)
        return result.response

    async def AuditStream(self, request_iterator: AsyncIterator[pb.AuditStreamRequest], context: Any) -> None:
        answers: asyncio.Queue[asyncio.Task[pb.AuditStreamResponse] | None] = asyncio.Queue()
        window = asyncio.Semaphore(STREAM_WINDOW)

        async def read(tasks: asyncio.TaskGroup) -> None:
            async for message in request_iterator:
                await window.acquire()
                answers.put_nowait(tasks.create_task(self._answer(message.request)))
            answers.put_nowait(None)

        # If the caller goes away, the group cancels every audit under way.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(read(tasks))
            while answer := await answers.get():
                await context.write(await answer)
                window.release()

    async def ListModels(self, request: pb.ListModelsRequest, context: Any) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=map(to_model_info, self._engine.models.values()))

    async def _answer(self, request: pb.AuditRequest) -> pb.AuditStreamResponse:
        metrics, started = self._engine.metrics, time.perf_counter()
        name = version = ""
        code = grpc.StatusCode.CANCELLED
        try:
            with metrics.in_flight.track_inprogress():
                model = self._engine.model(request.model)
                name, version = model.name, model.version
                audit = await self._engine.audit(model, to_job(request))
            response = to_response(
                audit,
                request.request_id or uuid.uuid4().hex,
                with_mask=request.return_mask,
                with_heat_map=request.return_heat_map,
            )
            code = grpc.StatusCode.OK
            return pb.AuditStreamResponse(response=response)
        except Exception as error:
            code, message = status_of(error)
            request_id = request.request_id[:MAX_REQUEST_ID_LENGTH]
            return pb.AuditStreamResponse(
                error=pb.AuditError(request_id=request_id, code=code.value[0], message=message)
            )
        finally:
            metrics.observe_request(name, version, code.name, time.perf_counter() - started)
