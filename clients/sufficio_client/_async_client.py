"""The asyncio client."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from typing import Self, Unpack

import grpc

from sufficio_client._channels import Connection, ConnectOptions
from sufficio_client._requests import (
    AuditOptions,
    ImageSource,
    TrueLabel,
    audit_request,
    feedback_request,
    stream_request,
)
from sufficio_client.v1 import audit_pb2 as pb


class AsyncClient:
    """`Client` for asyncio. Create it inside the event loop that will use it."""

    def __init__(self, address: str | Sequence[str], **options: Unpack[ConnectOptions]) -> None:
        self._connection = Connection(address, **options)
        self._channels = self._connection.open(grpc.aio)

    async def audit(
        self,
        image: ImageSource,
        *,
        timeout: float | None = None,  # noqa: ASYNC109 - a gRPC deadline, which the server sees too
        **options: Unpack[AuditOptions],
    ) -> pb.AuditResponse:
        """Audits one image, given as a file's bytes, a path, or an array of 8-bit pixels."""
        response: pb.AuditResponse = await self._connection.call("Audit", audit_request(image, **options), timeout)
        return response

    async def audit_stream(
        self,
        images: Iterable[ImageSource | pb.AuditRequest] | AsyncIterable[ImageSource | pb.AuditRequest],
        *,
        timeout: float | None = None,  # noqa: ASYNC109
        **options: Unpack[AuditOptions],
    ) -> AsyncIterator[pb.AuditStreamResponse]:
        """Yields a `response` or an `error` for each image, in order. Ready-made requests go as they are."""
        failures: list[Exception] = []

        async def requests() -> AsyncIterator[pb.AuditStreamRequest]:
            # gRPC would hide the cause, and drop the answers already under way.
            try:
                if isinstance(images, AsyncIterable):
                    async for image in images:
                        yield stream_request(image, options)
                else:
                    for image in images:
                        yield stream_request(image, options)
            except Exception as error:
                failures.append(error)

        call = self._connection.call("AuditStream", requests(), timeout, is_stream=True)
        try:
            async for result in call:
                yield result
        finally:
            call.cancel()
        if failures:
            raise failures[0]

    async def list_models(self, *, timeout: float | None = None) -> list[pb.ModelInfo]:  # noqa: ASYNC109
        """The models being served, by name."""
        return list((await self._connection.call("ListModels", pb.ListModelsRequest(), timeout)).models)

    async def feedback(
        self,
        request_id: str,
        label: TrueLabel,
        *,
        model: str | None = None,
        random: bool = False,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> None:
        """Gives an earlier request its true class, by name or index. It is safe to repeat.

        Set `random` if the request was drawn at random from its source's traffic, so that it counts towards accuracy.
        """
        request = feedback_request(request_id, label, model, random)
        await self._connection.call("Feedback", request, timeout)

    async def get_settings(self, *, timeout: float | None = None) -> pb.GetSettingsResponse:  # noqa: ASYNC109
        """What one replica runs with."""
        response: pb.GetSettingsResponse = await self._connection.call("GetSettings", pb.GetSettingsRequest(), timeout)
        return response

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
