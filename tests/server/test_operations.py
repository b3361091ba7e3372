"""What an operator does with a server: probes, scrapes, settings, start and stop."""

import asyncio
import json
import re
import shutil
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sufficio_client import AsyncClient, Client
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.images import BLUE, PHOTOS, ROOT, encode, patch_image
from tests.support.models import colour_model
from tests.support.servers import program, running_server, wait_until


@pytest.mark.parametrize("service", ["", "sufficio.v1.AuditService"])
def test_health(server, service):
    with grpc.insecure_channel(server.address) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
    assert answer.status == answer.SERVING


def test_the_documented_grpcurl_calls_work(colours, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(encode(patch_image()))
    (script,) = [
        block
        for block in re.findall(r"```sh\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
        if "grpcurl" in block
    ]
    with running_server(colours) as server:
        script = script.replace("127.0.0.1:50051", server.address).replace("grpcurl", program("grpcurl"))
        answer = subprocess.check_output(["bash", "-euo", "pipefail", "-c", script], cwd=tmp_path, text=True)
    assert json.JSONDecoder().raw_decode(answer)[0]["prediction"]["label"] == "red"


def test_metrics_count_what_happened(colours):
    with running_server(colours) as server, Client(server.address) as client:
        found = client.audit(patch_image())
        client.audit(patch_image(side=8), budget=0)
        other = client.audit(patch_image(), budget=2)
        list(client.audit_stream([b"junk"]))
        list(client.audit_stream([b"junk"], model="made-up"))
        assert server.metric("sufficio_requests_total", model="colours", version=found.model.version, code="OK") == 3
        assert server.metric("sufficio_requests_total", model="colours", code="INVALID_ARGUMENT") == 1
        assert server.metric("sufficio_requests_total", model="", code="NOT_FOUND") == 1
        assert server.metric("sufficio_passes_total") == 3 + found.mps.passes + other.mps.passes
        assert server.metric("sufficio_mps_area_sum") == found.mps.area
        assert server.metric("sufficio_mps_results_total", status="not_requested") == 1
        assert server.metric("sufficio_band_flagged_total") == 1
        assert "made-up" not in server.metrics_text()
        names = set(re.findall(r"# TYPE (\S+)", server.metrics_text()))
    assert all(name.startswith("sufficio_") for name in names)


def test_prometheus_accepts_the_metrics(server):
    check = subprocess.run(
        [program("promtool"), "check", "metrics"], input=server.metrics_text(), text=True, capture_output=True
    )
    assert check.returncode == 0, check.stderr


def test_settings_come_from_flags_and_variables(colours):
    variables = {"SUFFICIO_BUNDLES": str(colours), "SUFFICIO_BUDGET": "7", "SUFFICIO_BASELINE": "mean"}
    with running_server("--baseline", "blur", environment=variables) as server, Client(server.address) as client:
        mps = client.audit(patch_image()).mps
    assert (mps.budget, mps.baseline) == (7, pb.BASELINE_BLUR)


def test_start_up_failures_name_the_fix(cli, colours, server, tmp_path):
    twin = shutil.copytree(colours, tmp_path / "colours")
    free, metrics = "127.0.0.1:0", server.metrics_url.split("/")[2]
    for arguments, message in (
        (["--grpc", server.address, "--metrics", free], "another with --grpc"),
        (["--grpc", free, "--metrics", metrics], "another with --metrics"),
        (["--grpc", "50051"], "not HOST:PORT"),
        ([twin], "two bundles are named"),
        (["--budget", 999], "--max-budget"),
        (["--sample-rate", 2], "--sample-rate (SUFFICIO_SAMPLE_RATE)"),
        (["--log", "mysql://me:secret@db/x"], "me:***@db/x'; give a SQLite file"),
        (["--tls-cert", "a.pem"], "both --tls-cert and --tls-key"),
    ):
        result = cli("serve", colours, "--log", "off", *arguments)
        assert (result.status, message in result.err) == (1, True), result.err


def test_a_model_that_gives_nan_fails_that_request_alone(make_bundle):
    def nan_on_blue(b, scores):
        blue = b.op("Slice", scores, b.ints([2]), b.ints([3]), b.ints([1]))
        return b.op("Add", scores, b.op("Sqrt", b.op("Sub", b.const(20), blue)))

    with running_server(make_bundle(colour_model(tail=nan_on_blue))) as server, Client(server.address) as client:
        first, poisoned, last = client.audit_stream([patch_image(), patch_image(BLUE, left=0, side=48), patch_image()])
    assert (poisoned.error.code, "NaN" in poisoned.error.message) == (grpc.StatusCode.INTERNAL.value[0], True)
    assert first.response.mps == last.response.mps
    assert first.response.mps.status == pb.MPS_STATUS_FOUND


async def test_cancelled_calls_stop_costing_passes_and_sigterm_drains(slow_resnet18):
    photo = (PHOTOS / "rocket.jpg").read_bytes()
    # A call whose search was shed would end before it could be cancelled.
    with running_server(slow_resnet18, "--max-search-wait", 3600) as server:
        async with AsyncClient(server.address) as client:

            async def in_flight(count):
                await asyncio.to_thread(wait_until, lambda: server.metric("sufficio_requests_in_flight") == count)

            async def stream():
                return [result async for result in client.audit_stream([photo] * 30, budget=256)]

            calls = [asyncio.create_task(client.audit(photo, budget=256)) for _ in range(20)]
            calls.append(asyncio.create_task(stream()))
            await in_flight(28)
            for call in calls:
                call.cancel()
            await in_flight(0)
            assert (await client.audit(photo, budget=1)).mps.passes == 1
            assert server.metric("sufficio_requests_total", code="CANCELLED") == 28
            assert server.metric("sufficio_queued_passes") == 0

            last = asyncio.create_task(client.audit(photo, budget=40))
            await in_flight(1)
            server.process.terminate()
            assert (await last).mps.status == pb.MPS_STATUS_FOUND
        assert server.process.wait(60) == 0
