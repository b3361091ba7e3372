"""The one place where errors become gRPC status codes."""

import logging

import grpc

from sufficio.errors import InvalidInputError, SufficioError, UnknownModelError

_log = logging.getLogger(__name__)


def status_of(error: Exception) -> tuple[grpc.StatusCode, str]:
    if isinstance(error, InvalidInputError):
        return grpc.StatusCode.INVALID_ARGUMENT, str(error)
    if isinstance(error, UnknownModelError):
        return grpc.StatusCode.NOT_FOUND, str(error)
    _log.error("an audit failed", exc_info=error)
    # Only our own messages are written for callers.
    message = str(error) if isinstance(error, SufficioError) else "internal error; see the server's log"
    return grpc.StatusCode.INTERNAL, message
