"""The few numbers of an audit that calibration, drift detection and the log work from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sufficio.audit.decision import probabilities
from sufficio.audit.probes import Floats
from sufficio.audit.results import Evidence, MpsStatus, RegionSource


@dataclass(frozen=True)
class LogitScores:
    margin: float
    probability: float
    entropy: float
    top_logit: float

    @classmethod
    def of(cls, logits: Floats, predicted: int, margin: float) -> "LogitScores":
        chances = probabilities(logits)
        entropy = -float(chances @ np.log(np.maximum(chances, 1e-30)))
        top_logit = logits[predicted] if len(logits) > 1 else abs(logits[0])
        return cls(margin, float(chances[predicted]), entropy, float(top_logit))


@dataclass(frozen=True)
class Observation:
    """`profiles` holds each region's IoR by name, under the source of the regions."""

    predicted: int
    scores: LogitScores
    status: MpsStatus
    area: float | None
    coarse_area: float | None
    profiles: Mapping[RegionSource, Mapping[str, float]]

    @classmethod
    def of(cls, evidence: Evidence) -> "Observation":
        predicted, mps = evidence.prediction.index, evidence.mps
        scores = LogitScores.of(evidence.logits, predicted, evidence.band.margin)
        profile = {region.name: region.ior for region in evidence.regions}
        return cls(predicted, scores, mps.status, mps.area, mps.coarse_area, {evidence.region_source: profile})

    def without_search(self) -> "Observation":
        return replace(self, status=MpsStatus.NOT_REQUESTED, area=None, coarse_area=None)


def log_area(area: float) -> float:
    # The offset keeps an empty mask finite, and near the smallest that are found.
    return math.log(area + 0.001)
