"""Wraps methods as gRPC handlers, which check the caller's token, bound its upload and turn errors into statuses."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from sufficio.engine.engine import CallInfo
from sufficio.engine.statuses import status_of
from sufficio.errors import InvalidInputError
from sufficio.server.grpc_uploads import GrpcUploads
from sufficio.server.tokens import BearerTokens

Method = Callable[["Rpc"], Awaitable[Message | None]]


class Rpc:
    """One gRPC call. Its method reads the request itself, so that it can refuse a call unread."""

    def __init__(self, context: Any, uploads: GrpcUploads) -> None:
        self.context, self._uploads = context, uploads
        self.headers = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        self.size = 0

    def call_info(self, name: str) -> CallInfo:
        return CallInfo(name, self.headers, self.context.time_remaining())

    async def request(self, kind: Any) -> Any:
        """The call's one message."""
        return await self._read(kind, is_stream=False) or kind()

    async def next_in_stream(self, kind: Any) -> Any:
        """The stream's next message, or None at its end."""
        return await self._read(kind, is_stream=True)

    async def _read(self, kind: Any, *, is_stream: bool) -> Any:
        async with self._uploads.receiving(self.context.peer(), is_stream=is_stream, is_first=not self.size) as upload:
            # gRPC never frees a message that arrives for a read that was cancelled.
            reading = asyncio.ensure_future(self.context.read())
            reading.add_done_callback(lambda done: done.cancelled() or done.exception())
            data = await asyncio.shield(reading)
            if data is grpc.aio.EOF:
                return None
            self.size = len(data)
            self._uploads.delivered(upload, self.size)
        try:
            return kind.FromString(data)
        except DecodeError:
            raise InvalidInputError(f"the request is not a valid {kind.DESCRIPTOR.full_name}") from None


def service_handler(
    name: str,
    tokens: BearerTokens | None,
    uploads: GrpcUploads,
    unary: dict[str, Method],
    streaming: dict[str, Method] | None = None,
) -> grpc.GenericRpcHandler:
    def guarded(method: Method) -> Any:
        async def handle(requests: object, context: Any) -> Message | None:
            rpc = Rpc(context, uploads)
            try:
                if tokens:
                    tokens.check(rpc.headers.get("authorization"))
                return await method(rpc)
            except grpc.aio.AbortError:
                raise
            except Exception as error:
                status = status_of(error)
                # They may hold whole messages, in cycles that would last until Python next collects them.
                traceback.clear_frames(error.__traceback__)
            await context.abort(*status)
            return None

        return handle

    # A unary call and a client stream of one message are the same on the wire.
    handlers: dict[str, Any] = {
        key: grpc.stream_unary_rpc_method_handler(guarded(method), None, _serialise) for key, method in unary.items()
    }
    for key, method in (streaming or {}).items():
        handlers[key] = grpc.stream_stream_rpc_method_handler(guarded(method), None, _serialise)
    return grpc.method_handlers_generic_handler(name, handlers)


def _serialise(message: Message) -> bytes:
    return message.SerializeToString()
