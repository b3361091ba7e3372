"""A request for an audit, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self, TypeVar

from sufficio.audit.results import Evidence
from sufficio.audit.settings import (
    GPU_WIDTH,
    LEAST_BUDGET_FOR_PROXY,
    MAX_BUDGET,
    Baseline,
    SearchMethod,
    SearchMode,
    SearchSettings,
    default_budget,
)
from sufficio.bundle.manifest import Manifest
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import ImageSource
from sufficio.inputs.framing import Geometry
from sufficio.inputs.tensors import InputTensor
from sufficio.runtime.backends import BackendName

DEFAULT_TOP_K = 5
MAX_TAG_LENGTH = 256

Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True)
class Job:
    """A search setting of None takes the model's default."""

    image: ImageSource | InputTensor = field(repr=False)
    top_k: int = DEFAULT_TOP_K
    budget: int | None = None
    baseline: str | None = None
    search: str | None = None
    region_mask: ImageSource | None = field(default=None, repr=False)
    region_names: Sequence[str] = ()
    region_mask_upright: bool = False

    def __post_init__(self) -> None:
        if self.top_k < 0 or (self.budget or 0) < 0:
            raise InvalidInputError("top_k and the budget cannot be negative; a budget of 0 skips the search")


@dataclass(frozen=True)
class Terms:
    """How a server is to handle a job. A mode or sample rate of None takes the model's default."""

    request_id: str
    source: str = ""
    mode: SearchMode | None = None
    sample_rate: float | None = None
    unmonitored: bool = False

    def __post_init__(self) -> None:
        for name in ("request_id", "source"):
            if len(getattr(self, name)) > MAX_TAG_LENGTH:
                raise InvalidInputError(f"{name} is over {MAX_TAG_LENGTH} characters; shorten it")
        if self.sample_rate is not None and not 0 <= self.sample_rate <= 1:
            raise InvalidInputError(f"sample_rate is {self.sample_rate}; give a share from 0 to 1")


@dataclass(frozen=True)
class SearchDefaults:
    """An operator's overrides of the bundle's settings, the cap on budgets, and what suits the backend."""

    budget: int | None = None
    baseline: str | None = None
    search: str | None = None
    max_budget: int = MAX_BUDGET
    width: int = 1
    proxy: bool = True

    def on(self, backend: BackendName, width: int | None = None) -> Self:
        """The proxy's int8 kernels are ONNX Runtime's for the CPU."""
        return replace(self, width=width or (GPU_WIDTH if backend.is_gpu else 1), proxy=backend is BackendName.CPU)

    def uses_proxy(self, manifest: Manifest) -> bool:
        return self.proxy and self.width == 1 and manifest.proxy


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    version: str
    search_id: str


@dataclass(frozen=True)
class Audit(Evidence):
    model: ModelIdentity
    geometry: Geometry
    error_risk: float | None = None


def search_settings(
    manifest: Manifest,
    defaults: SearchDefaults,
    budget: int | None = None,
    baseline: str | None = None,
    search: str | None = None,
) -> SearchSettings:
    """The request's settings come first, then the operator's, then the bundle's."""
    stored = manifest.audit
    method = choose(SearchMethod, search or defaults.search or stored.search, "search")
    is_preset = method is not SearchMethod.REFERENCE
    width = defaults.width if is_preset else 1
    proxy = is_preset and defaults.uses_proxy(manifest)
    # A budget set for one search would not suit another.
    budgets = (
        budget,
        defaults.budget if method == (defaults.search or stored.search) else None,
        stored.budget if method == stored.search else None,
        default_budget(method, has_grad_cam=manifest.graph.grad_cam is not None, width=width, proxy=proxy),
    )
    budget = min(next(value for value in budgets if value is not None), defaults.max_budget)
    return SearchSettings(
        method,
        budget,
        choose(Baseline, baseline or defaults.baseline or stored.baseline, "baseline"),
        width,
        manifest.precision,
        proxy and budget >= LEAST_BUDGET_FOR_PROXY,
    )


def choose(kind: type[Choice], name: str, what: str) -> Choice:
    try:
        return kind(name)
    except ValueError:
        raise InvalidInputError(f"unknown {what} {name!r}; choose from {', '.join(kind)}") from None
