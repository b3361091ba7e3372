"""How often something happens, against the reference's rate: a prediction in the band, or an outcome of the search."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from random import Random
from statistics import fmean

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.audit.results import MpsStatus
from sufficio.monitor.cusum import rising_rate
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.shift_tests import Finding, is_clear_surplus


class _RateSignal(ABC):
    name: str
    description: str

    def __init__(self, rate: float, reference_rows: int) -> None:
        self._rate, self._rows = rate, reference_rows
        self.detectors = {"larger": [rising_rate(rate, reference_rows)]} if reference_rows else {}

    @abstractmethod
    def happened(self, seen: Observation) -> bool | None:
        """None for an audit in which it could not have."""

    def observe(self, seen: Observation) -> None:
        if self._rows and (event := self.happened(seen)) is not None:
            self.detectors["larger"][0].add(event)

    def findings(self, window: Sequence[Observation]) -> Iterator[Finding]:
        events = [event for event in map(self.happened, window) if event is not None]
        if events and self._rows and is_clear_surplus(fmean(events), self._rate, len(events), self._rows):
            yield Finding(f"{self.description} is up.", f"It is {fmean(events):.0%}, against {self._rate:.0%}.")


class BandRateSignal(_RateSignal):
    name = "band_rate"
    description = "The share of predictions inside the band"

    def __init__(self, reference: Reference, metrics: MetricSet, random: Random) -> None:
        super().__init__(reference.band_rate, reference.images)
        self._width = reference.band_width
        self._flagged = metrics.counter("monitored_band_flagged", "Monitored predictions inside the band.")
        metrics.gauge("reference_band_rate", "The share of the reference inside the band.").set(reference.band_rate)

    def happened(self, seen: Observation) -> bool:
        return seen.scores.margin < self._width

    def observe(self, seen: Observation) -> None:
        super().observe(seen)
        self._flagged.inc(self.happened(seen))


class SearchOutcomeSignal(_RateSignal):
    def __init__(self, status: MpsStatus, reference: Reference, metrics: MetricSet, random: Random) -> None:
        super().__init__(reference.status_rate(status), reference.searches)
        self._status, self.name = status, f"{status}_rate"
        self.description = f"The share of searches that end in “{status.replace('_', ' ')}”"

    def happened(self, seen: Observation) -> bool | None:
        return None if seen.area is None else seen.status is self._status
