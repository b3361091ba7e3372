"""The settings that change an MPS's area, and the id that names them."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal

Precision = Literal["fp32", "fp16", "int8"]


class Baseline(StrEnum):
    ZERO = "zero"
    MEAN = "mean"
    BLUR = "blur"
    NOISE = "noise"
    RIVAL = "rival"


class SearchMethod(StrEnum):
    FAST = "fast"
    DEFAULT = "default"
    THOROUGH = "thorough"
    REFERENCE = "reference"


class SearchMode(StrEnum):
    """When a server searches. It does not change areas."""

    INLINE = "inline"
    BACKGROUND = "background"


class Occlusion(StrEnum):
    """Which of a black box's requests get an occlusion map, which costs passes. It does not change areas."""

    ALWAYS = "always"
    SEARCHED = "searched"


MAX_BUDGET = 100_000
MAX_WIDTH = 64
GPU_WIDTH = 8


@dataclass(frozen=True)
class SearchSettings:
    """Everything that changes the areas that a search finds on one model.

    `budget` is the most masked passes, and `width` the masks tried in a round. `precision` is the served model's.
    `proxy` says whether a cheaper copy of the model is used, and `proxy_hash` which one. `version` is a key of
    `SEARCHES`. `backgrounds_hash` says which backgrounds the rival baseline has. `proxy_on_tokens` is set where the
    bundle's proxy computes only those of a transformer's tokens that show a pixel.
    """

    method: SearchMethod
    budget: int
    baseline: Baseline
    width: int = 1
    precision: Precision = "fp32"
    proxy: bool = False
    proxy_hash: str = ""
    version: int = 1
    backgrounds_hash: str = ""
    proxy_on_tokens: bool = False

    @cached_property
    def search_id(self) -> str:
        parts = f"{self.method}{self.version}-b{self.budget}-w{self.width}-{self.baseline}-{self.precision}"
        if self.baseline is Baseline.RIVAL:
            return f"{parts}-{self.backgrounds_hash}"
        return f"{parts}-proxy-{self.proxy_hash}".removesuffix("-") if self.proxy else parts


def baseline_in(search_id: str) -> Baseline | None:
    """The baseline that a search id names, for a search that ran elsewhere."""
    return next((baseline for baseline in Baseline if baseline in search_id.split("-")), None)
