"""`--search-cpu` through a real server, and what it leaves in the metrics, the log and the report."""

from contextlib import closing
from itertools import count

import pytest

from sufficio.calibration.from_log import logged_examples
from sufficio.engine import search_sampler
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, read_audits
from sufficio.log.summaries import model_windows
from sufficio.reporting.model_details import model_details
from sufficio.runtime.cpus import cpu_quota
from sufficio.server.settings import ServerSettings
from tests.support.cameras import FIRST, SECOND, THIRD
from tests.support.in_process import metric
from tests.support.lines import line_of
from tests.support.logs import rows_of

BY_DEFAULT = {"sample_rate": None}


def test_a_share_and_a_rate_are_refused_together(monkeypatch):
    monkeypatch.setenv("SUFFICIO_SAMPLE_RATE", "0.5")
    with pytest.raises(InvalidInputError, match=r"--search-cpu and --sample-rate .* give only one"):
        ServerSettings.of(search_cpu=0.2)


async def test_each_camera_gets_its_part_and_the_pool_is_not_distorted(watched, tmp_path, monkeypatch):
    log, seconds, costs = str(tmp_path / "log.db"), count(), []
    charge = search_sampler.SearchSampler.charge

    def charge_a_round_figure(sampler, model, source, cpu_seconds, searches=1):
        costs.append(cpu_seconds)
        charge(sampler, model, source, 0.1 * searches, searches)

    # The test sets the clock and the costs, so that this machine's speed does not matter: there is room for 3 searches
    # in each of its seconds.
    monkeypatch.setattr(search_sampler.SearchSampler, "charge", charge_a_round_figure)
    async with line_of(watched, log, search_cpu=0.3 / cpu_quota()) as line:
        sampler, now = line.server.engine._sampler, next(seconds)
        sampler._clock, sampler._planned = lambda: now, now
        for _ in range(25):
            await line.send(6, FIRST, **BY_DEFAULT)
            await line.send(3, SECOND, "dark", **BY_DEFAULT)
            if (now := next(seconds)) % 5 == 1:
                await line.send(1, THIRD, **BY_DEFAULT)
        chances = {camera: line.value("sample_rate", camera) for camera in (FIRST, SECOND, THIRD)}
        assert chances == pytest.approx({FIRST: 0.56 / 6, SECOND: 4 * 0.56 / 3, THIRD: 1}, rel=0.15)
        assert metric(line.server, "sufficio_sample_rate") == pytest.approx(3 / 9.2, rel=0.15)
        assert all(0 < each < 5 for each in costs)
        charged = len(costs)
        await line.send(3, FIRST, sample_rate=1, budget=0)
        assert len(costs) == charged
        in_the_pool, searches, expected = (
            metric(line.server, f"sufficio_{name}")
            for name in ("area_rank_count", "monitored_searches_total", "expected_searches_total")
        )
        ranked = line.value("area_rank_count", SECOND)
    assert searches == pytest.approx(expected, abs=20)

    searched = [row for row in rows_of(log) if row.area is not None]
    pooled, dark = [row for row in searched if not row.oversampled], [row for row in searched if row.source == SECOND]
    assert (len(searched), len(pooled), len(dark)) == (searches, in_the_pool, ranked)
    assert len(dark) > 35 > 20 > sum(row.source == SECOND for row in pooled)
    assert not any(row.extra_search for row in searched)
    with closing(LogDatabase(log)) as database:
        assert len(list(read_audits(database, AuditQuery(has_fair_area=True), limit=999))) == len(pooled)
        assert len(list(read_audits(database, AuditQuery(source=SECOND, has_fair_area=True), limit=999))) == len(dark)
        examples, _ = logged_examples(database, AuditQuery(), None)
        assert sum(each.seen.area is not None for each in examples) == len(pooled)
        assert sum((each.oversampled or each.seen).area is not None for each in examples) == len(searched)
        # With one source there is no pool to distort.
        examples, _ = logged_examples(database, AuditQuery(source=SECOND), None)
        assert sum(each.seen.area is not None for each in examples) == len(dark)
        (window,) = model_windows(database, AuditQuery(source=SECOND))
        assert len(model_details(database, window, [], 999, None).whole.ranks) == len(dark)
        (window,) = model_windows(database, AuditQuery())
        details = model_details(database, window, [], 999, None)
    assert (len(details.whole.ranks), len(details.source_areas[SECOND].ranks)) == (len(pooled), len(dark))
