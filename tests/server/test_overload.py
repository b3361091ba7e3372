"""Search modes, shedding and refusals."""

import asyncio
import gc
import json
import math
import shutil
import weakref
from collections import Counter

import grpc
import pytest

from sufficio.engine.local_worker import LocalJob
from sufficio.engine.queues import RequestQueue
from sufficio.errors import ModelError, OverloadedError
from sufficio.runtime.remote_backend import RemoteBackend
from sufficio_client import AsyncClient, Client
from sufficio_client.v1 import audit_pb2 as pb
from tests.compatibility.copies import copy_bundle, copy_remote_bundle
from tests.support.gates import Gate, first_to_end
from tests.support.images import patch_image
from tests.support.in_process import metric, served, until
from tests.support.logs import rows_of
from tests.support.servers import running_server, wait_until
from tests.support.traffic import scenes

FOUND = pb.MPS_STATUS_FOUND
PENDING = pb.MPS_STATUS_PENDING
SHED = pb.MPS_STATUS_SHED
SKIPPED = pb.MPS_STATUS_NOT_REQUESTED


def test_a_background_search_reaches_the_monitor_and_the_log(calibrated, auditor, tmp_path):
    log, images = str(tmp_path / "log.db"), scenes(1000, 10)
    with (
        running_server(calibrated, "--log", log, "--search-mode", "background") as server,
        Client(server.address) as client,
    ):
        for answer in map(client.audit, images):
            assert (answer.mps.status, answer.mps.HasField("area"), len(answer.regions)) == (PENDING, False, 9)
        wait_until(lambda: server.metric("sufficio_area_rank_count") == 10)
        assert client.audit(images[0], mode="inline", unmonitored=True).mps.status == FOUND
    assert [row.area for row in rows_of(log)] == [auditor.audit(image).mps.area for image in images]


def test_mode_and_sampling_are_set_for_each_model_and_each_request(colours, tmp_path):
    sampled = shutil.copytree(colours, tmp_path / "sampled")
    manifest = json.loads((sampled / "manifest.json").read_text())
    manifest["audit"] |= {"mode": "background", "sample_rate": 0.3}
    (sampled / "manifest.json").write_text(json.dumps(manifest))
    with running_server(colours, sampled) as server, Client(server.address) as client:

        def statuses(count, **options):
            return Counter(client.audit(patch_image(), **options).mps.status for _ in range(count))

        assert statuses(3, model="colours") == {FOUND: 3}
        assert statuses(3, model="colours", sample_rate=0) == {SKIPPED: 3}
        assert statuses(3, model="sampled", sample_rate=1, mode="inline") == {FOUND: 3}
        assert 105 < statuses(200, model="sampled")[SKIPPED] < 175
        with pytest.raises(grpc.RpcError, match="from 0 to 1"):
            statuses(1, model="colours", sample_rate=float("nan"))


async def test_searches_are_shed_and_every_caller_still_gets_its_prediction(colours, tmp_path, monkeypatch):
    gate, log = Gate(monkeypatch, searches=True), tmp_path / "log.db"
    async with served([colours], log, max_searches=2, max_search_wait=600) as (client, _):
        calls = [asyncio.create_task(client.audit(patch_image(seed=seed))) for seed in range(12)]
        await first_to_end(calls, 10)
        gate.open.set()
        answers = await asyncio.gather(*calls)
    assert Counter(answer.mps.status for answer in answers) == {FOUND: 2, SHED: 10}
    assert {(each.prediction.label, len(each.regions), each.band.width) for each in answers} == {("red", 9, 0.5)}
    assert Counter(row.status for row in rows_of(log)) == {"found": 2, "shed": 10}


async def test_a_deadline_gets_the_prediction_and_a_started_search_outlives_its_caller(colours, monkeypatch):
    gate, (first, second, third) = Gate(monkeypatch, searches=True), scenes(0, 3)
    # The way back now takes all of any deadline, so each is near at once and yet cannot pass.
    monkeypatch.setattr("sufficio.engine.engine._LEAST_RETURN", 3600)
    monkeypatch.setattr("sufficio.engine.engine._MOST_RETURN", 3600)
    async with served([colours], "off", max_batch=1, max_search_wait=600) as (client, server):
        assert (await client.audit(first, timeout=600)).mps.status == PENDING
        assert (await client.audit(second, timeout=600)).mps.status == SHED
        waiting = asyncio.create_task(client.audit(third, timeout=math.inf))
        await until(lambda: metric(server, "sufficio_queued_searches") == 2)
        waiting.cancel()
        await until(lambda: metric(server, "sufficio_queued_searches") == 1)
        gate.open.set()
        await until(lambda: metric(server, "sufficio_mps_results_total") == 3)
    outcomes = [metric(server, "sufficio_mps_results_total", status=status) for status in ("found", "shed")]
    assert (outcomes, metric(server, "sufficio_monitored_searches_total")) == ([1, 2], 1)


async def test_a_search_that_is_given_up_lets_go_of_its_image_at_once(colours, monkeypatch):
    jobs = []

    async def stand_still(job, *_, **__):
        jobs.append(weakref.ref(job))
        await asyncio.Event().wait()

    monkeypatch.setattr(LocalJob, "search", stand_still)
    async with served([colours], "off", max_search_wait=0.05) as (client, _):
        gc.disable()
        try:
            assert (await client.audit(patch_image(), unmonitored=True)).mps.status == pb.MPS_STATUS_SHED
            await until(lambda: jobs[0]() is None)
        finally:
            gc.enable()


async def test_only_a_full_prediction_queue_refuses_and_it_recovers(colours, monkeypatch):
    gate = Gate(monkeypatch, searches=False)
    async with served([colours], "off", max_queue=3) as (client, server):
        admitted = [asyncio.create_task(client.audit(image)) for image in scenes(0, 3)]
        await gate.reached_by(3)
        refusals = await asyncio.gather(*map(client.audit, scenes(3, 9)), return_exceptions=True)
        assert {(each.code(), "add replicas" in each.details()) for each in refusals} == {
            (grpc.StatusCode.RESOURCE_EXHAUSTED, True)
        }
        gate.open.set()
        await asyncio.gather(*admitted)
        assert (await client.audit(patch_image())).prediction.label == "red"
    assert metric(server, "sufficio_requests_total", model="colours", code="RESOURCE_EXHAUSTED") == 9
    assert metric(server, "sufficio_queued_predictions") == 0


@pytest.mark.parametrize("stage", ["searches", "predictions"])
async def test_a_slow_remote_model_fills_only_its_own_queues(colours, tmp_path, monkeypatch, stage):
    gate = Gate(
        monkeypatch, searches=stage == "searches", only=lambda metered: isinstance(metered.backend, RemoteBackend)
    )
    async with served([copy_bundle("calibrated", tmp_path)], "off") as (_, host):
        bundles = [colours, copy_remote_bundle(tmp_path, host.addresses["grpc"])]
        async with served(bundles, "off", max_searches=2, max_queue=2, max_search_wait=600) as (client, _):
            slow = []
            for image in scenes(0, 2):
                slow.append(asyncio.create_task(client.audit(image, model="remote", budget=1)))
                await gate.reached_by(1)
            assert (await client.audit(patch_image(), model="colours")).mps.status == FOUND
            (third,) = await asyncio.gather(
                client.audit(patch_image(), model="remote", budget=1), return_exceptions=True
            )
            assert (
                third.mps.status == SHED if stage == "searches" else third.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            )
            gate.open.set()
            await asyncio.gather(*slow)


@pytest.mark.parametrize("mode", ["inline", "background"])
async def test_a_search_that_fails_is_not_counted_as_shed(colours, tmp_path, monkeypatch, mode):
    async with served([colours], tmp_path / "log.db") as (client, server):
        backend = server.engine.repository.get("").model.backend
        run = backend.run

        def run_unless_masked(passes):
            if passes[0][1].keep is not None:
                raise ModelError("the model failed to run")
            return run(passes)

        monkeypatch.setattr(backend, "run", run_unless_masked)
        (answer,) = await asyncio.gather(client.audit(patch_image(), mode=mode), return_exceptions=True)
    assert answer.code() == grpc.StatusCode.INTERNAL if mode == "inline" else answer.mps.status == PENDING
    assert [metric(server, "sufficio_mps_results_total", status=status) for status in ("failed", "shed")] == [1, 0]
    assert [(row.status, row.label) for row in rows_of(tmp_path / "log.db")] == [("failed", "red")]


def test_the_queue_is_bounded_in_bytes_but_lets_a_lone_large_request_in():
    queue = RequestQueue(most_requests=10, most_bytes=100)
    large = queue.take_slot(500)
    with pytest.raises(OverloadedError, match="MB"):
        queue.take_slot(1)
    for _ in range(2):
        large.close()
    queue.take_slot(1)
    with pytest.raises(OverloadedError, match="1 requests"):
        queue.take_slots(10, 1)
    assert (queue.requests, queue.bytes) == (1, 1)


async def test_shedding_does_not_bias_the_ranks(calibrated):
    with running_server(calibrated, "--max-searches", 1, "--threads", 1) as server:
        async with AsyncClient(server.address) as client:
            for start in range(5000, 6200, 8):
                await asyncio.gather(*map(client.audit, scenes(start, 8)))
        ranked = server.metric("sufficio_area_rank_count")
        assert (server.metric("sufficio_margin_rank_count"), 150 <= ranked < 600) == (1200, True)
        assert server.metric("sufficio_area_rank_sum") / ranked == pytest.approx(0.5, abs=0.11)
