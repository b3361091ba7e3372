"""How a bundle is loaded and searched: the options that the commands, the server and `Auditor` share."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Self, TypeVar

from sufficio.audit.searches import SEARCHES
from sufficio.audit.settings import GPU_WIDTH, MAX_BUDGET, MAX_WIDTH, Baseline, Occlusion, SearchMethod, SearchSettings
from sufficio.bundle.reading import Bundle
from sufficio.errors import BundleError, InvalidInputError
from sufficio.runtime.backends import BackendChoice, BackendName
from sufficio.runtime.cpus import available_cpus

# A server's cap, which a calibration must share for its reference to match.
DEFAULT_MAX_BUDGET = 256

Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True)
class ModelOptions:
    """The search that a model runs by default, and what runs the model. None leaves a choice to bundle or backend."""

    search: str | None = None
    budget: int | None = None
    baseline: str | None = None
    backend: str | None = None
    width: int | None = None
    threads: int | None = None
    max_budget: int = MAX_BUDGET
    max_batch: int | None = None
    occlusion: Occlusion = Occlusion.ALWAYS

    def __post_init__(self) -> None:
        check_range("threads", self.threads, 1)
        check_range("width", self.width, 1, MAX_WIDTH)
        check_range("budget", self.budget, 0, MAX_BUDGET)
        check_range("max_budget", self.max_budget, 0, MAX_BUDGET)

    @cached_property
    def backend_choice(self) -> BackendChoice:
        name = choose(BackendName, self.backend or BackendName.CPU, "backend")
        return BackendChoice(name, self.threads or available_cpus(), self.max_batch)

    @property
    def search_width(self) -> int:
        return self.width or (GPU_WIDTH if self.backend_choice.name.is_gpu else 1)

    def uses_proxy(self, bundle: Bundle) -> bool:
        """The proxy's int8 kernels are ONNX Runtime's for the CPU, and it takes one mask at a time."""
        return bool(bundle.manifest.proxy) and self.backend_choice.name is BackendName.CPU and self.search_width == 1

    def capped_as_by_a_server(self, max_budget: int | None = None) -> Self:
        """For a calibration. No server starts with a `budget` over its cap, so a given one raises the default cap."""
        return replace(self, max_budget=max(DEFAULT_MAX_BUDGET, self.budget or 0) if max_budget is None else max_budget)

    def search_settings(
        self, bundle: Bundle, search: str | None = None, budget: int | None = None, baseline: str | None = None
    ) -> SearchSettings:
        """Settles a search. The arguments, which are one request's, come first, then these options, then the bundle."""
        manifest, stored = bundle.manifest, bundle.manifest.audit
        if stored.search_version not in SEARCHES:
            raise BundleError(
                f"{bundle.name} has audit.search_version {stored.search_version}, and this Sufficio has "
                f"{', '.join(map(str, SEARCHES))}; upgrade it, or mend the manifest"
            )
        fill = choose(Baseline, baseline or self.baseline or stored.baseline, "baseline")
        if fill is Baseline.RIVAL and bundle.backgrounds is None:
            raise InvalidInputError(
                f"the rival baseline needs backgrounds, and {bundle.name} has none that fit its model; store some with "
                "`sufficio calibrate BUNDLE DATASET --baseline rival`"
            )
        # A proxy is made for, and checked on, masks over a blank picture.
        proxy = self.uses_proxy(bundle) and fill is not Baseline.RIVAL
        algorithm, width = SEARCHES[stored.search_version], self.search_width
        method = choose(SearchMethod, search or self.search or stored.search, "search")
        # A budget set for one preset would not suit another.
        budgets = (
            budget,
            self.budget if method == (self.search or stored.search) else None,
            stored.budget if method == stored.search else None,
            algorithm.default_budget(
                method, has_grad_cam=bool(manifest.graph.grad_cam), width=width, proxy=proxy, baseline=fill
            ),
        )
        budget = min(next(value for value in budgets if value is not None), self.max_budget)
        settings = SearchSettings(
            method, budget, fill, width, manifest.precision, proxy, bundle.proxy_hash, stored.search_version
        )
        backgrounds_hash = bundle.backgrounds.hash if bundle.backgrounds else ""
        on_tokens = manifest.proxy == "tokens"
        return algorithm.settle(replace(settings, backgrounds_hash=backgrounds_hash, proxy_on_tokens=on_tokens))


def choose(kind: type[Choice], name: str, what: str) -> Choice:
    try:
        return kind(name)
    except ValueError:
        raise InvalidInputError(f"unknown {what} {name!r}; choose from {', '.join(kind)}") from None


def check_range(name: str, value: float | None, least: float, most: float = math.inf) -> None:
    if value is not None and not least <= value <= most:
        allowed = f"{least} to {most:,}" if most < math.inf else f"{least} or more"
        raise InvalidInputError(f"{name} is {value}; give {allowed}, or leave it out")
