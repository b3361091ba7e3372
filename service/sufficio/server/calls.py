"""One audit request from any front end: its place in the queue, its span and its metrics."""

import asyncio
import logging
import math
import time
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from grpc import StatusCode
from opentelemetry import propagate, trace

from sufficio.auditing.request import Audit, Job, Terms
from sufficio.engine.engine import Caller, Engine
from sufficio.engine.queues import Admission, Place
from sufficio.engine.served import ServedModel
from sufficio.engine.statuses import code_of
from sufficio.errors import SufficioError

_log = logging.getLogger(__name__)

# The share of a deadline that is kept for the answer's way back, and its bounds in seconds.
_RETURN_SHARE, _LEAST_RETURN, _MOST_RETURN = 0.2, 0.05, 1.0


class Call:
    def __init__(self, engine: Engine, seconds: float | None, shadow_queue: Admission | None, reserved: bool) -> None:
        self.started = time.monotonic()
        self.expires = math.inf if seconds is None else self.started + seconds
        self.served: ServedModel | None = None
        self.details: dict[str, str] = {}
        self._engine = engine
        spare = min(max(_RETURN_SHARE * (seconds or 0), _LEAST_RETURN), _MOST_RETURN)
        self.caller = Caller(
            Place(shadow_queue or engine.queue, reserved=reserved), self.expires - spare, shadow_queue is not None
        )

    def audit(self, served: ServedModel, job: Job, terms: Terms, size: int) -> Coroutine[Any, Any, Audit]:
        """`size` is the request's, in bytes. Not itself a coroutine, which would hold on to the image."""
        self.served = served
        self.details = {"model": served.name, "version": served.version, "request_id": terms.request_id}
        self.caller.place.hold(size)
        return self._engine.audit(served, job, terms, self.caller)


@contextmanager
def open_call(
    engine: Engine,
    name: str,
    headers: Mapping[str, Any],
    seconds: float | None,
    shadow_queue: Admission | None = None,
    *,
    reserved: bool = False,
) -> Iterator[Call]:
    """Raises at once if the queue is full and no room was `reserved`. `seconds` is the time until the deadline."""
    call, code, parent = None, StatusCode.OK, propagate.extract(headers)
    options: dict[str, Any] = {"record_exception": False, "set_status_on_exception": False}
    with engine.tracer.start_as_current_span(name, parent, trace.SpanKind.SERVER, **options) as span:
        try:
            call = Call(engine, seconds, shadow_queue, reserved)
            with engine.metrics.in_flight.track_inprogress():
                yield call
        except asyncio.CancelledError:
            is_late = call is not None and time.monotonic() >= call.expires - _LEAST_RETURN
            code = StatusCode.DEADLINE_EXCEEDED if is_late else StatusCode.CANCELLED
            raise
        except Exception as error:
            code = code_of(error)
            raise
        finally:
            details = call.details if call else {}
            if call:
                call.caller.place.leave()
            served = call.served if call else _only_model(engine)
            took = time.monotonic() - call.started if call else 0.0
            (served.metrics if served else engine.modelless_requests).observe_request(code.name, took)
            span.set_attributes({f"sufficio.{key}": value for key, value in details.items()})
            span.set_attribute("rpc.grpc.status_code", code.value[0])
            if code is not StatusCode.OK:
                span.set_status(trace.StatusCode.ERROR, code.name)
            _log.debug("%s: %s", name, code.name, extra=details | {"seconds": round(took, 4)})


def _only_model(engine: Engine) -> ServedModel | None:
    """Whose request it was, as far as can be told of one that was refused unread."""
    try:
        return engine.repository.get("")
    except SufficioError:
        return None
