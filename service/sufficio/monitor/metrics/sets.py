"""Groups of metrics that come and go together, so that an unloaded model leaves no stale series."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, Summary
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import Collector

Kind = TypeVar("Kind", bound=MetricWrapperBase)


class MetricSet(Collector):
    """A group of metrics, each of whose series also gets the labels given here. Names get the prefix `sufficio_`."""

    def __init__(self, **labels: str) -> None:
        self._labels = labels
        self._metrics: list[MetricWrapperBase] = []

    def collect(self) -> Iterator[Metric]:
        for metric in self._metrics:
            for family in metric.collect():
                samples = (sample for sample in family.samples if not sample.name.endswith("_created"))
                family.samples = [sample._replace(labels=self._labels | sample.labels) for sample in samples]
                yield family

    def counter(self, name: str, text: str, *labels: str) -> Counter:
        return self._keep(Counter(f"sufficio_{name}", text, labels, registry=None))

    def gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return self._keep(Gauge(f"sufficio_{name}", text, labels, registry=None))

    def summary(self, name: str, text: str, *labels: str) -> Summary:
        return self._keep(Summary(f"sufficio_{name}", text, labels, registry=None))

    def histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        return self._keep(Histogram(f"sufficio_{name}", text, buckets=buckets, registry=None))

    def _keep(self, metric: Kind) -> Kind:
        self._metrics.append(metric)
        return metric


class _MergingCollector(Collector):
    def __init__(self, current: Callable[[], Iterable[MetricSet]]) -> None:
        self._current = current

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for family in (family for each in self._current() for family in each.collect()):
            if families.setdefault(family.name, family) is not family:
                families[family.name].samples += family.samples
        return families.values()


def registry_of(current: Callable[[], Iterable[MetricSet]]) -> CollectorRegistry:
    # Not the global registry, which a host process may also use.
    registry = CollectorRegistry()
    ProcessCollector(namespace="sufficio", registry=registry)
    registry.register(_MergingCollector(current))
    return registry
