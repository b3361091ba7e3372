"""Sums images up into a ranking of regions, its nulls and cross-checks, and a verdict."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sufficio.calibration.evaluation import Estimate
from sufficio.studies.bootstrap import BootstrapMeans, Replicates, estimate, ratio
from sufficio.studies.regions.measure import ImageRecord, thumbnail

# A resample of fewer images says little about an interval.
LEAST_IMAGES = 5
# A region is leant on if hiding it takes this share of the class's margin, and this many times its own share.
LEANING_SHARE, LEANING_TIMES_AREA = 0.25, 2.5
# Hiding a large region leaves an image unlike any in training, so the map or the MPS must agree.
_LARGE_AREA, _TIMES_ITS_NULL = 0.1, 1.25
# So that rounding is not stretched into evidence.
_LEAST_BEST = 0.01


@dataclass(frozen=True)
class RegionFigures:
    """One region's figures over a set of images. `docs/studies.md` defines each."""

    name: str
    ior: float
    count: int
    low: float
    high: float
    area: float
    null_ior: float
    over_null: Estimate
    over_shuffled: Estimate | None
    occlusion_fall: Estimate
    occlusion_share: Estimate | None
    flipped: float | None
    mps_share: Estimate | None
    leant_on: bool


@dataclass(frozen=True)
class CombinedRank:
    name: str
    score: float
    ior: float
    count: int


@dataclass(frozen=True)
class RegionSummary:
    images: int
    flat_maps: int
    ranking: list[RegionFigures]
    combined_ranking: list[CombinedRank]
    leant_on: list[str]


class RegionTally:
    def __init__(self) -> None:
        self.images = self._flat_maps = 0
        self._names: dict[str, None] = {}
        self._means = BootstrapMeans()

    def add(self, record: ImageRecord, others_heat: NDArray[np.float64] | None, weights: Replicates) -> None:
        """Adds one image's measurements. `others_heat` is the mean thumbnail of every other image's map."""
        self.images += 1
        self._flat_maps += record.is_flat
        labels = thumbnail(record.labels)
        gain = None if others_heat is None else (thumbnail(record.heat) - others_heat) / 255
        for region in record.regions:
            self._names[region.name], inside = None, labels == region.index
            values = {
                "ior": region.ior,
                "area": region.area,
                "null": region.turned_ior,
                "over_shuffled": gain[inside].mean() if gain is not None and inside.any() else None,
                "fall": region.fall,
                "margin": abs(record.margin),
                "flipped": region.fall >= record.margin if record.margin > 0 else None,
                "mps_share": region.mps_share,
            }
            for measure, value in values.items():
                self._means.add((region.name, measure), value, weights)

    def summary(self) -> RegionSummary:
        ranking = sorted(map(self._figures, self._names), key=lambda region: (-region.ior, region.name))
        combined = _combine(ranking)
        leant_on = {region.name for region in ranking if region.leant_on}
        return RegionSummary(
            self.images, self._flat_maps, ranking, combined, [r.name for r in combined if r.name in leant_on]
        )

    def _figures(self, name: str) -> RegionFigures:
        def mean(measure: str) -> Replicates:
            return self._means.of((name, measure))

        count = self._means.counts[name, "ior"]
        area = float(mean("area")[0])
        share = ratio(mean("fall"), mean("margin"))
        ior, over_null, fall = estimate(mean("ior")), estimate(mean("ior") - mean("null")), estimate(mean("fall"))
        assert ior and over_null and fall  # noqa: PT018 - every image that has the region has these
        # Bonferroni's correction, since any of the regions might be named.
        strict, flipped = estimate(share, tail=0.05 / len(self._names)), estimate(mean("flipped"))
        bar = max(LEANING_SHARE, min(LEANING_TIMES_AREA * area, (1 + area) / 2))
        null, mps_share = float(mean("null")[0]), estimate(mean("mps_share"))
        is_backed = (
            area < _LARGE_AREA or ior.value > _TIMES_ITS_NULL * null or bool(mps_share and mps_share.value > bar)
        )
        return RegionFigures(
            name=name,
            ior=ior.value,
            count=count,
            low=ior.low,
            high=ior.high,
            area=area,
            null_ior=null,
            over_null=over_null,
            over_shuffled=estimate(mean("over_shuffled")),
            occlusion_fall=fall,
            occlusion_share=estimate(share),
            flipped=flipped.value if flipped else None,
            mps_share=mps_share,
            leant_on=count >= LEAST_IMAGES and strict is not None and strict.low > bar and is_backed,
        )


def _combine(regions: list[RegionFigures]) -> list[CombinedRank]:
    """Ranks regions by all the evidence, each kind as a share of the best region's. Those in few images come last."""
    combined: list[CombinedRank] = []
    for is_common in (True, False):
        part = [region for region in regions if (region.count >= LEAST_IMAGES) == is_common]
        if not part:
            continue
        # Totals favour large regions and densities small ones. The root of the area lies between them.
        evidence = np.array(
            [
                [region.over_null.value for region in part],
                [region.occlusion_fall.value for region in part],
                [region.occlusion_fall.value / math.sqrt(region.area) for region in part],
                [r.mps_share.value / math.sqrt(r.area) if r.mps_share else 0 for r in part],
            ]
        ).clip(min=0)
        scores = (evidence / evidence.max(axis=1, keepdims=True).clip(min=_LEAST_BEST)).mean(axis=0)
        for place in np.argsort(-scores, kind="stable"):
            combined.append(CombinedRank(part[place].name, float(scores[place]), part[place].ior, part[place].count))
    return combined
