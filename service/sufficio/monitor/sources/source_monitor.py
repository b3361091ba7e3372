"""Keeps the state of a bounded number of one model's sources, and gives their metrics."""

from collections.abc import Iterator
from time import monotonic

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily

from sufficio.audit.reference import Reference
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.sources.source_state import OTHER_SOURCES, SOURCE_SIGNALS, SourceState
from sufficio.text import storable

DEFAULT_MAX_SOURCES, DEFAULT_HARM_THRESHOLD = 200, 0.05
IDLE_SECONDS = 3600

_GAUGES = {
    "new": "1 for a source that the reference has no normal for, though it has for others.",
    "input_shift": "How far the source's inputs are from normal. They count as changed at 1.",
    "estimated_accuracy": "The source's accuracy, estimated with no labels.",
    "estimated_accuracy_low": "The low end of that estimate's range.",
    "estimated_accuracy_high": "The high end of that estimate's range.",
    "normal_accuracy": "The source's accuracy at calibration.",
}


class SourceMonitor(MetricSet):
    """Use it from one thread. Only `collect` may run on another."""

    def __init__(
        self,
        model: str,
        version: str,
        reference: Reference | None,
        max_sources: int = DEFAULT_MAX_SOURCES,
        harm_threshold: float = DEFAULT_HARM_THRESHOLD,
    ) -> None:
        super().__init__(model=model, version=version)
        self._reference, self._max_sources, self._harm_threshold = reference, max_sources, harm_threshold
        self._known = reference.inputs.sources if reference and reference.inputs else {}
        # From the longest idle to the latest.
        self._states: dict[str, SourceState] = {}
        self._by_name: dict[str, SourceState] = {}
        self.gauge("harm_threshold", "The fall in accuracy that counts as harm.").set(harm_threshold)
        if reference and reference.inputs and (accuracy := reference.inputs.accuracy) is not None:
            self.gauge("reference_accuracy", "The accuracy that calibration measured on labels.").set(accuracy)

    def state_of(self, source: str) -> SourceState:
        """Marks a source as active, and gives its state. Those for which there is no room share one."""
        # As the log has it, so that its metrics match.
        name, now = storable(source), monotonic()
        while self._states and now - next(iter(self._states.values())).last_seen > IDLE_SECONDS:
            del self._states[next(iter(self._states))]
        if name not in self._states and not self._make_room(name):
            name = OTHER_SOURCES
        state = self._states.pop(name, None) or SourceState(name, self._reference, self._harm_threshold)
        state.last_seen, self._states[name] = now, state
        if self._by_name.get(name) is not state:
            # A copy for the metrics' thread, which must not miss a source while it is being moved.
            self._by_name = dict(self._states)
        return state

    def collect(self) -> Iterator[Metric]:
        yield from super().collect()
        keys = [*self._labels, "source"]
        alarms = GaugeMetricFamily("sufficio_source_alarm", "1 while a signal fires.", labels=[*keys, "signal"])
        causes = GaugeMetricFamily("sufficio_source_cause", "1 for an alarm's likely cause.", labels=[*keys, "cause"])
        requests = CounterMetricFamily("sufficio_source_requests", "Requests that the monitor has seen.", labels=keys)
        ranks = SummaryMetricFamily("sufficio_source_area_rank", "Areas' ranks in the source's normal.", labels=keys)
        gauges = {
            name: GaugeMetricFamily(f"sufficio_source_{name}", text, labels=keys) for name, text in _GAUGES.items()
        }
        for name, state in self._by_name.items():
            if monotonic() - state.last_seen > IDLE_SECONDS:
                continue
            labels, raised = [*self._labels.values(), name], state.alarms
            for signal in SOURCE_SIGNALS:
                alarms.add_metric([*labels, signal], signal in raised)
            if cause := state.cause_of(raised):
                causes.add_metric([*labels, cause.value], 1)
            requests.add_metric(labels, state.requests)
            ranks.add_metric(labels, state.area_count, state.area_rank_sum)
            for gauge, value in _gauge_values(state).items():
                gauges[gauge].add_metric(labels, value)
        yield from (family for family in (alarms, causes, requests, ranks, *gauges.values()) if family.samples)

    def _make_room(self, name: str) -> bool:
        """A source that the reference knows takes the place of a stranger, so that a flood of names cannot hide it."""
        if len(self._states) - (OTHER_SOURCES in self._states) < self._max_sources:
            return True
        strangers = (each for each, state in self._states.items() if not state.is_known and each != OTHER_SOURCES)
        if name in self._known and (stranger := next(strangers, None)) is not None:
            del self._states[stranger]
            return True
        return False


def _gauge_values(state: SourceState) -> dict[str, float]:
    if not (state.input and state.accuracy and state.normal):
        return {"new": state.is_new}
    estimate = state.accuracy.estimate
    values = state.is_new, state.input.distance, estimate.value, estimate.low, estimate.high, state.normal.accuracy
    return dict(zip(_GAUGES, values, strict=True))
