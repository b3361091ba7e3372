"""What a user may ask of a repair. Importing this loads neither scikit-learn nor torch."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from sufficio.auditing.options import ModelOptions
from sufficio.errors import InvalidInputError
from sufficio.studies.compute import ComputeOptions

DEFAULT_EMBEDDER, DEFAULT_VQA_MODEL = "openai/clip-vit-base-patch32", "Salesforce/blip-vqa-base"
DEFAULT_QUESTION = "Is this a {}?"
MAX_CLUSTERS = 32
# What a new head must gain in score, over what it costs in accuracy, to count as a repair.
LEAST_GAIN = 0.02


class RowSelection(StrEnum):
    BAND = "band"
    MPS = "mps"
    BOTH = "both"


@dataclass(frozen=True)
class RepairOptions:
    """The flags of MID and SAGE. `splits` names the training, held-out and test rows, and `model` the search."""

    output: Path
    report: Path
    cache: Path | None
    label_column: str | None
    group_column: str | None
    splits: tuple[str | None, str | None, str | None]
    no_calibrate: bool
    force: bool
    seed: int
    model: ModelOptions
    compute: ComputeOptions


@dataclass(frozen=True)
class RefitOptions:
    """The flags of `sufficio repair refit`. `splits` names the home's training, held-out and test rows."""

    output: Path
    cache: Path | None
    label_column: str | None
    source_column: str | None
    splits: tuple[str | None, str | None, str | None]
    no_calibrate: bool
    force: bool
    model: ModelOptions


@dataclass(frozen=True)
class MidOptions:
    """The flags of `sufficio repair mid`. A `cluster` of 0 means all of them."""

    select: RowSelection
    share: float
    clusters: int | None
    cluster: int | None
    filter_labels: bool
    question: str | None
    vqa_model: str | None

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InvalidInputError(f"--share is {self.share:g}; give a share above 0 and up to 1, such as 0.2")
        if (self.question or self.vqa_model) and not self.filter_labels:
            raise InvalidInputError("--question and --vqa-model are for the filter; add --filter-labels")
