"""Requests that arrive slowly, or never, on every port."""

import asyncio
import sys
from contextlib import suppress

import grpc
import pytest

from sufficio.errors import OverloadedError
from sufficio.server import handlers
from sufficio.server.grpc_uploads import GrpcUploads
from sufficio.server.handlers import Rpc
from sufficio.server.uploads import Uploads
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.events import HEADERS
from tests.support.images import encode, patch_image
from tests.support.in_process import metric, served, until
from tests.support.servers import fetch
from tests.support.stalling import STREAM, stall_grpc, stall_http

MB = 2**20
PORTS = {"http": "127.0.0.1:0", "shadow": "127.0.0.1:0", "health": "127.0.0.1:0"}
HEALTH = "/grpc.health.v1.Health/Check"
CALLERS = {
    "audit": lambda at, *sizes: stall_grpc(at["grpc"], *sizes),
    "stream": lambda at, *sizes: stall_grpc(at["grpc"], *sizes, STREAM),
    "infer": lambda at, *sizes: stall_grpc(at["grpc"], *sizes, "/inference.GRPCInferenceService/ModelInfer"),
    "health": lambda at, *sizes: stall_grpc(at["grpc"], *sizes, HEALTH),
    "health port": lambda at, *sizes: stall_grpc(at["health"], *sizes, HEALTH),
    "rest": lambda at, *sizes: stall_http(at["http"], *sizes),
    "rest infer": lambda at, *sizes: stall_http(at["http"], *sizes, "/v2/models/colours/infer"),
    "shadow": lambda at, *sizes: stall_http(at["shadow"], *sizes, "/", HEADERS | {"Ce-Id": "1"}),
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what has arrived on a gRPC connection")


async def ordinary_calls_work(client, server):
    assert (await client.audit(patch_image(), budget=0)).prediction.label == "red"
    image, event = encode(patch_image()), HEADERS | {"Ce-Id": "ordinary"}
    assert (await asyncio.to_thread(fetch, f"http://{server.addresses['http']}/v1/audit?budget=0", image))[0] == 200
    assert (await asyncio.to_thread(fetch, f"http://{server.addresses['shadow']}/", image, event))[0] == 200


async def test_stalled_callers_take_no_place_in_the_queue(colours):
    async with served([colours], "off", max_queue=2, max_upload_seconds=600, **PORTS) as (client, server):
        stalled = [await stall(server.addresses, 100, 1000) for stall in CALLERS.values() for _ in range(5)]
        # A stream may be idle, so it is not counted.
        await until(lambda: metric(server, "sufficio_uploads") == len(stalled) - 5)
        await ordinary_calls_work(client, server)
        assert not any(each.answer.done() for each in stalled)
        for each in stalled:
            each.close()
        await until(lambda: metric(server, "sufficio_uploads") + metric(server, "sufficio_upload_bytes") == 0)


async def test_a_stalled_upload_is_ended_on_every_port_and_a_stream_is_not(colours):
    async with served([colours], "off", max_upload_seconds=0.5, **PORTS) as (_, server):
        stalled = {name: await stall(server.addresses, 2 * MB, 3 * MB) for name, stall in CALLERS.items()}
        idle = stalled.pop("stream")
        answers = {name: await each.answer for name, each in stalled.items()}
        assert [name for name, answer in answers.items() if b"--max-upload-seconds" not in answer] == []
        assert answers["rest"].startswith(b"HTTP/1.1 408")
        assert not idle.answer.done()
        assert metric(server, "sufficio_requests_total", code="DEADLINE_EXCEEDED") == 4
        for each in (idle, *stalled.values()):
            each.close()


@on_linux
@pytest.mark.parametrize("caller", ["audit", "stream", "health port", "rest", "shadow"])
async def test_uploads_beyond_the_bytes_allowed_are_dropped(colours, caller):
    async with served([colours], "off", max_queue_megabytes=8, max_upload_seconds=600, **PORTS) as (client, server):
        stalled = [await CALLERS[caller](server.addresses, 3 * MB, 4 * MB) for _ in range(6)]
        await until(lambda: sum(each.answer.done() for each in stalled) == 4)
        assert all(b"too much is being uploaded" in each.answer.result() for each in stalled if each.answer.done())
        await until(lambda: 5 * MB < metric(server, "sufficio_upload_bytes") < 7 * MB)
        await ordinary_calls_work(client, server)
        for each in stalled:
            each.close()


async def test_large_calls_are_not_blamed_on_an_idle_stream_of_their_connection(colours):
    large, go_on = encode(patch_image()) + bytes(3 * MB), asyncio.Event()

    async def images():
        yield large
        await go_on.wait()
        yield large

    async with served([colours], "off", max_queue_megabytes=4) as (client, server):
        stream = client.audit_stream(images(), budget=0)
        answers = [await anext(stream)]
        for _ in range(5):
            await client.audit(large, budget=0)
        await asyncio.sleep(0.3)
        assert (metric(server, "sufficio_uploads"), metric(server, "sufficio_upload_bytes") < 10_000) == (0, True)
        go_on.set()
        answers += [answer async for answer in stream]
    assert [answer.response.prediction.label for answer in answers] == ["red"] * 2


@pytest.mark.parametrize(
    ("ages", "megabytes", "dropped"),
    [
        ([5, 9, 0], [2, 2, 7], [1]),
        ([0.3, 0.2, 0.1, 0], [4, 4, 4, 0.1], [2]),
        ([9, 0], [0, 50], []),
        ([9, 9, 9, 9, 0], [0, 0, 0, 0, 0], [0]),
    ],
    ids=["the oldest slow one", "the newest large one", "none that is alone", "the oldest of too many"],
)
async def test_which_upload_is_dropped(monkeypatch, ages, megabytes, dropped):
    monkeypatch.setattr("sufficio.server.uploads.MOST_UPLOADS", 4)
    uploads, finish = Uploads(600, 10 * MB), asyncio.Event()

    async def upload(age, size):
        async with uploads.receiving() as each:
            each.started -= age
            uploads.set_held(each, int(size * MB))
            await finish.wait()

    tasks = [asyncio.create_task(upload(*each)) for each in zip(ages, megabytes, strict=True)]
    await asyncio.sleep(0)
    uploads.drop_excess()
    await asyncio.sleep(0.01)
    finish.set()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [index for index, result in enumerate(results) if isinstance(result, OverloadedError)] == dropped
    assert (len(uploads), uploads.bytes) == (0, 0)


async def test_a_few_calls_are_read_at_once_and_then_the_newest():
    grpc_uploads, reading, finish = GrpcUploads(Uploads(600, MB)), [], asyncio.Event()

    async def call(index):
        async with grpc_uploads.receiving("unix:", is_stream=False):
            reading.append(index)
            await finish.wait()

    calls = [asyncio.create_task(call(index)) for index in range(20)]
    await asyncio.sleep(0)
    assert reading == [*range(8)]
    # None of them sends anything, so each loses its turn.
    await until(lambda: len(reading) == 20)
    assert reading[8:] == [*range(19, 7, -1)]
    finish.set()
    await asyncio.gather(*calls)


async def test_a_stream_that_fails_during_a_write_still_gets_its_status(colours, monkeypatch):
    is_writing, events = asyncio.Event(), []

    class SlowContext:
        def __init__(self, context):
            self._context = context

        def __getattr__(self, name):
            return getattr(self._context, name)

        async def write(self, message):
            is_writing.set()
            await asyncio.sleep(0.2)
            await self._context.write(message)

    async def messages():
        yield pb.AuditStreamRequest(request={"image": encode(patch_image())}).SerializeToString()
        await is_writing.wait()
        yield b"\xff"

    monkeypatch.setattr(handlers, "Rpc", lambda context, uploads: Rpc(SlowContext(context), uploads))
    async with (
        served([colours], "off") as (_, server),
        grpc.aio.insecure_channel(str(server.addresses["grpc"])) as channel,
    ):
        call = channel.stream_stream(STREAM)(messages(), timeout=60)
        with suppress(grpc.RpcError):
            async for answer in call:
                events.append(pb.AuditStreamResponse.FromString(answer).response.prediction.label)
        assert (events, await call.code()) == (["red"], grpc.StatusCode.INVALID_ARGUMENT)
