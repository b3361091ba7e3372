"""The metrics of a server's traffic: its queues, reloads, candidates, requests, searches and batches."""

from collections.abc import Callable
from enum import StrEnum
from functools import cache

from sufficio.audit.results import Evidence, MpsStatus
from sufficio.monitor.metrics.sets import MetricSet

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_AREAS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1)
_ALERTED_CODES = ("OK", "INVALID_ARGUMENT", "INTERNAL", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "DEADLINE_EXCEEDED")


class ServerMetrics(MetricSet):
    def __init__(self, passes: Callable[[], int], predictions: Callable[[], int], searches: Callable[[], int]) -> None:
        super().__init__()
        self.in_flight = self.gauge("requests_in_flight", "Audits whose caller is waiting.")
        self.gauge("queued_passes", "Passes waiting for a batch.").set_function(passes)
        self.gauge("queued_predictions", "Requests admitted, and not yet predicted.").set_function(predictions)
        self.gauge("queued_searches", "Searches waiting or running.").set_function(searches)
        self.uploads = self.gauge("uploads", "Requests that are still arriving.")
        self.upload_bytes = self.gauge("upload_bytes", "Memory held by requests that are still arriving.")
        self.shadow_events = self.counter("shadow_events", "CloudEvents received, by what became of them.", "result")


class BundleMetrics(MetricSet):
    """The metrics of a bundle's reloads. They are kept by name, since a bundle that fails to load has no version."""

    def __init__(self, model: str) -> None:
        super().__init__(model=model)
        self.has_failed = False
        failed = self.gauge("bundle_load_failed", "1 while the bundle on disk cannot be loaded.")
        failed.set_function(lambda: self.has_failed)
        reloads = self.counter("reloads", "Attempts to load a changed bundle.", "result")
        self._successes, self._failures = reloads.labels("success"), reloads.labels("failure")

    def observe_reload(self, *, succeeded: bool) -> None:
        self.has_failed = not succeeded
        (self._successes if succeeded else self._failures).inc()


class CandidateResult(StrEnum):
    AGREED = "agreed"
    DISAGREED = "disagreed"
    DROPPED = "dropped"
    FAILED = "failed"


class CandidateMetrics(MetricSet):
    """The metrics of a trial. `model` is the live version's name, and `version` is the candidate's."""

    def __init__(self, model: str, version: str) -> None:
        super().__init__(model=model, version=version)
        self.share = self.gauge("candidate_share", "The share of monitored requests that a candidate should audit.")
        results = self.counter("candidate_requests", "Requests drawn for a candidate, by what came of them.", "result")
        self._results = {result: results.labels(result) for result in CandidateResult}

    def count(self, result: CandidateResult) -> None:
        self._results[result].inc()


class RequestMetrics(MetricSet):
    def __init__(self, model: str, version: str) -> None:
        super().__init__(model=model, version=version)
        self._requests = cache(self.counter("requests", "Audit requests, by gRPC status code.", "code").labels)
        self._duration = self.histogram("request_duration_seconds", "Time to a successful answer.", _SECONDS)
        # Series start at zero, so that a rate sees their first events.
        for code in _ALERTED_CODES:
            self._requests(code)

    def observe_request(self, code: str, seconds: float) -> None:
        self._requests(code).inc()
        if code == "OK":
            self._duration.observe(seconds)


class ModelMetrics(RequestMetrics):
    def __init__(self, model: str, version: str) -> None:
        super().__init__(model, version)
        self._statuses = cache(self.counter("mps_results", "Audits, by the outcome of their search.", "status").labels)
        self._flagged = self.counter("band_flagged", "Predictions inside the band.")
        self._passes = self.counter("passes", "Evaluations of the model, masked or not.")
        self._model_seconds = self.counter("inference_seconds", "Time spent running batches.")
        self._area = self.histogram("mps_area", "Area of each MPS found with the default search.", _AREAS)
        self._batch_size = self.histogram("batch_size", "Passes in each batch.", (1, 2, 4, 8, 16, 32, 64))
        for status in set(MpsStatus) - {MpsStatus.PENDING}:
            self._statuses(status)

    def observe_audit(self, audit: Evidence, *, default_search: bool) -> None:
        self._statuses(audit.mps.status).inc()
        self._flagged.inc(audit.band.flagged)
        # Areas from other settings are on another scale.
        is_comparable = default_search and audit.explained.index == audit.prediction.index
        if is_comparable and audit.mps.status is MpsStatus.FOUND and audit.mps.area is not None:
            self._area.observe(audit.mps.area)

    def observe_batch(self, size: int, seconds: float) -> None:
        self._batch_size.observe(size)
        self._passes.inc(size)
        self._model_seconds.inc(seconds)
