"""Turns a share of the CPU into each source's chance of a search."""

import math
import random
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from sufficio.monitor.sources.source_monitor import IDLE_SECONDS
from sufficio.monitor.sources.source_state import OTHER_SOURCES
from sufficio.text import storable

# How many parts a source gets while its inputs have changed.
CHANGED_PARTS = 4

_PLAN_SECONDS = 2.0
# The time constants of the averages.
_RATE_SECONDS, _COST_SECONDS = 30.0, 120.0
# Only until a model's first search has been measured.
_GUESSED_COST = 0.2
# A source's cost starts from its model's, which weighs as much as so many of its own searches.
_BORROWED_SEARCHES = 10


@dataclass(frozen=True)
class SearchDraw:
    """One request's random `number`, from 0 to 1, and the chances that it is held against.

    `chance` is its source's, `pooled_chance` the lowest of any source of its model, and `asked` the request's own.
    """

    number: float
    chance: float
    pooled_chance: float
    asked: float | None = None

    @property
    def is_searched(self) -> bool:
        return self.number < (self.chance if self.asked is None else self.asked)

    @property
    def is_extra(self) -> bool:
        """Only the caller's higher rate got it a search. It may ask on the images that it doubts: no fair sample."""
        return self.is_searched and self.number >= self.chance

    @property
    def is_oversampled(self) -> bool:
        """It is a fair sample of its source, but the busiest source would not have had this search."""
        return self.is_searched and self.pooled_chance <= self.number < self.chance


@dataclass
class _FadingMean:
    mean: float = 0.0
    weight: float = 0.0

    def add(self, total: float, weight: float) -> None:
        self.weight += weight
        if self.weight:
            self.mean += (total - weight * self.mean) / self.weight


@dataclass
class _Source:
    counted_since: float
    last_seen: float
    chance: float
    arrivals: float = 0.0
    has_changed: bool = False
    recent_rate: _FadingMean = field(default_factory=_FadingMean)
    smooth_rate: _FadingMean = field(default_factory=_FadingMean)
    cost: _FadingMean = field(default_factory=_FadingMean)

    @property
    def parts(self) -> int:
        return CHANGED_PARTS if self.has_changed else 1

    @property
    def rate(self) -> float:
        """Requests a second. Averaged twice, so that a burst gets no more searches at its start than at its end."""
        return max(self.smooth_rate.mean, self.recent_rate.mean / 2)

    def demand(self, model_cost: float) -> float:
        """The cores that it would take to search every request."""
        total = self.cost.mean * self.cost.weight + model_cost * _BORROWED_SEARCHES
        return self.rate * total / (self.cost.weight + _BORROWED_SEARCHES)

    def advance_to(self, now: float) -> None:
        if (seconds := now - self.counted_since) <= 0:
            return
        fresh = -math.expm1(-seconds / _RATE_SECONDS)
        self.recent_rate.weight *= 1 - fresh
        self.recent_rate.add(fresh * self.arrivals / seconds, fresh)
        self.smooth_rate.weight *= 1 - fresh
        weight = fresh * self.recent_rate.weight
        self.smooth_rate.add(weight * self.recent_rate.mean, weight)
        self.cost.weight *= math.exp(-seconds / _COST_SECONDS)
        self.counted_since, self.arrivals = now, 0.0


@dataclass
class _Model:
    sources: dict[str, _Source] = field(default_factory=dict)
    cost: _FadingMean = field(default_factory=lambda: _FadingMean(_GUESSED_COST))
    pooled_chance: float = 1.0


class SearchSampler:
    """Shares so many `cores` among the sources of every model, by max-min fairness.

    Each source has an equal part, and what a quiet one cannot use goes to the others. Chances are planned every few
    seconds from earlier requests' rates and costs, so nothing about a request changes its own. There is no bucket of
    tokens, whose refills would fall in step with periodic traffic.

    For each request call `draw`, then `count` if it could be searched, then `charge` if it was. Use it from one thread.
    Only `chances` and `mean_chance` may run on another.
    """

    def __init__(
        self, cores: float, max_sources: int, clock: Callable[[], float] = time.monotonic, seed: int | None = None
    ) -> None:
        self._cores, self._max_sources, self._clock = cores, max_sources, clock
        self._random = random.Random(seed)
        self._models: dict[str, _Model] = {}
        self._planned = clock()

    def draw(self, model: str, source: str, asked: float | None = None, known: Container[str] = ()) -> SearchDraw:
        """`asked` is the request's own sample rate. A `known` source always has a part of its own."""
        if self._clock() - self._planned >= _PLAN_SECONDS:
            self._plan()
        state = self._models.setdefault(model, _Model())
        own = state.sources.get(self._name_of(state, source, known))
        chance = own.chance if own else self._first_chance(state)
        return SearchDraw(self._random.random(), chance, min(state.pooled_chance, chance), asked)

    def count(
        self, model: str, source: str, draw: SearchDraw, has_changed: bool | None = None, known: Container[str] = ()
    ) -> None:
        """Counts a request towards its source's rate. `has_changed` is the source's input alarm, if that was read."""
        state, now = self._models.setdefault(model, _Model()), self._clock()
        name = self._name_of(state, source, known)
        if (own := state.sources.get(name)) is None:
            own = state.sources[name] = _Source(now, now, draw.chance)
        # A request that asks for less than its chance leaves the rest to others.
        own.arrivals += 1 if draw.asked is None or draw.asked >= draw.chance else draw.asked / draw.chance
        own.last_seen = now
        if has_changed is not None:
            own.has_changed = has_changed
        if not own.recent_rate.weight:
            own.chance = self._first_chance(state, own.arrivals)
            state.pooled_chance = min(state.pooled_chance, own.chance)

    def charge(self, model: str, source: str, cpu_seconds: float, searches: int = 1) -> None:
        """Takes what a search cost. With `searches=0`, it is later work that a search already charged has led to."""
        if state := self._models.get(model):
            state.cost.add(cpu_seconds, searches)
            if own := state.sources.get(storable(source)) or state.sources.get(OTHER_SOURCES):
                own.cost.add(cpu_seconds, searches)

    def chances(self, model: str) -> dict[str, float]:
        state, now = self._models.get(model, _Model()), self._clock()
        return {name: own.chance for name, own in state.sources.copy().items() if now - own.last_seen <= IDLE_SECONDS}

    def mean_chance(self, model: str) -> float:
        """The share of a model's requests that get a search."""
        state = self._models.get(model, _Model())
        sources = state.sources.copy().values()
        rate = sum(own.rate for own in sources)
        return sum(own.rate * own.chance for own in sources) / rate if rate else self._first_chance(state)

    def _name_of(self, state: _Model, source: str, known: Container[str]) -> str:
        name = storable(source)
        has_room = len(state.sources) - (OTHER_SOURCES in state.sources) < self._max_sources
        return name if has_room or name in state.sources or name in known else OTHER_SOURCES

    def _first_chance(self, state: _Model, arrivals: float = 0) -> float:
        """For a source whose rate is not known yet. Until the next plan, it spends about an equal part."""
        sources = sum(len(each.sources) for each in self._models.copy().values())
        return _chance(self._cores / (sources + 1), state.cost.mean * (arrivals + 1) / _PLAN_SECONDS)

    def _plan(self) -> None:
        now = self._clock()
        seconds, self._planned = now - self._planned, now
        demands = []
        for state in self._models.values():
            state.cost.weight *= math.exp(-seconds / _COST_SECONDS)
            state.sources = {name: own for name, own in state.sources.items() if now - own.last_seen <= IDLE_SECONDS}
            for own in state.sources.values():
                own.advance_to(now)
                demands.append((own.demand(state.cost.mean), own))
        cores, parts = self._cores, sum(own.parts for _, own in demands)
        for demand, own in sorted(demands, key=lambda each: each[0] / each[1].parts):
            own.chance = _chance(cores * own.parts / parts, demand)
            cores, parts = cores - own.chance * demand, parts - own.parts
        self._models = {name: state for name, state in self._models.items() if state.sources or state.cost.weight}
        for state in self._models.values():
            state.pooled_chance = min((own.chance for own in state.sources.values()), default=1.0)


def _chance(cores: float, demand: float) -> float:
    return 0.0 if cores <= 0 else cores / max(demand, cores)
