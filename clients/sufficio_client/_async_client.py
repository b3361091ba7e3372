"""The asyncio client."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Self, Unpack

import grpc

from sufficio_client._requests import CHANNEL_OPTIONS, AuditOptions, ImageSource, audit_request, stream_request
from sufficio_client.v1 import audit_pb2 as pb
from sufficio_client.v1.audit_pb2_grpc import AuditServiceStub


class AsyncClient:
    """`Client` for asyncio. Create it inside the event loop that will use it."""

    def __init__(self, address: str) -> None:
        self._channel = grpc.aio.insecure_channel(address, options=CHANNEL_OPTIONS)
        self._stub = AuditServiceStub(self._channel)

    async def audit(
        self,
        image: ImageSource,
        *,
        timeout: float | None = None,  # noqa: ASYNC109 - a gRPC deadline, which the server sees too
        **options: Unpack[AuditOptions],
    ) -> pb.AuditResponse:
        """Audits one image, given as a file's bytes, a path, or an array of 8-bit pixels."""
        response: pb.AuditResponse = await self._stub.Audit(audit_request(image, **options), timeout=timeout)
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

        call = self._stub.AuditStream(requests(), timeout=timeout)
        try:
            async for result in call:
                yield result
        finally:
            call.cancel()
        if failures:
            raise failures[0]

    async def list_models(self, *, timeout: float | None = None) -> list[pb.ModelInfo]:  # noqa: ASYNC109
        """The models being served, by name."""
        return list((await self._stub.ListModels(pb.ListModelsRequest(), timeout=timeout)).models)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
