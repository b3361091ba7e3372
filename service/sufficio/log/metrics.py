"""The audit log's health, and the accuracy measured from its labels."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import Gauge, Metric

from sufficio.log.accuracy import FairCounts, LabelCounts
from sufficio.log.label_tally import Tally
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
            self.gauge("labelled_accuracy_low", "The lower bound of a 95% confidence sequence, from fair labels."),
            self.gauge("labelled_accuracy_high", "The upper bound of a 95% confidence sequence, from fair labels."),
            list(tally.by_source.values()),
        )
        self._measure_sources(tally.by_source)

    def _measure_sources(self, sources: Mapping[str, LabelCounts]) -> None:
        labelled = self.gauge("source_labelled_audits", "A source's fair labels of the last 24 hours.", "source")
        right = self.gauge("source_labelled_right_audits", "Those of them that were right.", "source")
        low = self.gauge("source_labelled_accuracy_low", "The lower bound for their accuracy.", "source")
        high = self.gauge("source_labelled_accuracy_high", "The upper bound for their accuracy.", "source")
        fair = {source: counts.fair() for source, counts in sources.items()}
        # Ties go by name, so that replicas that share a log choose the same sources.
        for source in heapq.nsmallest(_MEASURED_SOURCES, fair, key=lambda name: (-fair[name].labelled, name)):
            labelled.labels(source).set(fair[source].labelled)
            right.labels(source).set(fair[source].right)
            _set_bounds(low.labels(source), high.labels(source), [sources[source]])


def _set_bounds(low: Gauge, high: Gauge, sources: Sequence[LabelCounts]) -> None:
    # Worked out when scraped: the next tally waits many times as long as this one took.
    fair = FairCounts.total(each.fair() for each in sources)
    low.set_function(lambda: fair.bounds()[0])
    high.set_function(lambda: fair.bounds()[1])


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
