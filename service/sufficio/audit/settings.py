"""The settings that change an MPS's area, and the id that names them."""

from dataclasses import dataclass
from enum import StrEnum


class Baseline(StrEnum):
    ZERO = "zero"
    MEAN = "mean"
    BLUR = "blur"
    NOISE = "noise"


class SearchMethod(StrEnum):
    ADAPTIVE = "adaptive"
    REFERENCE = "reference"


class SearchMode(StrEnum):
    """When a server searches. It does not change areas."""

    INLINE = "inline"
    BACKGROUND = "background"


# A change that moves areas needs a new number, and a released number must keep its behaviour.
_ALGORITHM_VERSIONS = {SearchMethod.ADAPTIVE: 1, SearchMethod.REFERENCE: 1}

MAX_BUDGET = 100_000


@dataclass(frozen=True)
class SearchSettings:
    method: SearchMethod
    budget: int
    baseline: Baseline

    @property
    def search_id(self) -> str:
        """Algorithm and version, budget, width (masks tried at a step), baseline and precision."""
        return f"{self.method}{_ALGORITHM_VERSIONS[self.method]}-b{self.budget}-w1-{self.baseline}-fp32"


def default_budget(method: SearchMethod, *, has_grad_cam: bool) -> int:
    if method is SearchMethod.REFERENCE:
        return 10_000
    return 23 if has_grad_cam else 128
