"""A drift signal that is registered from outside shows in the metrics, the log and the report."""

import pytest

import sufficio
from sufficio.monitor.cusum import Cusum
from sufficio.monitor.shift_tests import Finding
from sufficio.monitor.signals import SIGNALS
from tests.support.images import BLUE, patch_image
from tests.support.in_process import metric, served
from tests.support.logs import rows_of


class BlueShareSignal:
    name = "blue_share"
    description = "The share of <b>blue</b> answers"

    def __init__(self, reference, metrics, random):
        self._seen = metrics.counter("blue_answers", "Monitored answers that were blue.")
        self.detectors = {"larger": [Cusum(allowance=0.5, threshold=3)]}

    def observe(self, seen):
        self._seen.inc(seen.predicted == 2)
        self.detectors["larger"][0].add(seen.predicted == 2)

    def findings(self, window):
        if all(seen.predicted == 2 for seen in window):
            yield Finding("Everything is blue.", f"All {len(window)} answers are.")


@pytest.fixture
def registered():
    SIGNALS.append(BlueShareSignal)
    yield
    SIGNALS.remove(BlueShareSignal)


async def test_it_is_seen_everywhere(registered, calibrated, tmp_path):
    log, alarms = tmp_path / "log.db", []
    async with served([calibrated], log) as (client, server):
        for seed in range(8):
            await client.audit(patch_image(BLUE, seed=seed))
            alarms.append(metric(server, "sufficio_drift_alarm", model="colours", signal="blue_share"))
    assert (alarms, metric(server, "sufficio_blue_answers_total", model="colours")) == ([0] * 5 + [1] * 3, 8)
    assert ["blue_share larger" in row.alarms for row in rows_of(log)] == alarms

    result = sufficio.report(log=log, output=tmp_path / "report.html")
    assert ("Everything is blue. All 8 answers are." in result.findings, "blue_share larger" in result.alarms) == (
        True,
        True,
    )
    page = result.file.read_text()
    assert "<b>Everything is blue.</b>" in page
    assert '<td>blue_share</td><td>The share of &lt;b&gt;blue&lt;/b&gt; answers</td><td class="shifted">larger' in page
