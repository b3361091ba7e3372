"""A request for one image's audit, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sufficio.audit.results import Evidence
from sufficio.audit.settings import SearchMode
from sufficio.auditing.options import choose
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import ImageSource
from sufficio.inputs.framing import Geometry
from sufficio.inputs.tensors import InputTensor

DEFAULT_TOP_K = 5
MAX_TAG_LENGTH = 256


@dataclass
class AuditRequest:
    """An image and its options, which have the client's names: see `docs/api.md`. None takes the model's default.

    Every front end translates to this. The options from `model` on matter only to a server.
    """

    image: ImageSource | InputTensor = field(repr=False)
    top_k: int = DEFAULT_TOP_K
    budget: int | None = None
    baseline: str | None = None
    search: str | None = None
    region_mask: ImageSource | None = field(default=None, repr=False)
    region_names: Sequence[str] = ()
    region_mask_upright: bool = False
    target: str | None = None
    return_evidence: bool = False

    model: str = ""
    request_id: str = ""
    source: str = ""
    mode: str | None = None
    sample_rate: float | None = None
    unmonitored: bool = False
    return_mask: bool = False
    return_heat_map: bool = False
    return_logits: bool = False

    def __post_init__(self) -> None:
        if self.top_k < 0 or (self.budget or 0) < 0:
            raise InvalidInputError("top_k and the budget cannot be negative; a budget of 0 skips the search")
        for name in ("request_id", "source"):
            if len(getattr(self, name)) > MAX_TAG_LENGTH:
                raise InvalidInputError(f"{name} is over {MAX_TAG_LENGTH} characters; shorten it")
        if len(self.target or "") > 4 * MAX_TAG_LENGTH:
            raise InvalidInputError(f"target is over {4 * MAX_TAG_LENGTH} characters; give a label's name or index")
        if self.sample_rate is not None and not 0 <= self.sample_rate <= 1:
            raise InvalidInputError(f"sample_rate is {self.sample_rate}; give a share from 0 to 1")
        if self.mode is not None:
            choose(SearchMode, self.mode, "mode")


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    version: str
    search_id: str


@dataclass(frozen=True)
class Audit(Evidence):
    """The evidence for a prediction, with what the model's identity and its reference add. See `audit.proto`."""

    model: ModelIdentity
    geometry: Geometry
    error_risk: float | None = None
    request_id: str = ""
