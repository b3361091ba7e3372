"""The chances of a search that a share of the CPU comes to."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from sufficio.monitor.metrics.sets import MetricSet


class SearchChanceMetrics(MetricSet):
    """One model's chances by source, as they are at one scrape."""

    def __init__(self, model: str, version: str, chances: Mapping[str, float]) -> None:
        super().__init__(model=model, version=version)
        self._chances = chances

    def collect(self) -> Iterator[Metric]:
        text = "The chance that the source's next request gets a search."
        family = GaugeMetricFamily("sufficio_source_sample_rate", text, labels=[*self._labels, "source"])
        for source, chance in self._chances.items():
            family.add_metric([*self._labels.values(), source], chance)
        if family.samples:
            yield family
