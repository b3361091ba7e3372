"""What normal traffic looks like for one model version and search id. `docs/bundles.md` describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from sufficio.audit.observation import Observation, log_area
from sufficio.audit.ranks import Distribution, Ranker
from sufficio.audit.results import AreaFlag, MpsStatus, RegionSource
from sufficio.audit.risk import Risks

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


@dataclass(frozen=True)
class Reference:
    model_version: str
    search_id: str
    created: datetime
    origin: str
    images: int
    classes: Mapping[int, int]
    statuses: Mapping[MpsStatus, int]
    band_width: float
    band_rate: float
    margins: Ranker
    areas: Areas | None
    regions: Mapping[RegionSource, Mapping[str, Ranker]]
    risks: Risks | None
    estimated_accuracy: float | None

    def __post_init__(self) -> None:
        if self.images < 1 or self.band_width < 0 or not 0 <= self.band_rate <= 1:
            raise ValueError("the number of images, or the band's width or rate, is out of range")
        if any(count < 0 for count in (*self.classes.values(), *self.statuses.values())):
            raise ValueError("a count is negative")

    @property
    def searches(self) -> int:
        return sum(self.statuses.values())

    def status_rate(self, status: MpsStatus) -> float:
        return self.statuses.get(status, 0) / max(self.searches, 1)
