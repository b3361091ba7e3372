"""What a candidate does with its share of the traffic, and what it leaves alone."""

import asyncio
import shutil
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sql

from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.version_changes import start_trial
from sufficio.bundle.versions import ServedName
from sufficio.engine import candidate_audits
from sufficio.engine.trial import MOST_WAITING
from sufficio.errors import ModelError
from sufficio.inputs.tensors import InputTensor
from sufficio.log.database import LogDatabase
from sufficio.log.schema import candidate_audits as candidate_table
from sufficio_export.options import PreprocessingOptions
from tests.support.gates import Gate
from tests.support.images import BLUE, RED, patch_image
from tests.support.in_process import metric, served, until
from tests.support.logs import rows_of
from tests.support.models import LABELS, colour_model


@pytest.fixture(scope="module")
def green_for_blue(make_bundle):
    """With another input size and other classes. It agrees on red images only."""
    return make_bundle(colour_model(size=(64, 64)), labels=("nothing", "red", "green"))


@pytest.fixture
def tried(calibrated, tmp_path):
    def start(candidate, share=1):
        live = shutil.copytree(calibrated, tmp_path / "washers")
        start_trial(ServedName.at(live), candidate, share)
        return [live], tmp_path / "log.db"

    return start


def candidate_rows(log):
    with closing(LogDatabase.open(log)) as database, database.transaction() as connection:
        return {row.request_id: row for row in connection.execute(sql.select(candidate_table))}


def results(server, result=None):
    return metric(server, "sufficio_candidate_requests_total", **({"result": result} if result else {}))


async def test_it_audits_the_same_requests_and_stays_out_of_the_live_metrics(tried, green_for_blue, caplog):
    paths, log = tried(green_for_blue)
    async with served(paths, log) as (client, server):
        answers = [
            await client.audit(patch_image(colour), request_id=name, source="dock")
            for name, colour in (("red", RED), ("blue", BLUE), ("repeat", RED))
        ]
        await client.audit(patch_image(seed=1), unmonitored=True)
        await client.feedback("blue", "green")
        await until(lambda: results(server) == 2)
        assert (results(server, "agreed"), results(server, "disagreed")) == (1, 1)
        version = open_bundle(green_for_blue).version
        samples = (sample for family in server.engine.registry.collect() for sample in family.samples)
        assert {each.name for each in samples if each.labels.get("version") == version} == {
            "sufficio_candidate_share",
            "sufficio_candidate_requests_total",
        }
        assert metric(server, "sufficio_source_requests_total") == 3
    assert [answer.prediction.label for answer in answers] == ["red", "blue", "red"]
    assert "other classes" in caplog.text
    live, rows = {row.request_id: row for row in rows_of(log)}, candidate_rows(log)
    assert {name: row.label for name, row in rows.items()} == {"red": "red", "blue": "green"}
    for name, row in rows.items():
        assert (row.model, row.version, row.source, row.monitored) == ("washers", version, "dock", False)
        assert (row.image_hash, row.extra_search) == (live[name].image_hash, False)
        assert row.area > 0


async def test_a_disagreement_gets_both_searches_and_drift_counts_neither(tried, green_for_blue):
    paths, log = tried(green_for_blue)
    async with served(paths, log, sample_rate=0) as (client, server):
        for name, colour in (("red", RED), ("blue", BLUE)):
            assert not (await client.audit(patch_image(colour), request_id=name)).mps.HasField("area")
        await until(lambda: results(server) == 2)
        counts = "margin_rank_count", "mps_results_total", "passes_total", "area_rank_count", "mps_area_count"
        assert [metric(server, f"sufficio_{name}") for name in counts] == [2, 2, 2, 0, 0]
    for rows in (rows_of(log), candidate_rows(log).values()):
        searched = sorted((row.request_id, row.area is not None, row.extra_search) for row in rows)
        assert searched == [("blue", True, True), ("red", False, False)]


async def test_it_waits_for_live_work_and_drops_what_it_has_no_room_for(tried, green_for_blue, monkeypatch):
    paths, log = tried(green_for_blue)
    monkeypatch.setattr(candidate_audits, "_HOLD_SECONDS", 0.01)
    gate, calls = Gate(monkeypatch, searches=True), MOST_WAITING + 5
    async with served(paths, log) as (client, server):
        searching = asyncio.create_task(client.audit(patch_image(BLUE)))
        await gate.reached_by(1)
        for seed in range(calls):
            await client.audit(patch_image(seed=seed), sample_rate=0)
        # The live audits reach the log without the candidate's.
        await until(lambda: metric(server, "sufficio_log_written_total") == calls)
        assert results(server) == results(server, "dropped") == 6
        gate.open.set()
        await searching
        await until(lambda: results(server) == calls + 1)
    assert (len(rows_of(log)), len(candidate_rows(log))) == (calls + 1, MOST_WAITING)


async def test_its_share_is_drawn_at_random(tried, green_for_blue):
    paths, _ = tried(green_for_blue, share=0.25)
    async with served(paths, "off", sample_rate=0) as (_, server):
        for seed in range(200):
            await server.engine.audit(AuditRequest(patch_image(seed=seed)))
        await until(lambda: not server.engine.repository.trials["washers"].queue.requests)
        # Five standard deviations.
        assert 19 < results(server) < 81


async def test_a_failing_candidate_fails_no_call_and_loses_no_row(tried, green_for_blue, monkeypatch, caplog):
    def fail(passes):
        raise ModelError("out of memory")

    paths, log = tried(green_for_blue)
    async with served(paths, log, sample_rate=0) as (client, server):
        monkeypatch.setattr(server.engine.repository.trials["washers"].candidate.model.backend, "run", fail)
        for seed in range(3):
            assert (await client.audit(patch_image(seed=seed))).prediction.label == "red"
        await until(lambda: results(server, "failed") == 3)
        assert metric(server, "sufficio_requests_total") == metric(server, "sufficio_requests_total", code="OK") == 3
    assert (len(rows_of(log)), candidate_rows(log), caplog.text.count("out of memory")) == (3, {}, 1)


@pytest.mark.parametrize("size", [(48, 48), (64, 64)])
async def test_a_tensor_that_was_normalised_for_the_live_version_is_converted(tried, make_bundle, size):
    swapped = PreprocessingOptions(bgr=True)
    paths, log = tried(make_bundle(colour_model(size=size), labels=LABELS, preprocessing=swapped))
    async with served(paths, log) as (_, server):
        tensor = InputTensor(np.asarray(patch_image(RED), np.float32) / 255)
        assert (await server.engine.audit(AuditRequest(tensor, request_id="1"))).prediction.label == "red"
    assert candidate_rows(log)["1"].label == "blue"
