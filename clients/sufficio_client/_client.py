"""The blocking client."""

from collections.abc import Iterable, Iterator
from typing import Self, Unpack

import grpc

from sufficio_client._requests import CHANNEL_OPTIONS, AuditOptions, ImageSource, audit_request, stream_request
from sufficio_client.v1 import audit_pb2 as pb
from sufficio_client.v1.audit_pb2_grpc import AuditServiceStub


class Client:
    """A connection to a server at `HOST:PORT`, safe to share between threads.

    A call that fails raises `grpc.RpcError`. Timeouts are in seconds.
    """

    def __init__(self, address: str) -> None:
        self._channel = grpc.insecure_channel(address, options=CHANNEL_OPTIONS)
        self._stub = AuditServiceStub(self._channel)

    def audit(
        self, image: ImageSource, *, timeout: float | None = None, **options: Unpack[AuditOptions]
    ) -> pb.AuditResponse:
        """Audits one image, given as a file's bytes, a path, or an array of 8-bit pixels."""
        response: pb.AuditResponse = self._stub.Audit(audit_request(image, **options), timeout=timeout)
        return response

    def audit_stream(
        self,
        images: Iterable[ImageSource | pb.AuditRequest],
        *,
        timeout: float | None = None,
        **options: Unpack[AuditOptions],
    ) -> Iterator[pb.AuditStreamResponse]:
        """Yields a `response` or an `error` for each image, in order. Ready-made requests go as they are."""
        failures: list[Exception] = []

        def requests() -> Iterator[pb.AuditStreamRequest]:
            # gRPC would hide the cause, and drop the answers already under way.
            try:
                for image in images:
                    yield stream_request(image, options)
            except Exception as error:
                failures.append(error)

        call = self._stub.AuditStream(requests(), timeout=timeout)
        try:
            yield from call
        finally:
            call.cancel()
        if failures:
            raise failures[0]

    def list_models(self, *, timeout: float | None = None) -> list[pb.ModelInfo]:
        """The models being served, by name."""
        return list(self._stub.ListModels(pb.ListModelsRequest(), timeout=timeout).models)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
