"""One replica's drift detectors for one model. Their memory does not grow with traffic."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.audit.results import MpsStatus
from sufficio.monitor.cusum import Cusum, lowness, more_low_ranks, rising_ranks, rising_rate

Alarm = tuple[str, str]

_RATED_STATUSES = (MpsStatus.BASELINE_SUFFICES, MpsStatus.WHOLE_IMAGE_NEEDED)


class RankDetectors:
    """Ranks that rise on the whole, as when inputs degrade, and a surplus of low ones, as when a shortcut fires."""

    def __init__(self, reference_rows: int) -> None:
        self.rising, self.low = rising_ranks(reference_rows), more_low_ranks(reference_rows)

    def add(self, rank: float) -> None:
        self.rising.add(rank)
        self.low.add(lowness(rank))


@dataclass(frozen=True)
class PredictionRanks:
    margin: float
    regions: Mapping[str, float]


class DriftDetectors:
    def __init__(self, reference: Reference, seed: int | None = None) -> None:
        self._reference = reference
        self._tie_break = random.Random(seed).random
        self.area = RankDetectors(reference.areas.blended.size) if reference.areas else None
        self.margin = RankDetectors(reference.margins.size)
        self._band = rising_rate(reference.band_rate, reference.images)
        self._statuses = {
            status: rising_rate(reference.status_rate(status), reference.searches)
            for status in _RATED_STATUSES
            if reference.searches
        }
        self._regions = {
            (source, name): [rising_ranks(ranker.size, one_of_many=True) for _ in ("up", "down")]
            for source, rankers in reference.regions.items()
            for name, ranker in rankers.items()
        }
        self.by_alarm = self._name_alarms()

    @property
    def firing(self) -> list[Alarm]:
        return [alarm for alarm, sums in self.by_alarm.items() if any(each.firing for each in sums)]

    def add_prediction(self, seen: Observation) -> PredictionRanks:
        reference = self._reference
        margin = reference.margins.rank(seen.predicted, seen.scores.margin, self._tie_break())
        # Turned over, since margins fall where areas rise.
        self.margin.add(1 - margin)
        self._band.add(seen.scores.margin < reference.band_width)
        regions = {}
        for source, profile in seen.profiles.items():
            for name, ior in profile.items():
                if (source, name) in self._regions:
                    regions[name] = reference.regions[source][name].rank(seen.predicted, ior, self._tie_break())
                    up, down = self._regions[source, name]
                    up.add(regions[name])
                    down.add(1 - regions[name])
        return PredictionRanks(margin, regions)

    def add_search(self, seen: Observation) -> float | None:
        """Returns the area's rank, if it has one."""
        for status, detector in self._statuses.items():
            detector.add(seen.status is status)
        rank = self._reference.areas.drift_rank(seen, self._tie_break()) if self._reference.areas else None
        if rank is not None and self.area:
            self.area.add(rank)
        return rank

    def _name_alarms(self) -> dict[Alarm, list[Cusum]]:
        alarms = {
            ("mps_area", "larger"): [self.area.rising] if self.area else [],
            ("mps_area", "smaller"): [self.area.low] if self.area else [],
            ("margin", "smaller"): [self.margin.rising],
            ("margin", "larger"): [self.margin.low],
            ("band_rate", "larger"): [self._band],
            ("region_profile", "shifted"): [each for pair in self._regions.values() for each in pair],
            **{(f"{status}_rate", "larger"): [detector] for status, detector in self._statuses.items()},
        }
        return {alarm: sums for alarm, sums in alarms.items() if sums}
