"""What a calibrated server adds to its answers and its metrics."""

import subprocess

import numpy as np
import pytest

from sufficio import Auditor
from sufficio.calibration.from_log import logged_examples
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery
from sufficio.log.summaries import model_windows
from sufficio.reporting.traffic import read_traffic
from sufficio_client import Client
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.logs import rows_of
from tests.support.servers import program, running_server
from tests.support.traffic import scene, scenes


@pytest.fixture
def live(calibrated):
    with running_server(calibrated, "--threads", 1) as server, Client(server.address) as client:
        yield server, client


def alarm(server, direction):
    return server.metric("sufficio_drift_alarm", model="colours", signal="mps_area", direction=direction)


def test_before_calibration_the_new_fields_are_absent(server, client, auditor):
    response, local = client.audit(scene(1)[0], model="colours"), auditor.audit(scene(1)[0])
    assert not any(
        [response.mps.HasField("percentile"), response.mps.HasField("flag"), response.HasField("error_risk")]
    )
    assert (local.mps.percentile, local.mps.flag, local.error_risk) == (None, None, None)
    assert 'sufficio_reference_images{model="colours"' in server.metrics_text()
    assert (server.metric("sufficio_reference_images"), "sufficio_drift_alarm" in server.metrics_text()) == (0, False)


def test_answers_carry_a_percentile_a_flag_and_a_risk(live, calibrated):
    _, client = live
    clean = [client.audit(image) for image in scenes(1000, 80)]
    assert 40 < np.mean([each.mps.percentile for each in clean]) < 60
    assert np.mean([each.mps.flag == pb.AREA_FLAG_TYPICAL for each in clean]) > 0.75
    assert np.corrcoef([(each.band.margin, each.error_risk) for each in clean], rowvar=False)[0, 1] < -0.6
    assert client.audit(scene(1, "faded")[0]).mps.flag == pb.AREA_FLAG_LARGE
    assert client.audit(scene(1, "vivid")[0]).mps.flag == pb.AREA_FLAG_SMALL
    local = Auditor.load(calibrated).audit(scene(1000)[0])
    assert (local.mps.percentile, local.error_risk, local.band.width) == (
        clean[0].mps.percentile,
        clean[0].error_risk,
        clean[0].band.width,
    )
    assert local.band.width != 0.5


def test_alarms_rise_in_each_direction_and_clear(live):
    server, client = live
    for start, count, kind, expected in (
        (1000, 60, "clean", (0, 0)),
        (2000, 30, "faded", (1, 0)),
        (3000, 120, "clean", (0, 0)),
        (4000, 30, "vivid", (0, 1)),
    ):
        for image in scenes(start, count, kind):
            client.audit(image)
        assert (alarm(server, "larger"), alarm(server, "smaller")) == expected
    check = subprocess.run(
        [program("promtool"), "check", "metrics"], input=server.metrics_text(), text=True, capture_output=True
    )
    assert check.returncode == 0, check.stderr


def test_other_settings_probes_and_repeats_stay_out_of_the_statistics(live):
    server, client = live
    for image in scenes(2000, 25, "faded"):
        other = client.audit(image, budget=9)
        client.audit(image, baseline="mean")
        probe = client.audit(image, unmonitored=True)
        client.audit(scene(1, "faded")[0])
    assert (other.mps.HasField("percentile"), other.HasField("error_risk"), probe.mps.HasField("percentile")) == (
        False,
        True,
        True,
    )
    counts = [server.metric(f"sufficio_{name}") for name in ("area_rank_count", "margin_rank_count", "repeats_total")]
    assert (counts, alarm(server, "larger")) == ([1, 1, 24], 0)


def test_a_server_with_another_search_serves_with_drift_off(calibrated):
    with running_server(calibrated, "--budget", 9) as server, Client(server.address) as client:
        assert client.audit(scene(1)[0]).mps.status == pb.MPS_STATUS_FOUND
        assert client.list_models()[0].reference_images == server.metric("sufficio_reference_images") == 0


def test_searches_that_a_caller_adds_do_not_count_towards_drift_or_a_reference(calibrated, tmp_path):
    log = tmp_path / "log.db"
    with running_server(calibrated, "--sample-rate", 0.1, "--log", log) as server, Client(server.address) as client:
        assert all(client.audit(image, sample_rate=1).mps.HasField("area") for image in scenes(1000, 60))
        ranked, margins = (server.metric(f"sufficio_{name}_rank_count") for name in ("area", "margin"))
    assert (ranked < 20, margins) == (True, 60)
    assert all(row.area for row in rows_of(log))
    database = LogDatabase.open(str(log))
    examples, _ = logged_examples(database, AuditQuery(), ())
    assert (len(examples), sum(each.seen.area is not None for each in examples)) == (60, ranked)
    assert (
        sum(row.rank is not None for row in read_traffic(database, *model_windows(database, AuditQuery()), 1000).rows)
        == ranked
    )
