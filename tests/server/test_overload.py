"""Search modes, shedding and refusals."""

import asyncio
import json
import shutil
from collections import Counter

import grpc
import pytest

from sufficio.engine.queues import Admission, Place
from sufficio.errors import OverloadedError
from sufficio_client import AsyncClient, Client
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.images import PHOTOS, encode, patch_image
from tests.support.logs import rows_of
from tests.support.servers import running_server, wait_until
from tests.support.traffic import scenes

FOUND, PENDING, SHED, SKIPPED = (
    pb.MPS_STATUS_FOUND,
    pb.MPS_STATUS_PENDING,
    pb.MPS_STATUS_SHED,
    pb.MPS_STATUS_NOT_REQUESTED,
)


def photos(count):
    """Distinct files, since bytes after a JPEG's end are ignored."""
    return [(PHOTOS / "rocket.jpg").read_bytes() + bytes([index]) for index in range(count)]


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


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


async def test_searches_are_shed_and_every_caller_still_gets_its_prediction(slow_resnet18, tmp_path):
    log = str(tmp_path / "log.db")
    with running_server(slow_resnet18, "--max-searches", 2, "--budget", 12, "--log", log) as server:
        async with AsyncClient(server.address) as client:
            answers = await asyncio.gather(*map(client.audit, photos(12)))
    statuses = Counter(answer.mps.status for answer in answers)
    assert (set(statuses), statuses[SHED] >= 6) == ({FOUND, SHED}, True)
    assert {(each.prediction.index, len(each.regions), each.band.width) for each in answers} == {
        (answers[0].prediction.index, 9, 0.5)
    }
    assert Counter(row.status for row in rows_of(log)) == {"found": statuses[FOUND], "shed": statuses[SHED]}


async def test_a_deadline_gets_the_prediction_and_a_started_search_outlives_its_caller(slow_resnet18):
    with running_server(
        slow_resnet18, "--budget", 256, "--max-batch", 1, "--threads", 1, "--max-search-wait", 600
    ) as server:
        async with AsyncClient(server.address) as client:
            first, second, third = photos(3)
            assert (await client.audit(first, timeout=4)).mps.status == PENDING
            assert (await client.audit(second, timeout=4)).mps.status == SHED
            waiting = asyncio.create_task(client.audit(third, timeout=600))
            await until(lambda: server.metric("sufficio_queued_searches") == 2)
            waiting.cancel()
            await until(lambda: server.metric("sufficio_queued_searches") == 0)
        outcomes = [server.metric("sufficio_mps_results_total", status=status) for status in ("found", "shed")]
        assert (outcomes, server.metric("sufficio_monitored_searches_total")) == ([1, 2], 1)


async def test_only_a_full_prediction_queue_refuses_and_it_recovers(resnet18):
    with running_server(resnet18, "--max-queue", 3, "--budget", 0) as server:
        async with AsyncClient(server.address) as client:
            results = await asyncio.gather(*map(client.audit, photos(30)), return_exceptions=True)
            refusals = [each for each in results if isinstance(each, grpc.RpcError)]
            assert {each.code() for each in refusals} == {grpc.StatusCode.RESOURCE_EXHAUSTED}
            assert (len(refusals) <= 27, "add replicas" in refusals[0].details()) == (True, True)
            assert (await client.audit(encode(patch_image()))).prediction.label
        assert server.metric("sufficio_requests_total", model="resnet18", code="RESOURCE_EXHAUSTED") == len(refusals)
        assert server.metric("sufficio_queued_predictions") == 0


def test_the_queue_is_bounded_in_bytes_but_lets_a_lone_large_request_in():
    queue = Admission(most_requests=10, most_bytes=100)
    large, small = Place(queue), Place(queue)
    large.hold(500)
    with pytest.raises(OverloadedError, match="MB"):
        small.hold(1)
    for _ in range(2):
        large.leave()
    small.hold(1)
    assert (queue.requests, queue.bytes) == (1, 1)


async def test_shedding_does_not_bias_the_ranks(calibrated):
    with running_server(calibrated, "--max-searches", 1, "--threads", 1) as server:
        async with AsyncClient(server.address) as client:
            for start in range(5000, 6200, 8):
                await asyncio.gather(*map(client.audit, scenes(start, 8)))
        ranked = server.metric("sufficio_area_rank_count")
        assert (server.metric("sufficio_margin_rank_count"), 150 <= ranked < 600) == (1200, True)
        assert server.metric("sufficio_area_rank_sum") / ranked == pytest.approx(0.5, abs=0.11)
