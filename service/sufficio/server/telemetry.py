"""The server's own messages, and its traces. Nothing is sent anywhere unless an endpoint is set."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from opentelemetry import trace

import sufficio
from sufficio.server.settings import LogFormat, ServerSettings

# A record's other extras are left out, since a library may put anything there.
_DETAILS = ("model", "version", "search_id", "request_id", "seconds")
_STANDARD_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_EXPORT_SECONDS = 2


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: getattr(record, name) for name in _DETAILS if hasattr(record, name)},
        }
        if (span := trace.get_current_span().get_span_context()).is_valid:
            fields |= {"trace_id": trace.format_trace_id(span.trace_id), "span_id": trace.format_span_id(span.span_id)}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


def set_up_logging(settings: ServerSettings) -> None:
    handler = logging.StreamHandler()
    is_json = settings.log_format is LogFormat.JSON
    handler.setFormatter(_JsonFormatter() if is_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    # Ours alone: at debug, Pillow would print parts of files.
    logging.getLogger("sufficio").setLevel(settings.log_level.upper())


@contextmanager
def tracing(settings: ServerSettings) -> Iterator[trace.Tracer | None]:
    """Yields the server's tracer, if it has one. The standard OTEL_* variables set sampler, headers and resource."""
    if not (settings.otlp_endpoint or any(map(os.environ.get, _STANDARD_ENDPOINTS))):
        yield None
        return
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.version": sufficio.__version__})
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "sufficio"}))
    # Not the global provider, which a host process may own.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(settings.otlp_endpoint, timeout=_EXPORT_SECONDS)))
    try:
        yield provider.get_tracer("sufficio")
    finally:
        provider.shutdown()
