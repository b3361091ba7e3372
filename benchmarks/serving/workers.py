"""One worker against two on MobileNetV3, with the monitor and the log on; and what killing one of the two costs.

python -m benchmarks.serving.workers [--bundle CALIBRATED_BUNDLE] [--no-publish]

The servers start once and take turns, so that the machine's drift falls on each alike. The callers use one gRPC
channel, never retry, and share the machine's cores with the server. Linux only.
"""

import argparse
import asyncio
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import grpc
import numpy as np

from benchmarks.common import WORK, publish, sufficio
from benchmarks.serving.load import closed_loop, distinct
from benchmarks.serving.processes import cpu_seconds
from benchmarks.tasks.data import TASKS
from sufficio_client.v1 import audit_pb2 as pb
from sufficio_client.v1.audit_pb2_grpc import AuditServiceStub
from tests.support.servers import running_server

CALLERS, SOURCES, REFERENCE_IMAGES = 16, 5, 200
SERVERS = {"1_worker": (), "1_worker_1_thread": ("--threads", 1), "2_workers": ("--workers", 2)}
SAMPLE_RATES = {"search_off": 0, "search_on": 1}


def calibrated_bundle(folder):
    if not (exported := WORK / "tasks/pets-mobilenet").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.tasks.build", "pets"], check=True)
    shutil.copytree(exported, folder)
    samples = np.random.default_rng(0).permutation(np.array(TASKS["pets"].samples("reference"), object))
    rows = [f'"{sample.file}",{sample.labels[0]}' for sample in samples[:REFERENCE_IMAGES]]
    folder.with_suffix(".csv").write_text("\n".join(["file,label", *rows]))
    sufficio("calibrate", folder, folder.with_suffix(".csv"), "--baseline", "rival")
    return folder


def own_cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Caller:
    """Counts how its calls end: by the status of their search, or by their error's code."""

    def __init__(self, server, channel, images):
        self.server, self.endings = server, Counter()
        self._audit, self._images = AuditServiceStub(channel).Audit, distinct(images)
        self._sources = itertools.cycle(f"camera-{index}" for index in range(SOURCES))

    async def load(self, sample_rate, seconds):
        async def call():
            search, source = {"sample_rate": sample_rate}, next(self._sources)
            try:
                answer = await self._audit(pb.AuditRequest(image=next(self._images), source=source, search=search))
                self.endings[pb.MpsStatus.Name(answer.mps.status).removeprefix("MPS_STATUS_").lower()] += 1
            except grpc.RpcError as error:
                self.endings[error.code().name] += 1

        self.endings.clear()
        return await closed_loop(call, CALLERS, seconds)

    async def take_turn(self, sample_rate, seconds):
        def clocks():
            pid = self.server.process.pid
            return np.array([cpu_seconds(pid), own_cpu_seconds(pid), time.process_time()])

        before, rate = clocks(), await self.load(sample_rate, seconds)
        assert not any(ending.isupper() or ending == "shed" for ending in self.endings), self.endings
        return [rate, *(1000 * (clocks() - before) / self.endings.total())]

    async def kill_a_worker(self, sample_rate):
        """Under load. With a search on, a call whose search is lost is still answered, as `shed`."""
        server, loading = self.server, asyncio.create_task(self.load(sample_rate, 4))
        await asyncio.sleep(0.5)
        restarts = await asyncio.to_thread(server.metric, "sufficio_worker_restarts_total")
        os.kill(children_of(server.process.pid)[0], signal.SIGKILL)
        killed = time.perf_counter()

        def is_replaced():
            values = {sample.name: sample.value for sample in server.samples()}
            return values["sufficio_worker_restarts_total"] > restarts and values["sufficio_workers_up"] == 2

        while not await asyncio.to_thread(is_replaced):
            assert time.perf_counter() < killed + 60, "the worker was not replaced"
            await asyncio.sleep(0.2)
        seconds = round(time.perf_counter() - killed, 1)
        await loading
        return {"calls_in_flight": CALLERS, "endings": dict(self.endings), "seconds_until_replaced": seconds}


def summary(turns, of_one_worker):
    rate, server, front, callers = np.median(turns, axis=0)
    gains = np.array(turns)[:, 0] / np.array(of_one_worker)[:, 0]
    return {
        "a_second": round(rate, 1),
        "times_1_worker": {
            "median": round(np.median(gains), 2),
            "low": round(min(gains), 2),
            "high": round(max(gains), 2),
        },
        "cpu_ms_a_request": {
            "server": round(server, 2),
            "front_process": round(front, 2),
            "callers": round(callers, 2),
        },
    }


async def measure(bundle, scratch, rounds, seconds):
    files = np.random.default_rng(0).permutation([sample.file for sample in TASKS["pets"].samples("test")])
    images, callers, figures = [file.read_bytes() for file in files], {}, {"callers": CALLERS}
    async with AsyncExitStack() as stack:
        for name, flags in SERVERS.items():
            arguments = bundle, "--log", scratch / f"{name}.db", "--log-level", "warning", *flags
            server = stack.enter_context(running_server(*arguments))
            channel = await stack.enter_async_context(grpc.aio.insecure_channel(server.address))
            callers[name] = Caller(server, channel, images)
            await callers[name].load(0.2, 1)
        for mode, rate in SAMPLE_RATES.items():
            turns = {name: [] for name in callers}
            for _, name in itertools.product(range(rounds), callers):
                turns[name].append(await callers[name].take_turn(rate, seconds))
            figures[mode] = {name: summary(each, turns["1_worker"]) for name, each in turns.items()}
        memory = "sufficio_process_resident_memory_bytes", "sufficio_worker_resident_memory_bytes"
        figures["megabytes"] = {
            name: round(sum(map(each.server.metric, memory)) / 10**6) for name, each in callers.items()
        }
        figures["sigkill"] = {
            mode: await callers["2_workers"].kill_a_worker(rate) for mode, rate in SAMPLE_RATES.items()
        }
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--no-publish", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle = options.bundle or calibrated_bundle(Path(scratch, "pets"))
        figures = asyncio.run(measure(bundle, Path(scratch), options.rounds, options.seconds))
    if options.no_publish:
        print(json.dumps(figures, indent=2))
    else:
        publish("workers", figures)


if __name__ == "__main__":
    main()
