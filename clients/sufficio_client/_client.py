"""The blocking client."""

from collections.abc import Iterable, Iterator, Sequence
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


class Client:
    """A connection to `HOST:PORT` or to a list of them, safe to share between threads.

    Calls take turns over every address, and are retried if a replica is away. One that fails raises `grpc.RpcError`.
    Timeouts are in seconds, and `math.inf` sets none.
    """

    def __init__(self, address: str | Sequence[str], **options: Unpack[ConnectOptions]) -> None:
        self._connection = Connection(address, **options)
        self._channels = self._connection.open(grpc)

    def audit(
        self, image: ImageSource, *, timeout: float | None = None, **options: Unpack[AuditOptions]
    ) -> pb.AuditResponse:
        """Audits one image, given as a file's bytes, a path, or an array of 8-bit pixels."""
        response: pb.AuditResponse = self._connection.call("Audit", audit_request(image, **options), timeout)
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

        call = self._connection.call("AuditStream", requests(), timeout, is_stream=True)
        try:
            yield from call
        finally:
            call.cancel()
        if failures:
            raise failures[0]

    def list_models(self, *, timeout: float | None = None) -> list[pb.ModelInfo]:
        """The models being served, by name."""
        return list(self._connection.call("ListModels", pb.ListModelsRequest(), timeout).models)

    def feedback(
        self,
        request_id: str,
        label: TrueLabel,
        *,
        model: str | None = None,
        random: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Gives an earlier request its true class, by name or index. It is safe to repeat.

        Set `random` if the request was drawn at random from its source's traffic, so that it counts towards accuracy.
        """
        request = feedback_request(request_id, label, model, random)
        self._connection.call("Feedback", request, timeout)

    def get_settings(self, *, timeout: float | None = None) -> pb.GetSettingsResponse:
        """What one replica runs with."""
        response: pb.GetSettingsResponse = self._connection.call("GetSettings", pb.GetSettingsRequest(), timeout)
        return response

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
