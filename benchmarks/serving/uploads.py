"""A server at its default settings, under callers that stall and under a burst of large uploads, on each port."""

import argparse
import asyncio
import ssl
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import grpc
import numpy as np

from benchmarks.common import photos, publish
from benchmarks.serving.load import distinct, megabytes
from benchmarks.tasks.build import task_bundle
from sufficio_client import AsyncClient
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.certificates import Authority
from tests.support.events import HEADERS, as_bytes, v2
from tests.support.servers import running_server, wait_until
from tests.support.stalling import AUDIT, stall_grpc, stall_http

MB = 2**20
STALLED, BURST, LARGE = 500, 120, 16 * MB
ROUNDS, CALLS = 3, 400
SETTLING_SECONDS = 5
KSERVE_SENDERS, EVENTS = 5, 1500
EVENT = HEADERS | {"Ce-Id": "1"}
STALLS = {
    "grpc": lambda server, *sizes: stall_grpc(server.address, *sizes),
    "http": lambda server, *sizes: stall_http(server.ports["HTTP"], *sizes),
    "shadow": lambda server, *sizes: stall_http(server.ports["shadow"], *sizes, "/", EVENT),
}


@asynccontextmanager
async def warm_server(bundle, images):
    with running_server(bundle, "--http", "127.0.0.1:0", "--shadow", "127.0.0.1:0") as server:
        async with AsyncClient(server.address) as client:
            await latencies(client, images, 50)
            yield server, client


async def latencies(client, images, calls=CALLS):
    """Of predictions with no search, one after another, where a delay shows most."""
    seconds = []
    for _ in range(calls):
        started = time.perf_counter()
        await client.audit(next(images), budget=0)
        seconds.append(time.perf_counter() - started)
    return seconds


def percentiles(seconds):
    median, p99 = (np.percentile(seconds, [50, 99]) * 1000).tolist()
    return {"median_ms": round(median, 1), "p99_ms": round(p99, 1)}


async def memory_after(server, before):
    await asyncio.sleep(SETTLING_SECONDS)
    return {"before_mb": before, "peak_mb": megabytes(server, "VmHWM"), "after_mb": megabytes(server)}


async def beside_stalled_callers(bundle, images, port):
    """Rounds with and without them take turns, so that the machine's own noise falls on both."""
    async with warm_server(bundle, images) as (server, client):
        alone, beside, before = [], [], megabytes(server)
        for _ in range(ROUNDS):
            alone += await latencies(client, images)
            stalled = await asyncio.gather(*(STALLS[port](server, 50_000, 200_000) for _ in range(STALLED)))
            await asyncio.to_thread(wait_until, lambda: server.metric("sufficio_uploads") == STALLED)
            beside += await latencies(client, images)
            assert not any(each.answer.done() for each in stalled), "the callers did not stall for the whole round"
            for each in stalled:
                each.close()
            await asyncio.sleep(1)
        figures = {"alone": percentiles(alone), "beside": percentiles(beside)}
        figures["p99_ratio"] = round(figures["beside"]["p99_ms"] / figures["alone"]["p99_ms"], 2)
        return figures | await memory_after(server, before)


async def stalled_near_the_end(bundle, images, port):
    """Every caller would leave 15 MB with the server."""
    async with warm_server(bundle, images) as (server, client):
        before = megabytes(server)
        stalled = await asyncio.gather(*(STALLS[port](server, LARGE - MB, LARGE) for _ in range(STALLED)))
        figures = percentiles(await latencies(client, images))
        for each in stalled:
            each.close()
        return figures | await memory_after(server, before)


async def burst(bundle, images, port):
    """Whole photos, padded to 16 MB, each on its own connection. Three bursts show whether memory creeps."""
    large, outcomes = next(images).ljust(LARGE, b"\0"), Counter()
    message = pb.AuditRequest(image=large, search={"budget": 0}).SerializeToString()
    async with warm_server(bundle, images) as (server, _):

        async def over_grpc():
            async with grpc.aio.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
                try:
                    await channel.unary_unary(AUDIT)(message, timeout=120)
                except grpc.RpcError as error:
                    return error.code().name
                return "OK"

        async def over_http():
            path, headers = ("/v1/audit?budget=0", {}) if port == "http" else ("/", EVENT)
            url = f"http://{server.ports['HTTP' if port == 'http' else port]}{path}"
            async with (
                aiohttp.ClientSession() as session,
                session.post(url, data=chunks(large), headers=headers) as answer,
            ):
                return str(answer.status)

        before = megabytes(server)
        for _ in range(ROUNDS):
            outcomes.update(
                await asyncio.gather(*((over_grpc if port == "grpc" else over_http)() for _ in range(BURST)))
            )
        return {"outcomes": outcomes} | await memory_after(server, before)


async def chunks(data):
    for start in range(0, len(data), 2**18):
        yield data[start : start + 2**18]


async def shadow_overload(bundle, folder):
    """Like KServe's agent over HTTPS: five senders, each event on a connection that is then abandoned."""
    authority, statuses = Authority(folder, "ours"), {}
    authority.issue(folder / "crt", folder / "key")
    tls, pixels = ssl.create_default_context(cafile=authority.file), np.random.default_rng(0).normal(size=3 * 160 * 160)
    body, abandoned = as_bytes(v2("FP32", [1, 3, 160, 160], data=pixels.tolist())), []
    lines = "".join(f"{name}: {value}\r\n" for name, value in EVENT.items())
    request = f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{lines}\r\n".encode() + body
    secure = ("--tls-cert", folder / "crt", "--tls-key", folder / "key")
    with running_server(bundle, "--shadow", "127.0.0.1:0", *secure) as server:

        async def send():
            for _ in range(EVENTS // KSERVE_SENDERS):
                started = time.perf_counter()
                reader, writer = await asyncio.open_connection(*server.ports["shadow"].split(":"), ssl=tls)
                writer.write(request)
                status = (await reader.readline()).split()[1].decode()
                statuses.setdefault(status, []).append(time.perf_counter() - started)
                await writer.drain()
                writer.transport.pause_reading()
                abandoned.append(writer)

        before, started = megabytes(server), time.perf_counter()
        await asyncio.gather(*(send() for _ in range(KSERVE_SENDERS)))
        figures = {
            "event_mb": round(len(body) / 10**6, 1),
            "events_a_second": round(EVENTS / (time.perf_counter() - started)),
        }
        figures |= {status: {"events": len(seconds)} | percentiles(seconds) for status, seconds in statuses.items()}
        figures |= await memory_after(server, before)
        return figures | {"open_files": len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))}


async def main():
    loads = {"stalled": beside_stalled_callers, "stalled_near_the_end": stalled_near_the_end, "burst": burst}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*loads, "shadow_overload"], help="print one load's figures, and keep none")
    only = parser.parse_args().only
    bundle, images = task_bundle("pets", "mobilenet"), distinct([photo.file.read_bytes() for photo in photos()[:100]])
    figures = {}
    for name, load in loads.items():
        if only in (None, name):
            figures[name] = {port: await load(bundle, images, port) for port in STALLS}
    if only in (None, "shadow_overload"):
        with tempfile.TemporaryDirectory() as scratch:
            figures["shadow_overload"] = await shadow_overload(bundle, Path(scratch))
    print(figures) if only else publish("uploads", figures)


if __name__ == "__main__":
    asyncio.run(main())
