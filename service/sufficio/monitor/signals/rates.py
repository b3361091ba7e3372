"""How often something happens, against the reference's rate: a prediction in the band, or an outcome of the search."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from statistics import fmean

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.audit.results import MpsStatus
from sufficio.monitor.cusum import rate_allowance, rising_rate
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.shift_tests import Finding, is_clear_surplus


class _RateSignal(ABC):
    """`by_class` has the rate and the rows of each class that has its own, so that the mix of classes may change."""

    name: str
    description: str

    def __init__(self, rate: float, reference_rows: int, by_class: Mapping[int, tuple[float, int]]) -> None:
        self._rate, self._rows, self._by_class = rate, reference_rows, by_class
        self.detectors = {"larger": [rising_rate(rate, reference_rows)]} if reference_rows else {}

    @abstractmethod
    def happened(self, seen: Observation) -> bool | None:
        """None for an audit in which it could not have."""

    def observe(self, seen: Observation) -> None:
        if self._rows and (event := self.happened(seen)) is not None:
            self.detectors["larger"][0].add(event, rate_allowance(*self._expected(seen)))

    def findings(self, window: Sequence[Observation]) -> Iterator[Finding]:
        judged = [(event, self._expected(seen)) for seen in window if (event := self.happened(seen)) is not None]
        if not judged or not self._rows:
            return
        events, expected = zip(*judged, strict=True)
        rate, rows = fmean(rate for rate, _ in expected), round(fmean(rows for _, rows in expected))
        if is_clear_surplus(fmean(events), rate, len(events), rows):
            usual = f"{rate:.0%} for this mix of classes" if self._by_class else f"{rate:.0%}"
            yield Finding(f"{self.description} is up.", f"It is {fmean(events):.0%}, against {usual}.")

    def _expected(self, seen: Observation) -> tuple[float, int]:
        return self._by_class.get(seen.predicted, (self._rate, self._rows))


class BandRateSignal(_RateSignal):
    name = "band_rate"
    description = "The share of predictions inside the band"

    def __init__(self, reference: Reference, metrics: MetricSet, random: Random) -> None:
        by_class = {
            index: (rate, reference.classes.get(index, 1)) for index, rate in reference.class_band_rates.items()
        }
        super().__init__(reference.band_rate, reference.images, by_class)
        self._width = reference.band_width
        self._flagged = metrics.counter("monitored_band_flagged", "Monitored predictions inside the band.")
        self._expected_flags = metrics.counter(
            "monitored_band_expected", "How many of them the reference would put there, given their classes."
        )
        metrics.gauge("reference_band_rate", "The share of the reference inside the band.").set(reference.band_rate)

    def happened(self, seen: Observation) -> bool:
        return seen.scores.margin < self._width

    def observe(self, seen: Observation) -> None:
        super().observe(seen)
        self._flagged.inc(self.happened(seen))
        self._expected_flags.inc(self._expected(seen)[0])


class SearchOutcomeSignal(_RateSignal):
    def __init__(self, status: MpsStatus, reference: Reference, metrics: MetricSet, random: Random) -> None:
        by_class = {
            index: (counts.get(status, 0) / rows, rows)
            for index, counts in reference.class_statuses.items()
            if (rows := sum(counts.values()))
        }
        super().__init__(reference.status_rate(status), reference.searches, by_class)
        self._status, self.name = status, f"{status}_rate"
        self.description = f"The share of searches that end in “{status.replace('_', ' ')}”"

    def happened(self, seen: Observation) -> bool | None:
        return None if seen.area is None else seen.status is self._status
