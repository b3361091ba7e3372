"""The settings that change an MPS's area, and the id that names them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

Precision = Literal["fp32", "fp16", "int8"]


class Baseline(StrEnum):
    ZERO = "zero"
    MEAN = "mean"
    BLUR = "blur"
    NOISE = "noise"


class SearchMethod(StrEnum):
    FAST = "fast"
    DEFAULT = "default"
    THOROUGH = "thorough"
    REFERENCE = "reference"


class SearchMode(StrEnum):
    """When a server searches. It does not change areas."""

    INLINE = "inline"
    BACKGROUND = "background"


# A change that moves areas needs a new number, and a released number must keep its behaviour.
_ALGORITHM_VERSION = 1

MAX_BUDGET = 100_000
MAX_WIDTH = 64
GPU_WIDTH = 8
# Below this, the checks on the served model would leave the proxy nothing to do.
LEAST_BUDGET_FOR_PROXY = 10


class _Budgets(NamedTuple):
    with_proxy: int
    without: int
    wide: int
    black_box: int


_BUDGETS = {
    SearchMethod.FAST: _Budgets(with_proxy=14, without=10, wide=32, black_box=48),
    SearchMethod.DEFAULT: _Budgets(with_proxy=28, without=20, wide=40, black_box=96),
    SearchMethod.THOROUGH: _Budgets(with_proxy=96, without=56, wide=96, black_box=256),
    SearchMethod.REFERENCE: _Budgets(10_000, 10_000, 10_000, 10_000),
}


@dataclass(frozen=True)
class SearchSettings:
    """`width` is the masks tried in a round, `precision` the served model's, and `proxy` whether one is used."""

    method: SearchMethod
    budget: int
    baseline: Baseline
    width: int = 1
    precision: Precision = "fp32"
    proxy: bool = False

    @property
    def search_id(self) -> str:
        parts = f"{self.method}{_ALGORITHM_VERSION}-b{self.budget}-w{self.width}-{self.baseline}-{self.precision}"
        return f"{parts}-proxy" if self.proxy else parts


def default_budget(method: SearchMethod, *, has_grad_cam: bool, width: int, proxy: bool) -> int:
    budgets = _BUDGETS[method]
    if not has_grad_cam:
        return budgets.black_box
    if width > 1:
        # A wider search needs as many rounds.
        return budgets.wide * max(width, GPU_WIDTH) // GPU_WIDTH
    return budgets.with_proxy if proxy else budgets.without
