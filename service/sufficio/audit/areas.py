"""A reference's MPS areas, and where a new one stands among them."""

from dataclasses import dataclass

from sufficio.audit.observation import Observation, log_area
from sufficio.audit.ranks import Distribution, Ranker
from sufficio.audit.results import AreaFlag

UNUSUAL_PERCENT = 5
COARSE_WEIGHT = 0.75


def blend(area: float, coarse_area: float, coarse_weight: float) -> float:
    """One number for a mask's size. The coarse area drifts more clearly, and the final one shows a small shortcut."""
    return coarse_weight * log_area(coarse_area) + (1 - coarse_weight) * log_area(area)


def flag_for(percentile: float) -> AreaFlag:
    if percentile < UNUSUAL_PERCENT:
        return AreaFlag.SMALL
    return AreaFlag.LARGE if percentile > 100 - UNUSUAL_PERCENT else AreaFlag.TYPICAL


@dataclass(frozen=True)
class Areas:
    final: Ranker
    blended: Ranker
    coarse_weight: float
    # Where the baseline often suffices, its zeros would fill the lowest ranks and hide a shortcut.
    ranks_zeros: bool
    right_answers: Distribution | None
    wrong_answers: Distribution | None

    def percentile(self, seen: Observation) -> float | None:
        if seen.area is None or not (seen.area or self.ranks_zeros):
            return None
        return 100 * self.final.rank(seen.predicted, seen.area)

    def drift_rank(self, seen: Observation, tie_break: float = 0.5) -> float | None:
        if seen.area is None or seen.coarse_area is None or not (seen.area or self.ranks_zeros):
            return None
        return self.blended.rank(seen.predicted, blend(seen.area, seen.coarse_area, self.coarse_weight), tie_break)
