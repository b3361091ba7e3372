"""The sampler on simulated traffic, with a clock and costs of the test's own."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from sufficio.engine.search_sampler import CHANGED_PARTS, SearchDraw, SearchSampler
from sufficio.monitor.sources.source_monitor import IDLE_SECONDS
from sufficio.monitor.sources.source_state import OTHER_SOURCES


@dataclass(eq=False)
class Camera:
    """`gap` and `cost` give the seconds after frame n, and the CPU seconds of its search."""

    name: str
    gap: Callable[[int], float]
    cost: Callable[[int], float] = lambda _: 0.05
    model: str = "m"
    has_changed: bool = False
    asked: float | None = None
    start: float = 0.0
    draws: list[tuple[int, SearchDraw]] = field(default_factory=list)

    @property
    def spent(self):
        return sum(self.cost(frame) for frame, draw in self.draws if draw.is_searched and not draw.is_extra)

    def searched_share(self, kind):
        by_kind = defaultdict(list)
        for frame, draw in self.draws:
            by_kind[kind(frame)].append(draw.is_searched)
        return {each: sum(searched) / len(searched) for each, searched in by_kind.items()}


def steady(name, rate, **options):
    return Camera(name, lambda _: 1 / rate, **options)


class Simulation:
    def __init__(self, cores, max_sources=200, seed=0):
        self.now = 0.0
        self.sampler = SearchSampler(cores, max_sources, lambda: self.now, seed)

    def send(self, source, cost=0.05, model="m", asked=None, has_changed=False, known=()):
        draw = self.sampler.draw(model, source, asked, known)
        self.sampler.count(model, source, draw, has_changed, known)
        if draw.is_searched and not draw.is_extra:
            self.sampler.charge(model, source, cost)
        return draw

    def run(self, cameras, seconds, warm_up=60):
        """Each camera keeps its draws of the last so many `seconds`."""
        due = [(self.now + camera.start, place, 0) for place, camera in enumerate(cameras)]
        heapq.heapify(due)
        kept_from = self.now + warm_up
        for camera in cameras:
            camera.draws = []
        while due[0][0] < kept_from + seconds:
            self.now, place, frame = due[0]
            camera = cameras[place]
            draw = self.send(camera.name, camera.cost(frame), camera.model, camera.asked, camera.has_changed)
            if self.now >= kept_from:
                camera.draws.append((frame, draw))
            heapq.heapreplace(due, (self.now + camera.gap(frame), place, frame + 1))


@pytest.mark.parametrize("seed", range(6))
def test_the_share_is_met_and_is_max_min_fair_over_sources_and_models(seed):
    rng, seconds = random.Random(seed), 400
    cores = rng.uniform(0.2, 1)
    rates = [40, *(10 ** rng.uniform(-1.3, 1.3) for _ in range(rng.randint(1, 6)))]
    costs = [rng.uniform(0.03, 0.08) for _ in rates]
    cameras = [
        Camera(str(n), lambda _, rate=rate: rng.expovariate(rate), lambda _, cost=cost: cost, rng.choice("ab"))
        for n, (rate, cost) in enumerate(zip(rates, costs, strict=True))
    ]
    Simulation(cores, seed=seed).run(cameras, seconds)
    assert sum(camera.spent for camera in cameras) / seconds == pytest.approx(cores, rel=0.08)
    fullest_part = max(camera.spent for camera in cameras)
    for camera in cameras:
        assert camera.searched_share(lambda _: 0)[0] > 0.9 or camera.spent > 0.75 * fullest_part


def test_every_request_is_searched_while_there_is_room_and_none_with_no_share():
    for cores, share in ((1, 1), (0, 0)):
        cameras = [steady("a", 5), steady("b", 0.1)]
        Simulation(cores).run(cameras, 100, warm_up=10 * share)
        assert [camera.searched_share(lambda _: 0)[0] for camera in cameras] == [share, share]


def test_a_changed_source_gets_more_until_it_recovers():
    simulation, cameras = Simulation(0.5), [steady("same", 20), steady("changed", 20, has_changed=True)]
    simulation.run(cameras, 300)
    assert cameras[1].spent / cameras[0].spent == pytest.approx(CHANGED_PARTS, rel=0.15)
    cameras[1].has_changed = False
    simulation.run(cameras, 300, warm_up=5)
    assert cameras[1].spent / cameras[0].spent == pytest.approx(1, rel=0.15)


def test_a_source_pays_for_its_own_dear_searches_and_for_what_follows_them():
    simulation, cameras = Simulation(1), [steady("cheap", 30), steady("dear", 30, cost=lambda _: 0.25)]
    simulation.run(cameras, 300)
    assert [camera.spent / 300 for camera in cameras] == pytest.approx([0.5, 0.5], rel=0.15)
    before = simulation.sampler.chances("m")["cheap"]
    simulation.sampler.charge("m", "cheap", 60, searches=0)
    simulation.run(cameras, 3, warm_up=0)
    assert simulation.sampler.chances("m")["cheap"] < 0.6 * before


@pytest.mark.parametrize(
    ("gap", "period"),
    [
        pytest.param(lambda n: 0.1, 2, id="alternate frames"),
        pytest.param(lambda n: 0.1, 20, id="in step with the plans"),
        pytest.param(lambda n: 0.01 if (n + 1) % 50 else 4.51, 50, id="short bursts"),
        pytest.param(lambda n: 0.05 if (n + 1) % 200 else 10.05, 200, id="ten seconds on and ten off"),
    ],
)
def test_no_part_of_a_cycle_is_preferred_though_its_searches_cost_ten_times_more(gap, period):
    def is_early(frame):
        return frame % period < period / 2

    camera = Camera("a", gap, lambda frame: 0.2 if is_early(frame) else 0.02)
    Simulation(0.3).run([camera], 2000, warm_up=120)
    shares = camera.searched_share(is_early)
    assert shares[True] / shares[False] == pytest.approx(1, abs=0.07)
    assert camera.spent / 2000 == pytest.approx(0.3, rel=0.06)


def test_the_pooled_searches_have_the_mix_of_the_traffic():
    cameras = [steady("busy", 16), steady("quiet", 1), steady("changed", 4, has_changed=True)]
    Simulation(0.4).run(cameras, 1500)
    pooled = [sum(draw.is_searched and not draw.is_oversampled for _, draw in camera.draws) for camera in cameras]
    assert [count / sum(pooled) for count in pooled] == pytest.approx([16 / 21, 1 / 21, 4 / 21], abs=0.015)
    assert not any(draw.is_oversampled for _, draw in cameras[0].draws)
    assert [camera.searched_share(lambda _: 0)[0] for camera in cameras[1:]] == [1, 1]


def test_a_higher_own_rate_comes_on_top_and_a_lower_one_leaves_its_part_to_others():
    cameras = [steady("plain", 20), steady("eager", 20, asked=1), steady("never", 20, asked=0)]
    Simulation(0.5).run(cameras, 300)
    assert [camera.searched_share(lambda _: 0)[0] for camera in cameras] == pytest.approx([0.25, 1, 0], abs=0.03)
    assert [camera.spent / 300 for camera in cameras] == pytest.approx([0.25, 0.25, 0], abs=0.03)


def test_the_mean_chance_is_the_share_of_requests_searched():
    simulation, cameras = Simulation(0.25), [steady("busy", 19), steady("quiet", 1)]
    simulation.run(cameras, 30)
    assert simulation.sampler.mean_chance("m") == pytest.approx(5 / 20, rel=0.05)
    assert simulation.sampler.chances("m") == pytest.approx({"busy": 4 / 19, "quiet": 1}, rel=0.05)


def test_a_newcomer_keeps_to_the_share_from_its_first_seconds_and_a_surge_within_minutes():
    simulation, camera = Simulation(0.25), steady("a", 100)
    simulation.run([camera], 20, warm_up=0)
    assert camera.spent / 20 == pytest.approx(0.25, rel=0.4)
    simulation.now += 600
    simulation.run([camera], 60, warm_up=120)
    assert camera.spent / 60 == pytest.approx(0.25, rel=0.2)


def test_a_flood_of_names_shares_one_part_and_is_forgotten():
    simulation, searched = Simulation(0.2, max_sources=5), Counter()
    for step in range(20_000):
        simulation.now = step / 50
        source = "known" if step > 1000 and step % 5 == 0 else f"name {step}"
        searched[source == "known"] += simulation.send(source, known={"known"}).is_searched
    assert simulation.sampler.chances("m").keys() == {*(f"name {n}" for n in range(5)), "known", OTHER_SOURCES}
    assert searched == pytest.approx({True: 760, False: 840}, rel=0.15)
    simulation.now += IDLE_SECONDS + 1
    assert simulation.sampler.chances("m") == {}
    simulation.send("later")
    assert simulation.sampler.chances("m").keys() == {"later"}
