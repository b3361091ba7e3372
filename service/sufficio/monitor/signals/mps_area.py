"""The size of the MPS, ranked in the reference: it grows when inputs degrade, and collapses when a shortcut fires."""

from collections.abc import Iterator, Sequence
from random import Random
from statistics import fmean

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.monitor.cusum import RANK_BUCKETS, Cusum, RankDetectors
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.shift_tests import Finding, low_share, rank_shifts


class MpsAreaSignal:
    name = "mps_area"
    description = "The share of the image that is enough for the prediction"

    def __init__(self, reference: Reference, metrics: MetricSet, random: Random) -> None:
        self._areas, self._random = reference.areas, random
        self._ranks = metrics.histogram("area_rank", "Each area's rank in the reference, from 0 to 1.", RANK_BUCKETS)
        self.detectors: dict[str, list[Cusum]] = {}
        if self._areas:
            metrics.gauge("reference_areas", "Areas in the reference.").set(self._areas.blended.size)
            self._sums = RankDetectors(self._areas.blended.size)
            self.detectors = {"larger": [self._sums.rising], "smaller": [self._sums.low]}

    def observe(self, seen: Observation) -> None:
        if self._areas and (rank := self._areas.drift_rank(seen, self._random.random())) is not None:
            self._sums.add(rank, self._areas.blended.rows_for(seen.predicted))
            self._ranks.observe(rank)

    def findings(self, window: Sequence[Observation]) -> Iterator[Finding]:
        if self._areas is None:
            return
        ranks = [rank for rank in map(self._areas.drift_rank, window) if rank is not None]
        predictions = [seen.predicted for seen in window if seen.area is not None]
        shifts = rank_shifts(ranks, self._areas.blended.effective_rows(predictions))
        if "larger" in shifts:
            detail = (
                f"The mean rank is {fmean(ranks):.2f}, where 0.50 is normal. Degraded or unfamiliar inputs do that."
            )
            yield Finding("Areas are larger than the reference's.", detail)
        if "smaller" in shifts:
            detail = f"{low_share(ranks):.0%} are in the reference's lowest tenth. A shortcut does that."
            yield Finding("Too many areas are very small.", detail)
