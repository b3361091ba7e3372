"""An audit's results. The fields have the names and meanings of those in `audit.proto`."""

from dataclasses import dataclass, field
from enum import StrEnum

from sufficio.audit.probes import Floats, Mask, Pixels
from sufficio.audit.settings import Baseline


class MpsStatus(StrEnum):
    FOUND = "found"
    BASELINE_SUFFICES = "baseline_suffices"
    WHOLE_IMAGE_NEEDED = "whole_image_needed"
    NOT_REQUESTED = "not_requested"
    PENDING = "pending"
    SHED = "shed"
    # Only in metrics and the log. The caller gets the error or, if a remote model stopped answering, `SHED`.
    FAILED = "failed"


class AreaFlag(StrEnum):
    TYPICAL = "typical"
    SMALL = "small"
    LARGE = "large"


class AttributionMethod(StrEnum):
    GRAD_CAM = "grad_cam"
    OCCLUSION = "occlusion"


class RegionSource(StrEnum):
    GRID = "grid"
    MASK = "mask"
    PARSER = "parser"


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    probability: float


@dataclass(frozen=True)
class LabelDecision:
    index: int
    label: str
    probability: float
    threshold: float
    on: bool
    margin: float
    flagged: bool


@dataclass(frozen=True)
class MultiLabel:
    on: tuple[str, ...]
    labels: tuple[LabelDecision, ...]
    explained: Prediction


@dataclass(frozen=True)
class Rival:
    index: int
    label: str
    background: str


@dataclass(frozen=True)
class Mps:
    status: MpsStatus
    baseline: Baseline
    passes: int = 0
    budget: int | None = None
    area: float | None = None
    coarse_area: float | None = None
    margin: float | None = None
    percentile: float | None = None
    flag: AreaFlag | None = None
    mask: Mask | None = field(default=None, repr=False, compare=False)
    rival: Rival | None = None
    evidence: Pixels | None = field(default=None, repr=False, compare=False)
    evidence_background: Pixels | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Attribution:
    method: AttributionMethod
    flat: bool
    passes: int
    heat_map: Floats = field(repr=False, compare=False)


@dataclass(frozen=True)
class Region:
    name: str
    ior: float
    mps_share: float | None
    area: float


@dataclass(frozen=True)
class Band:
    margin: float
    flagged: bool
    width: float


@dataclass(frozen=True)
class Evidence:
    """All that follows from the model's input."""

    prediction: Prediction
    top_classes: tuple[Prediction, ...]
    mps: Mps
    attribution: Attribution
    regions: tuple[Region, ...]
    region_source: RegionSource
    band: Band
    logits: Floats = field(repr=False, compare=False)
    embedding: Floats | None = field(repr=False, compare=False)
    multi_label: MultiLabel | None = field(default=None, kw_only=True)

    @property
    def explained(self) -> Prediction:
        """The class that the MPS and the attribution are about."""
        return self.multi_label.explained if self.multi_label else self.prediction
