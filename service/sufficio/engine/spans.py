"""A request's spans. Without a tracer they cost next to nothing."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from grpc import StatusCode
from opentelemetry import propagate, trace


class Spans:
    def __init__(self, tracer: trace.Tracer | None) -> None:
        self._tracer = tracer

    def of_call(self, name: str, headers: Mapping[str, str]) -> AbstractContextManager[trace.Span | None]:
        """Even with no tracer, a caller's own trace is made current, so that messages carry its id."""
        if self._tracer is None and "traceparent" not in headers:
            return nullcontext()
        return (self._tracer or trace.NoOpTracer()).start_as_current_span(
            name,
            propagate.extract(headers),
            trace.SpanKind.SERVER,
            record_exception=False,
            set_status_on_exception=False,
        )

    def around(self, name: str) -> AbstractContextManager[object]:
        return self._tracer.start_as_current_span(name, record_exception=False) if self._tracer else nullcontext()

    def add(self, name: str, started: int, ended: int | None = None, error: Exception | None = None) -> None:
        """Adds a stage that is over, perhaps in another process. Times are in nanoseconds since the epoch."""
        if self._tracer:
            span = self._tracer.start_span(name, start_time=started)
            if error:
                span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")
            span.end(ended)


def describe_call(span: trace.Span, details: Mapping[str, str], code: StatusCode) -> None:
    span.set_attributes({f"sufficio.{key}": value for key, value in details.items()})
    span.set_attribute("rpc.grpc.status_code", code.value[0])
    if code is not StatusCode.OK:
        span.set_status(trace.StatusCode.ERROR, code.name)
