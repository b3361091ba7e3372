"""The RPCs of `sufficio.v1.AuditService`."""

import asyncio
import time
import uuid
from typing import Any

import grpc
from google.protobuf.message import Message

from sufficio.pipeline.engine import Engine
from sufficio.server.messages import MAX_REQUEST_ID_LENGTH, to_job, to_model_info, to_response
from sufficio.server.statuses import status_of
from sufficio_client.v1 import audit_pb2 as pb

# A stream is not read further while this many of its requests await an answer.
STREAM_WINDOW = 8

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["AuditService"].full_name

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class AuditServicer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def handler(self) -> grpc.GenericRpcHandler:
        # Audit is unary on the wire. A unary handler would hold two copies of the image until it returned.
        methods: dict[str, Any] = {
            "Audit": grpc.stream_unary_rpc_method_handler(self._audit, pb.AuditRequest.FromString, _serialise),
            "AuditStream": grpc.stream_stream_rpc_method_handler(
                self._audit_stream, pb.AuditStreamRequest.FromString, _serialise
            ),
            "ListModels": grpc.unary_unary_rpc_method_handler(
                self._list_models, pb.ListModelsRequest.FromString, _serialise
            ),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def _audit(self, requests: object, context: Any) -> pb.AuditResponse:
        result = await self._answer(await context.read() or pb.AuditRequest())
        if result.HasField("error"):
            await context.abort(_CODES[result.error.code], result.error.message)
        return result.response

    async def _audit_stream(self, requests: object, context: Any) -> None:
        answers: asyncio.Queue[asyncio.Task[pb.AuditStreamResponse] | None] = asyncio.Queue()
        window = asyncio.Semaphore(STREAM_WINDOW)

        async def read(tasks: asyncio.TaskGroup) -> None:
            while await window.acquire() and (message := await context.read()) is not grpc.aio.EOF:
                answers.put_nowait(tasks.create_task(self._answer(message.request)))
                del message
            answers.put_nowait(None)

        # If the caller goes away, the group cancels every audit under way.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(read(tasks))
            while answer := await answers.get():
                await context.write(await answer)
                window.release()

    async def _list_models(self, request: pb.ListModelsRequest, context: Any) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=map(to_model_info, self._engine.models.values()))

    async def _answer(self, request: pb.AuditRequest) -> pb.AuditStreamResponse:
        metrics, started = self._engine.metrics, time.perf_counter()
        name = version = ""
        code = grpc.StatusCode.CANCELLED
        request_id, with_mask, with_heat_map = request.request_id, request.return_mask, request.return_heat_map
        try:
            with metrics.in_flight.track_inprogress():
                model = self._engine.model(request.model)
                name, version = model.name, model.version
                auditing = self._engine.audit(model, to_job(request))
                del request
                audit = await auditing
            response = to_response(
                audit, request_id or uuid.uuid4().hex, with_mask=with_mask, with_heat_map=with_heat_map
            )
            code = grpc.StatusCode.OK
            return pb.AuditStreamResponse(response=response)
        except Exception as error:
            code, message = status_of(error)
            request_id = request_id[:MAX_REQUEST_ID_LENGTH]
            return pb.AuditStreamResponse(
                error=pb.AuditError(request_id=request_id, code=code.value[0], message=message)
            )
        finally:
            metrics.observe_request(name, version, code.name, time.perf_counter() - started)


def _serialise(message: Message) -> bytes:
    return message.SerializeToString()
