"""The audit log's health, and the accuracy measured from its labels."""

import heapq
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Gauge, Metric

from sufficio.log.labels import Tally
from sufficio.monitor.confidence_sequence import confidence_sequence
from sufficio.monitor.metrics.sets import MetricSet

_MEASURED_SOURCES = 200


class _Measured(MetricSet):
    def __init__(self, model: str, version: str, tally: Tally) -> None:
        super().__init__(model=model, version=version)
        self.gauge("labelled_audits", "Audits that got a label in the last 24 hours.").set(tally.labelled)
        self.gauge("labelled_right_audits", "Those of them that were right.").set(tally.right)
        if tally.estimated:
            estimate = self.gauge("labelled_estimated_accuracy", "What their risks said the accuracy would be.")
            estimate.set(tally.estimated_right / tally.estimated)
        _set_bounds(
            self.gauge("labelled_accuracy_low", "The lower bound of a 95% confidence sequence for their accuracy."),
            self.gauge("labelled_accuracy_high", "The upper bound of a 95% confidence sequence for their accuracy."),
            tally,
        )
        self._measure_sources(tally.by_source)

    def _measure_sources(self, tallies: Mapping[str, Tally]) -> None:
        labelled = self.gauge("source_labelled_audits", "A source's audits that got a label in 24 hours.", "source")
        right = self.gauge("source_labelled_right_audits", "Those of them that were right.", "source")
        low = self.gauge("source_labelled_accuracy_low", "The lower bound for their accuracy.", "source")
        high = self.gauge("source_labelled_accuracy_high", "The upper bound for their accuracy.", "source")
        # Ties go by name, so that replicas that share a log choose the same sources.
        for source in heapq.nsmallest(_MEASURED_SOURCES, tallies, key=lambda name: (-tallies[name].labelled, name)):
            tally = tallies[source]
            labelled.labels(source).set(tally.labelled)
            right.labels(source).set(tally.right)
            _set_bounds(low.labels(source), high.labels(source), tally)


def _set_bounds(low: Gauge, high: Gauge, tally: Tally) -> None:
    # Worked out when scraped: the log's writer waits many times as long as a tally took before it makes the next.
    counts = tally.right, tally.labelled
    low.set_function(lambda: confidence_sequence(*counts)[0])
    high.set_function(lambda: confidence_sequence(*counts)[1])


class LogMetrics(MetricSet):
    def __init__(self, is_up: Callable[[], bool], buffered: Callable[[], int]) -> None:
        super().__init__()
        self.gauge("log_up", "1 while the audit log takes writes.").set_function(is_up)
        self.written = self.counter("log_written", "Audits written to the log.")
        self.gauge("log_buffered", "Rows waiting to be written.").set_function(buffered)
        dropped = self.counter("log_dropped", "Rows dropped by a full buffer, or refused by the database.", "kind")
        self._dropped_audits, self._dropped_images = dropped.labels("audit"), dropped.labels("image")
        self._measured: list[_Measured] = []

    def drop(self, *, is_image: bool) -> None:
        (self._dropped_images if is_image else self._dropped_audits).inc()

    def set_tallies(self, tallies: Mapping[tuple[str, str], Tally]) -> None:
        self._measured = [_Measured(*key, tally) for key, tally in tallies.items()]

    def collect(self) -> Iterator[Metric]:
        yield from super().collect()
        for measured in self._measured:
            yield from measured.collect()
