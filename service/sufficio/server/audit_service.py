"""The RPCs of `sufficio.v1.AuditService`."""

import asyncio

import grpc

import sufficio
from sufficio.auditing.request import MAX_TAG_LENGTH
from sufficio.engine.engine import Engine
from sufficio.engine.statuses import status_of
from sufficio.server.calls import Call, open_call
from sufficio.server.handlers import Rpc, service_handler
from sufficio.server.messages import Wanted, to_job, to_model_info, to_response, to_terms
from sufficio.server.settings import ServerSettings
from sufficio.server.tokens import Tokens
from sufficio_client.v1 import audit_pb2 as pb

# A stream is not read further while this many of its requests await an answer.
STREAM_WINDOW = 8

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["AuditService"].full_name


async def answer(engine: Engine, call: Call, request: pb.AuditRequest, size: int) -> pb.AuditResponse:
    """The caller must keep no reference to the request, so that its image is freed once it is decoded."""
    call.served = served = engine.repository.get(request.model)
    terms, wanted = to_terms(request), Wanted.by(request)
    auditing = call.audit(served, to_job(request), terms, size)
    del request
    return to_response(await auditing, terms.request_id, wanted)


class AuditServicer:
    def __init__(self, engine: Engine, settings: ServerSettings) -> None:
        self._engine, self._settings = engine, settings

    def handler(self, tokens: Tokens) -> grpc.GenericRpcHandler:
        return service_handler(
            SERVICE_NAME,
            tokens,
            unary={
                "Audit": self._audit,
                "ListModels": self._list_models,
                "Feedback": self._feedback,
                "GetSettings": self._get_settings,
            },
            streaming={"AuditStream": self._audit_stream},
        )

    async def _audit(self, rpc: Rpc) -> pb.AuditResponse:
        with open_call(self._engine, f"{SERVICE_NAME}/Audit", rpc.headers, rpc.context.time_remaining()) as call:
            return await answer(self._engine, call, await rpc.request(pb.AuditRequest), rpc.size)

    async def _audit_stream(self, rpc: Rpc) -> None:
        answers: asyncio.Queue[asyncio.Task[pb.AuditStreamResponse] | None] = asyncio.Queue()
        window = asyncio.Semaphore(STREAM_WINDOW)

        async def read(tasks: asyncio.TaskGroup) -> None:
            while await window.acquire() and (message := await rpc.read(pb.AuditStreamRequest)) is not None:
                answers.put_nowait(tasks.create_task(self._answer_in_stream(rpc, message.request, rpc.size)))
                del message
            answers.put_nowait(None)

        try:
            # If the caller goes away, the group cancels every audit under way.
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(read(tasks))
                while result := await answers.get():
                    await rpc.context.write(await result)
                    window.release()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _answer_in_stream(self, rpc: Rpc, request: pb.AuditRequest, size: int) -> pb.AuditStreamResponse:
        request_id, name = request.request_id[:MAX_TAG_LENGTH], f"{SERVICE_NAME}/AuditStream"
        try:
            with open_call(self._engine, name, rpc.headers, rpc.context.time_remaining()) as call:
                answering = answer(self._engine, call, request, size)
                del request
                return pb.AuditStreamResponse(response=await answering)
        except Exception as error:
            code, message = status_of(error)
            return pb.AuditStreamResponse(
                error=pb.AuditError(request_id=request_id, code=code.value[0], message=message)
            )

    async def _list_models(self, rpc: Rpc) -> pb.ListModelsResponse:
        await rpc.request(pb.ListModelsRequest)
        return pb.ListModelsResponse(models=map(to_model_info, self._engine.repository.models.values()))

    async def _feedback(self, rpc: Rpc) -> pb.FeedbackResponse:
        request = await rpc.request(pb.FeedbackRequest)
        await self._engine.feedback(request.request_id, request.label, request.model)
        return pb.FeedbackResponse()

    async def _get_settings(self, rpc: Rpc) -> pb.GetSettingsResponse:
        await rpc.request(pb.GetSettingsRequest)
        return pb.GetSettingsResponse(sufficio_version=sufficio.__version__, settings=self._settings.without_secrets())
