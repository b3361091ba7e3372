"""A request for an audit, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from sufficio.audit.results import Evidence
from sufficio.audit.settings import MAX_BUDGET
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import ImageSource
from sufficio.inputs.framing import Geometry

DEFAULT_TOP_K = 5

Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True)
class Job:
    """A search setting of None takes the model's default."""

    image: ImageSource = field(repr=False)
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
class SearchDefaults:
    """An operator's overrides of the bundle's settings, and the cap on budgets."""

    budget: int | None = None
    baseline: str | None = None
    search: str | None = None
    max_budget: int = MAX_BUDGET


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    version: str
    search_id: str


@dataclass(frozen=True)
class Audit(Evidence):
    model: ModelIdentity
    geometry: Geometry


def choose(kind: type[Choice], name: str, what: str) -> Choice:
    try:
        return kind(name)
    except ValueError:
        raise InvalidInputError(f"unknown {what} {name!r}; choose from {', '.join(kind)}") from None
