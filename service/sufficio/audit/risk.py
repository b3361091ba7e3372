"""The chance that a prediction is wrong: a logistic model on the logit scores and the areas."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sufficio.audit.areas import Areas
from sufficio.audit.observation import Observation, log_area

# Stored models name these, so a name must keep its meaning.
LOGIT_FEATURES = ("root_margin", "log_odds", "entropy", "top_logit")
RANK_FEATURES = ("area_rank", "blended_rank")
# Only format 1 references weigh the areas themselves, whose scale differs from class to class.
AREA_FEATURES = ("log_area", "log_coarse_area", *RANK_FEATURES)

_SUREST = 1 - 1e-9


def features(seen: Observation, areas: Areas | None) -> dict[str, float]:
    scores = seen.scores
    probability = min(max(scores.probability, 1 - _SUREST), _SUREST)
    log_odds = math.log(probability / (1 - probability))
    values = [math.sqrt(max(scores.margin, 0)), log_odds, scores.entropy, scores.top_logit]
    if seen.area is not None and seen.coarse_area is not None:
        values += [log_area(seen.area), log_area(seen.coarse_area)]
        percentile, rank = (areas.percentile(seen), areas.drift_rank(seen)) if areas else (None, None)
        values += [0.5, 0.5] if percentile is None or rank is None else [percentile / 100, rank]
    return dict(zip(LOGIT_FEATURES + AREA_FEATURES, values, strict=False))


@dataclass(frozen=True)
class RiskModel:
    intercept: float
    weights: Mapping[str, float]

    def __post_init__(self) -> None:
        if unknown := self.weights.keys() - {*LOGIT_FEATURES, *AREA_FEATURES}:
            raise ValueError(f"unknown risk feature {min(unknown)!r}")

    def risk(self, seen: Observation, areas: Areas | None = None) -> float:
        values = features(seen, areas)
        log_odds = self.intercept + sum(weight * values[name] for name, weight in self.weights.items())
        return (1 + math.tanh(log_odds / 2)) / 2


@dataclass(frozen=True)
class Risks:
    """Two models, since a search may be skipped or still under way."""

    from_logits: RiskModel
    with_areas: RiskModel | None

    def __post_init__(self) -> None:
        if self.from_logits.weights.keys() & set(AREA_FEATURES):
            raise ValueError("the risk from the logits cannot weigh an area")

    def risk(self, seen: Observation, areas: Areas | None) -> float:
        """`areas` are those of the reference that holds these models."""
        return (self.with_areas if self.with_areas and seen.area is not None else self.from_logits).risk(seen, areas)
