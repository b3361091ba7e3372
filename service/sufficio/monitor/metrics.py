"""Prometheus metrics. No label's value comes from a request, so the number of series is bounded."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from sufficio.audit.results import Evidence, MpsStatus

_MODEL = ("model", "version")
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_AREAS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1)


class Metrics:
    def __init__(self, queued_passes: Callable[[], int]) -> None:
        # Not the global registry, which a host process may also use.
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="sufficio", registry=self.registry)
        self._info = self._gauge("model_info", "1 for each model being served.", *_MODEL, "search_id")
        self.in_flight = self._gauge("requests_in_flight", "Audits under way.")
        self._gauge("queued_passes", "Passes waiting for a batch.").set_function(queued_passes)
        self._requests = self._counter("requests", "Audit requests, by gRPC status code.", "code")
        self._statuses = self._counter("mps_results", "Audits, by the outcome of their search.", "status")
        self._flagged = self._counter("band_flagged", "Predictions inside the band.")
        self._passes = self._counter("passes", "Evaluations of the model, masked or not.")
        self._model_seconds = self._counter("inference_seconds", "Time spent running batches.")
        self._duration = self._histogram("request_duration_seconds", "Time to a successful answer.", _SECONDS)
        self._area = self._histogram("mps_area", "Area of each MPS found with the default search.", _AREAS)
        self._batch_size = self._histogram("batch_size", "Passes in each batch.", (1, 2, 4, 8, 16, 32, 64))

    def add_model(self, name: str, version: str, search_id: str) -> None:
        """Starts the model's series at zero, so that a rate sees their first events."""
        self._info.labels(name, version, search_id).set(1)
        for code in ("OK", "INVALID_ARGUMENT", "INTERNAL"):
            self._requests.labels(name, version, code)
        for status in MpsStatus:
            self._statuses.labels(name, version, status)
        for metric in (self._flagged, self._passes, self._model_seconds, self._duration, self._area, self._batch_size):
            metric.labels(name, version)

    def observe_request(self, name: str, version: str, code: str, seconds: float) -> None:
        self._requests.labels(name, version, code).inc()
        if code == "OK":
            self._duration.labels(name, version).observe(seconds)

    def observe_audit(self, name: str, version: str, audit: Evidence, *, default_search: bool) -> None:
        self._statuses.labels(name, version, audit.mps.status).inc()
        self._flagged.labels(name, version).inc(audit.band.flagged)
        # Areas from other settings are on another scale.
        if default_search and audit.mps.status is MpsStatus.FOUND and audit.mps.area is not None:
            self._area.labels(name, version).observe(audit.mps.area)

    def observe_batch(self, name: str, version: str, size: int, seconds: float) -> None:
        self._batch_size.labels(name, version).observe(size)
        self._passes.labels(name, version).inc(size)
        self._model_seconds.labels(name, version).inc(seconds)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"sufficio_{name}", text, labels, registry=self.registry)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"sufficio_{name}", text, (*_MODEL, *labels), registry=self.registry)

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"sufficio_{name}", text, _MODEL, buckets=buckets, registry=self.registry)
