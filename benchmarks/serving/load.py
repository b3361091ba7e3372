"""Load generators for loopback, bounded in count and time."""

import asyncio
import itertools
import re
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np

from sufficio_client.v1 import audit_pb2 as pb


@dataclass
class Outcome:
    """`status` is the MPS's, or the gRPC code of a failure."""

    status: str
    seconds: float


def distinct(images):
    """An endless supply of files that all differ, since bytes after a JPEG's end are ignored."""
    return (image + index.to_bytes(4) for index, image in enumerate(itertools.cycle(images)))


async def closed_loop(call, callers, seconds):
    """Calls a second."""
    started, done = time.perf_counter(), 0

    async def caller():
        nonlocal done
        while time.perf_counter() < started + seconds:
            await call()
            done += 1

    await asyncio.gather(*(caller() for _ in range(callers)))
    return done / (time.perf_counter() - started)


async def open_loop(client, images, rate, seconds, **options):
    """Poisson arrivals. Latency counts from when each was due, so a stalled generator hides nothing."""

    async def call(due):
        try:
            answer = await client.audit(next(images), **options)
            status = pb.MpsStatus.Name(answer.mps.status).removeprefix("MPS_STATUS_").lower()
        except grpc.RpcError as error:
            status = error.code().name
        return Outcome(status, time.perf_counter() - due)

    calls, gaps = [], np.random.default_rng(0).exponential(1 / rate, round(rate * seconds))
    for due in time.perf_counter() + np.cumsum(gaps):
        await asyncio.sleep(due - time.perf_counter())
        calls.append(asyncio.create_task(call(due)))
    return await asyncio.gather(*calls)


def milliseconds(outcomes, percentile):
    return round(1000 * float(np.percentile([outcome.seconds for outcome in outcomes], percentile)), 1)


def megabytes(server, field="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return round(int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 10**6, 1)
