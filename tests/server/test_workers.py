"""`--workers 2`, with real worker processes behind a real channel."""

import asyncio
import os
import shutil
import signal
import sys
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sufficio import calibrate
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.version_changes import promote, start_trial
from sufficio.bundle.versions import ServedName
from sufficio.engine.engine import CallInfo
from sufficio.engine.processes import pool
from sufficio.engine.processes.process import ProcessJob, WorkerProcess
from sufficio.engine.search_sampler import SearchDraw
from sufficio.engine.settings import EngineSettings
from sufficio.errors import BundleError, SetupError, UnavailableError
from sufficio.inputs.tensors import InputTensor
from sufficio.log.database import LogDatabase
from sufficio.log.queries import read_image
from sufficio.runtime.remote_backend import RemoteBackend
from sufficio.server.audit_service import to_response
from sufficio.server.oip_protocol import Inference, InferenceProtocol
from sufficio_client import AsyncClient
from sufficio_client.v1 import audit_pb2 as pb
from sufficio_client.v1 import audit_pb2_grpc
from tests.compatibility.copies import copy_bundle, copy_remote_bundle
from tests.support.images import BLUE, encode, patch_image
from tests.support.in_process import metric, served, until
from tests.support.logs import rows_of
from tests.support.models import LABELS, colour_model, colour_segmenter
from tests.support.servers import running_server
from tests.support.traffic import write_dataset

LARGE = encode(np.kron(patch_image(), np.ones((25, 25, 1), np.uint8)), "JPEG")
EVERYTHING = dict.fromkeys(("return_mask", "return_heat_map", "return_logits", "return_evidence"), True)
COUNTED = (
    "requests_total",
    "mps_results_total",
    "passes_total",
    "source_requests_total",
    "area_rank_count",
    "repeats_total",
)


def workers_of(server):
    return server.engine._processes._up


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


async def health_of(server):
    async with grpc.aio.insecure_channel(str(server.addresses["grpc"])) as channel:
        answer = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return health_pb2.HealthCheckResponse.ServingStatus.Name(answer.status)


async def without_retries(server, image):
    """Our own client would try again, and so hide what is lost."""
    async with grpc.aio.insecure_channel(str(server.addresses["grpc"])) as channel:
        request = pb.AuditRequest(image=image, search={"budget": 0})
        return await ending_of(audit_pb2_grpc.AuditServiceStub(channel).Audit(request))


async def ending_of(call):
    try:
        return await call
    except grpc.RpcError as error:
        return error.code(), error.details()


async def all_that_is_seen(bundles, log, workers):
    """The answers, counts, rows and pictures of one series of requests."""
    masked = {"region_mask": np.eye(48, dtype=np.uint8), "region_names": ["off", "on"]}
    calls = [(patch_image(seed=seed, top=seed), {"source": f"line-{seed % 2}"}) for seed in range(6)]
    calls += [(patch_image(BLUE), EVERYTHING | masked), (patch_image(BLUE), {"model": "black-box"} | EVERYTHING)]
    calls += [(LARGE, {}), (LARGE, {}), (patch_image(seed=9), {"budget": 0}), (patch_image(seed=8), {"sample_rate": 0})]
    calls += [(b"no image", {}), (LARGE[:-2000], {}), (patch_image(), {"target": "red"})]
    async with served(bundles, log, workers=workers, log_images="originals", max_search_wait=600) as (client, server):
        answers = []
        for number, (image, options) in enumerate(calls):
            options = {"model": "colours", "request_id": str(number)} | options
            answers.append(await ending_of(client.audit(image, **options)))
            await until(lambda: not server.engine._shortcut_checks._running)
        tensor = InputTensor(np.asarray(patch_image(seed=20), np.float32) / 255)
        answers.append(to_response(await server.engine.audit(AuditRequest(tensor, model="colours", request_id="t"))))
        model, outputs = server.engine.repository.get("colours"), ["heat_map", "mps_mask"]
        inference = Inference.of(model, "oip", [patch_image(seed=21)], outputs, {"budget": 0})
        _, arrays = await InferenceProtocol(server.engine).infer(inference, CallInfo())
        answers.append([arrays[name].tolist() for name in outputs])
        await client.audit(patch_image(seed=22), model="colours", mode="background", request_id="later")
        await until(lambda: not (metric(server, "sufficio_queued_searches") or server.engine._shortcut_checks._running))
        counts = {name: metric(server, f"sufficio_{name}") for name in COUNTED}
        assert metric(server, "sufficio_workers_up") == workers
        for worker, number in product(workers_of(server) if workers > 1 else (), range(len(calls))):
            # It has let go of every image.
            with pytest.raises(RuntimeError, match=r"^KeyError"):
                await worker.channel.call("search", number, (), 0, False)
    rows = [replace(row, id="", time=None) for row in rows_of(log)]
    return answers, counts, rows, [read_image(LogDatabase.open(log), row.image_hash) for row in rows]


async def test_two_workers_answer_count_and_log_as_one_process_does(calibrated, make_bundle, tmp_path):
    onnx.save(colour_segmenter(), parser := tmp_path / "parser.onnx")
    options = {"black_box": True, "parser": str(parser), "region_names": ("rest", "red", "blue")}
    black_box = make_bundle(colour_model(), "black-box", labels=LABELS, **options)
    one, two = [await all_that_is_seen([calibrated, black_box], tmp_path / f"{n}.db", n) for n in (1, 2)]
    for alone, together in zip(one, two, strict=True):
        assert alone == together
    answers, counts, rows, pictures = two
    assert [each[0] for each in answers if isinstance(each, tuple)] == 3 * [grpc.StatusCode.INVALID_ARGUMENT]
    assert (counts["requests_total"], counts["repeats_total"], len(rows)) == (18, 1, 15)
    assert all(pictures)
    assert (rows[-1].status, bool(rows[-1].crop)) == ("found", True)


async def test_a_killed_worker_loses_only_its_own_calls_and_is_replaced(colours, tmp_path, monkeypatch, caplog):
    bundle, log, search = shutil.copytree(colours, tmp_path / "colours"), tmp_path / "log.db", ProcessJob.search
    gate = asyncio.Event()

    async def gated(*arguments, **options):
        await gate.wait()
        return await search(*arguments, **options)

    monkeypatch.setattr(ProcessJob, "search", gated)
    async with served([bundle], log, workers=2, decode_megapixels=1, max_search_wait=600) as (client, server):
        (doomed, other), pixels = workers_of(server), server.engine._processes.pixels[0]
        expected = await client.audit(patch_image(), request_id="same", budget=0)
        waiting = []
        for seed in range(4):
            waiting.append(asyncio.create_task(client.audit(patch_image(seed=seed), request_id="searched")))
            await until(lambda: metric(server, "sufficio_queued_searches") == len(waiting))
        failed, found = doomed.expected_searches, other.expected_searches
        assert (failed + found, min(failed, found) > 0) == (4, True)
        # The limit on pixels is the front's, so with those taken here, each worker's large image waits.
        give_back = await pixels.take(10**6)
        large = [asyncio.create_task(without_retries(server, LARGE)) for _ in range(4)]
        await until(lambda: len(doomed.channel._answering) + len(other.channel._answering) == 4)
        lost = len(doomed.channel._answering)
        # The bundle's own folder is of no use to the replacement.
        (bundle / "model.onnx").write_bytes(b"broken")
        os.kill(doomed.pid, signal.SIGSTOP)
        give_back()
        os.kill(doomed.pid, signal.SIGKILL)
        await doomed.ended
        gate.set()
        assert await client.audit(patch_image(), request_id="same", budget=0) == expected
        codes = Counter(each[0] for each in await asyncio.gather(*large) if isinstance(each, tuple))
        assert (codes, 0 < lost < 4, pixels.taken) == ({grpc.StatusCode.UNAVAILABLE: lost}, True, 0)
        statuses = Counter(answer.mps.status for answer in await asyncio.gather(*waiting))
        assert statuses == {pb.MPS_STATUS_FOUND: found, pb.MPS_STATUS_SHED: failed}
        assert await health_of(server) == "SERVING"

        await until(lambda: metric(server, "sufficio_workers_up") == 2)
        # One that has stopped answering is killed too.
        monkeypatch.setattr(pool, "_MOST_SILENT_BEATS", 1)
        os.kill(other.pid, signal.SIGSTOP)
        await other.ended
        monkeypatch.setattr(pool, "_MOST_SILENT_BEATS", 60)
        assert await client.audit(patch_image(), request_id="same", budget=0) == expected
        await until(lambda: metric(server, "sufficio_worker_restarts_total") == 2)
        assert metric(server, "sufficio_requests_total", code="UNAVAILABLE") == lost
    assert f"worker process {doomed.pid} was killed" in caplog.text
    assert Counter(row.status for row in rows_of(log) if row.request_id == "searched") == {
        "found": found,
        "failed": failed,
    }


async def test_with_no_worker_up_it_says_so_backs_off_and_recovers(colours, monkeypatch, caplog):
    def die_loading(worker, *arguments, load=WorkerProcess.load_model):
        os.kill(worker.pid, signal.SIGKILL)
        return load(worker, *arguments)

    async with served([colours], "off", workers=2) as (client, server):
        with monkeypatch.context() as broken:
            broken.setattr(sys, "executable", shutil.which("false"))
            broken.setattr(WorkerProcess, "load_model", die_loading)
            # A bundle that brings down a worker gets one more try, and then counts as broken.
            for kind in (UnavailableError, BundleError):
                with pytest.raises(kind, match=r"while loading .*colours, a worker process was killed"):
                    await asyncio.to_thread(server.engine._processes.load, open_bundle(colours))
            await until(lambda: "exit status 1; its own messages are above; starting another in 1 s" in caplog.text)
            code, message = await without_retries(server, LARGE)
            assert (code, "no worker process is up" in message) == (grpc.StatusCode.UNAVAILABLE, True)
            assert (await health_of(server), metric(server, "sufficio_workers_up")) == ("NOT_SERVING", 0)
            with pytest.raises(SetupError, match="could not start: it ended with exit status 1"):
                await served([colours], "off", workers=2).__aenter__()
        await until(lambda: metric(server, "sufficio_workers_up"))
        assert (await client.audit(patch_image())).prediction.label == "red"
        assert await health_of(server) == "SERVING"


async def test_versions_reloads_and_remote_models(colours, make_bundle, tmp_path, caplog):
    live, green = shutil.copytree(colours, tmp_path / "washers"), ("nothing", "red", "green")
    candidate, name = make_bundle(colour_model(size=(64, 64)), labels=green), ServedName.at(live)
    start_trial(name, candidate, 1)
    async with served([copy_bundle("calibrated", tmp_path)], "off") as (_, host):
        bundles = [live, copy_remote_bundle(tmp_path, host.addresses["grpc"])]
        async with served(bundles, tmp_path / "log.db", workers=2, reload_seconds=0) as (client, server):
            repository, processes = server.engine.repository, server.engine._processes
            # In the front, where there is one limit on its passes.
            assert isinstance(repository.get("remote").model.backend, RemoteBackend)
            assert (await client.audit(patch_image(), model="remote", budget=1)).prediction.label == "red"
            for image in (patch_image(), patch_image(BLUE)):
                await client.audit(image, model="washers", sample_rate=0)
            await until(lambda: metric(server, "sufficio_candidate_requests_total") == 2)
            assert metric(server, "sufficio_candidate_requests_total", result="disagreed") == 1
            assert metric(server, "sufficio_passes_total", model="washers") == 2

            promote(name)
            repository.reload_now()
            await until(lambda: repository.get("washers").version == open_bundle(candidate).version)
            answers = await asyncio.gather(*(client.audit(patch_image(BLUE), model="washers") for _ in range(4)))
            assert {(each.model.name, each.prediction.label) for each in answers} == {("washers", "green")}

            (candidate / "model.onnx").write_bytes(b"broken")
            repository.reload_now()
            await until(lambda: metric(server, "sufficio_bundle_load_failed"))
            assert f"cannot load {candidate / 'model.onnx'}" in caplog.text
            assert (await client.audit(patch_image(BLUE), model="washers")).prediction.label == "green"
            # The version that was replaced has left the workers, and so have its copy and the broken one's.
            await until(lambda: len(list(processes._copies.root.iterdir())) == 1)
            assert [len(worker.models) for worker in workers_of(server)] == [1, 1]
            with pytest.raises(BundleError, match="cannot load"):
                await asyncio.to_thread(processes.load, open_bundle(candidate))


async def test_a_share_of_the_cpu_pays_for_occlusion_maps_and_only_fair_ones_are_pooled(
    black_box, auditor, tmp_path, monkeypatch
):
    bundle, log = shutil.copytree(black_box, tmp_path / "box"), tmp_path / "log.db"
    calibrate(bundle, write_dataset(tmp_path / "normal", 24, auditor), baseline="zero", budget=16, threads=1)
    # Each against a source's chance of 0.5, where the busiest source has 0.2.
    draws = {"fair": (0.1, None), "oversampled": (0.3, None), "extra": (0.7, 1), "unsearched": (0.7, None)}
    settings = {"workers": 2, "search_cpu": 0.5, "occlusion": "searched", "budget": 16}
    async with served([bundle], log, **settings) as (client, server):
        sampler = server.engine._sampler
        for seed, (name, (number, asked)) in enumerate(draws.items()):
            monkeypatch.setattr(sampler, "draw", lambda *_, draw=SearchDraw(number, 0.5, 0.2, asked): draw)  # noqa: B008
            answer = await client.audit(patch_image(seed=seed), request_id=name, source="line")
            assert len(answer.regions) == (0 if name == "unsearched" else 9)
        assert metric(server, "sufficio_region_rank_count") == 9
        assert metric(server, "sufficio_source_area_rank_count") == 2
        cost = sampler._models["box"].sources["line"].cost
        assert (round(cost.weight), cost.mean > 0) == (2, True)
    assert [row.request_id for row in rows_of(log) if row.regions] == ["fair"]


@pytest.mark.parametrize("ending", ["ctrl-c", "sigkill"])
async def test_no_worker_outlives_the_front(ending, black_box, tmp_path):
    launcher, log = ("setsid", sys.executable, "-m", "sufficio", "serve"), tmp_path / "log.db"
    (temporary := tmp_path / "temporary").mkdir()
    variables = {"SUFFICIO_WORKERS": "2", "TMPDIR": str(temporary)}
    with running_server(black_box, "--log", log, environment=variables, launcher=launcher) as server:
        front = server.process.pid
        workers = children_of(front)
        assert (len(workers), len(list(temporary.iterdir()))) == (2, 1)
        async with AsyncClient(server.address) as client:
            await asyncio.gather(*(client.audit(patch_image(seed=seed), mode="background") for seed in range(12)))
        if ending == "ctrl-c":
            os.killpg(front, signal.SIGINT)
            assert server.process.wait(60) == 0
            assert [row.status for row in rows_of(log)] == 12 * ["found"]
        else:
            server.process.kill()
        await until(lambda: not any(map(is_running, workers)))
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("given", "threads"), [({}, 7), ({"workers": 2}, 3), ({"workers": 8}, 1), ({"workers": 2, "threads": 5}, 5)]
)
def test_workers_divide_the_cores(given, threads, monkeypatch):
    monkeypatch.setattr("sufficio.engine.settings.available_cpus", lambda: 7)
    assert EngineSettings(**given).threads == threads
