"""Where in the image the model looks: each region's IoR, ranked in the reference. One alarm covers every region."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.monitor.cusum import rank_allowance, rising_ranks
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.shift_tests import Finding, is_clear_rank_shift

_REGIONS_NAMED = 4


class RegionProfileSignal:
    name = "region_profile"
    description = "Where in the image the attribution lies"

    def __init__(self, reference: Reference, metrics: MetricSet, random: Random) -> None:
        self._reference, self._random = reference, random
        ranks = metrics.summary("region_rank", "Each IoR's rank in the reference.", "region")
        self._regions = {
            (source, name): (
                ranker,
                ranks.labels(name),
                [rising_ranks(ranker.size, one_of_many=True) for _ in ("up", "down")],
            )
            for source, rankers in reference.regions.items()
            for name, ranker in rankers.items()
        }
        sums = [each for _, _, pair in self._regions.values() for each in pair]
        self.detectors = {"shifted": sums} if sums else {}

    def observe(self, seen: Observation) -> None:
        for source, profile in seen.profiles.items():
            for name, ior in profile.items():
                if (source, name) in self._regions:
                    ranker, ranks, (up, down) = self._regions[source, name]
                    rank = ranker.rank(seen.predicted, ior, self._random.random())
                    allowance = rank_allowance(ranker.rows_for(seen.predicted), one_of_many=True)
                    up.add(rank, allowance)
                    down.add(1 - rank, allowance)
                    ranks.observe(rank)

    def findings(self, window: Sequence[Observation]) -> Iterator[Finding]:
        if moved := [shift.name for shift in region_shifts(window, self._reference) if shift.is_clear]:
            more = f" and {len(moved) - _REGIONS_NAMED} more" * (len(moved) > _REGIONS_NAMED)
            yield Finding("Attribution has moved.", f"It differs in {', '.join(moved[:_REGIONS_NAMED])}{more}.")


@dataclass(frozen=True)
class RegionShift:
    name: str
    reference_ior: float | None
    ior: float
    mean_rank: float | None
    is_clear: bool


def region_shifts(window: Sequence[Observation], reference: Reference | None) -> list[RegionShift]:
    """Each region's attribution in a window beside the reference's, the largest shift first."""
    samples = defaultdict(list)
    for seen in window:
        for source, profile in seen.profiles.items():
            for name, ior in profile.items():
                samples[source, name].append((seen.predicted, ior))
    shifts = []
    for (source, name), sample in samples.items():
        ior = fmean(value for _, value in sample)
        if ranker := reference.regions.get(source, {}).get(name) if reference else None:
            rank = fmean(ranker.rank(*pair) for pair in sample)
            rows = ranker.effective_rows([predicted for predicted, _ in sample])
            is_clear = is_clear_rank_shift(abs(rank - 0.5), len(sample), rows)
            shifts.append(RegionShift(name, fmean(ranker.pooled.values), ior, rank, is_clear))
        else:
            shifts.append(RegionShift(name, None, ior, None, is_clear=False))
    return sorted(shifts, key=lambda shift: (-abs((shift.mean_rank or 0.5) - 0.5), -shift.ior))
