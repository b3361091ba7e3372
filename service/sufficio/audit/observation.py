"""The few numbers of an audit that calibration, drift detection and the log work from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sufficio.audit.decision import DecisionRule
from sufficio.audit.multi_label import MultiLabelRule
from sufficio.audit.results import Evidence, MpsStatus, RegionSource


@dataclass(frozen=True)
class LogitScores:
    margin: float
    probability: float
    entropy: float
    top_logit: float

    @classmethod
    def of(cls, evidence: Evidence) -> "LogitScores":
        logits, prediction = evidence.logits, evidence.prediction
        if evidence.multi_label:
            entropy, top_logit = MultiLabelRule().entropy(logits), logits.max()
        else:
            entropy = DecisionRule().entropy(logits)
            top_logit = logits[prediction.index] if len(logits) > 1 else abs(logits[0])
        return cls(evidence.band.margin, prediction.probability, entropy, float(top_logit))


@dataclass(frozen=True)
class Observation:
    """`profiles` holds each region's IoR by name, under the source of the regions.

    Only a multi-label model has `labels_on`. An audit that explains another class than the predicted one has no area or
    profile here, since the reference's are of predictions.
    """

    predicted: int
    scores: LogitScores
    status: MpsStatus
    area: float | None
    coarse_area: float | None
    profiles: Mapping[RegionSource, Mapping[str, float]]
    labels_on: tuple[int, ...] | None = None

    @classmethod
    def of(cls, evidence: Evidence) -> "Observation":
        predicted, mps, labels = evidence.prediction.index, evidence.mps, evidence.multi_label
        profiles = {evidence.region_source: {region.name: region.ior for region in evidence.regions}}
        on = tuple(label.index for label in labels.labels if label.on) if labels else None
        seen = cls(predicted, LogitScores.of(evidence), mps.status, mps.area, mps.coarse_area, profiles, on)
        return seen if evidence.explained.index == predicted else seen.without_explanation()

    def without_explanation(self) -> "Observation":
        return replace(self.without_search(), profiles={})

    def without_search(self) -> "Observation":
        return replace(self, status=MpsStatus.NOT_REQUESTED, area=None, coarse_area=None)


def log_area(area: float) -> float:
    # The offset keeps an empty mask finite, and near the smallest that are found.
    return math.log(area + 0.001)
