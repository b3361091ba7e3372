"""The audit log's health, and the accuracy measured from its labels."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Metric

from sufficio.log.labels import Tally
from sufficio.monitor.metrics.sets import MetricSet


class _Measured(MetricSet):
    def __init__(self, model: str, version: str, tally: Tally) -> None:
        super().__init__(model=model, version=version)
        self.gauge("labelled_audits", "Audits that got a label in the last 24 hours.").set(tally.labelled)
        self.gauge("labelled_right_audits", "Those of them that were right.").set(tally.right)
        if tally.estimated:
            estimate = self.gauge("labelled_estimated_accuracy", "What their risks said the accuracy would be.")
            estimate.set(tally.estimated_right / tally.estimated)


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
