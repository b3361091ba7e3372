"""What normal traffic looks like for one model version and search id. `docs/bundles.md` describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from sufficio.audit.areas import Areas
from sufficio.audit.evidence_crops import KnownEvidence
from sufficio.audit.input_normals import InputNormals
from sufficio.audit.observation import Observation
from sufficio.audit.ranks import Ranker
from sufficio.audit.results import MpsStatus, RegionSource
from sufficio.audit.risk import Risks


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
    class_band_rates: Mapping[int, float] = field(default_factory=dict)
    class_statuses: Mapping[int, Mapping[MpsStatus, int]] = field(default_factory=dict)
    inputs: InputNormals | None = field(default=None, repr=False)
    evidence: tuple[KnownEvidence, ...] = field(default=(), repr=False)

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

    def risk(self, seen: Observation) -> float | None:
        return self.risks.risk(seen, self.areas) if self.risks else None

    def logit_risk(self, seen: Observation) -> float:
        """The error risk before any search or, where none was fitted, the model's own doubt."""
        return self.risks.from_logits.risk(seen) if self.risks else 1 - seen.scores.probability
