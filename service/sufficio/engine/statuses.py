"""The one place where errors become status codes."""

import logging
from http import HTTPStatus

from grpc import StatusCode

from sufficio import errors

_log = logging.getLogger(__name__)


# The first that fits counts.
_STATUSES = {
    errors.TooLargeError: (StatusCode.INVALID_ARGUMENT, HTTPStatus.REQUEST_ENTITY_TOO_LARGE),
    errors.UploadTimeoutError: (StatusCode.DEADLINE_EXCEEDED, HTTPStatus.REQUEST_TIMEOUT),
    errors.InvalidInputError: (StatusCode.INVALID_ARGUMENT, HTTPStatus.BAD_REQUEST),
    errors.UnknownModelError: (StatusCode.NOT_FOUND, HTTPStatus.NOT_FOUND),
    errors.OverloadedError: (StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.TOO_MANY_REQUESTS),
    errors.UnavailableError: (StatusCode.UNAVAILABLE, HTTPStatus.SERVICE_UNAVAILABLE),
    errors.LogError: (StatusCode.FAILED_PRECONDITION, HTTPStatus.CONFLICT),
    errors.NoValidTokenError: (StatusCode.UNAUTHENTICATED, HTTPStatus.UNAUTHORIZED),
}


def code_of(error: BaseException) -> StatusCode:
    return next((code for kind, (code, _) in _STATUSES.items() if isinstance(error, kind)), StatusCode.INTERNAL)


def status_of(error: Exception) -> tuple[StatusCode, str]:
    code = code_of(error)
    if code is StatusCode.INTERNAL:
        _log.error("a request failed", exc_info=error)
    # Only our own messages are written for callers.
    message = str(error) if isinstance(error, errors.SufficioError) else "internal error; see the server's log"
    # A status travels in a header, which clients cap at 8 KB.
    return code, message[:600].encode(errors="replace").decode()


def http_status_of(error: Exception) -> tuple[HTTPStatus, str]:
    statuses = (status for kind, (_, status) in _STATUSES.items() if isinstance(error, kind))
    return next(statuses, HTTPStatus.INTERNAL_SERVER_ERROR), status_of(error)[1]
