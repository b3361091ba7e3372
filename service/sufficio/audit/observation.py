"""The few numbers of an audit that calibration, drift detection and the log work from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sufficio.audit.decision import DecisionRule
from sufficio.audit.multi_label import MultiLabelRule
from sufficio.audit.probes import Floats
from sufficio.audit.results import Evidence, MpsStatus, RegionSource


@dataclass(frozen=True)
class LogitScores:
    margin: float
    probability: float
    entropy: float
    top_logit: float

    @classmethod
    def of(cls, logits: Floats, predicted: int, margin: float, probability: float, multi_label: bool) -> "LogitScores":
        if multi_label:
            entropy, top_logit = MultiLabelRule().entropy(logits), logits.max()
        else:
            entropy = DecisionRule().entropy(logits)
            top_logit = logits[predicted] if len(logits) > 1 else abs(logits[0])
        return cls(margin, probability, entropy, float(top_logit))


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
        probability = evidence.prediction.probability
        scores = LogitScores.of(evidence.logits, predicted, evidence.band.margin, probability, labels is not None)
        seen = cls(predicted, scores, mps.status, mps.area, mps.coarse_area, profiles, on)
        return seen if evidence.explained.index == predicted else seen.without_explanation()

    @classmethod
    def of_logits(cls, rule: DecisionRule, logits: Floats) -> "Observation":
        """Of a prediction alone, with no attribution and no search."""
        predicted, is_multi_label = int(rule.ranking(logits)[0]), isinstance(rule, MultiLabelRule)
        probability = float(rule.probabilities(logits)[predicted])
        scores = LogitScores.of(logits, predicted, rule.answer_margin(logits), probability, is_multi_label)
        on = tuple(np.flatnonzero(rule.scores(logits) > 0).tolist()) if is_multi_label else None
        return cls(predicted, scores, MpsStatus.NOT_REQUESTED, None, None, {}, on)

    def without_explanation(self) -> "Observation":
        return replace(self.without_search(), profiles={})

    def without_search(self) -> "Observation":
        return replace(self, status=MpsStatus.NOT_REQUESTED, area=None, coarse_area=None)


def log_area(area: float) -> float:
    # The offset keeps an empty mask finite, and near the smallest that are found.
    return math.log(area + 0.001)
