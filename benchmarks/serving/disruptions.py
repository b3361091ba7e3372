"""Steady load on two replicas and one PostgreSQL log, through reloads, cancellations, restarts and kills.

Each answer is compared with the local audit of its own image, on the version that it names.
"""

import asyncio
import itertools
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import grpc

from benchmarks.common import publish
from benchmarks.serving.small_model import small_bundle
from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.writing import staged_bundle
from sufficio_client import AsyncClient
from tests.support.logs import rows_of
from tests.support.postgres import running_postgres
from tests.support.servers import running_server, wait_until
from tests.support.traffic import scenes

CALLERS, RELOADS, CANCELLATIONS, KILLS = 8, 20, 1000, 10
IMAGES = scenes(1000, 300)

# Swaps two bundles in turn until it is killed.
_WRITER = """
import itertools, pathlib, shutil, sys
from sufficio.bundle.writing import staged_bundle
for source in itertools.cycle(sys.argv[2:]):
    with staged_bundle(pathlib.Path(sys.argv[1])) as staging:
        shutil.copytree(source, staging, dirs_exist_ok=True)
    print(flush=True)
"""


class Load:
    def __init__(self, client, versions):
        self.client, self.phase, self.counts, self.answered = client, "start", {}, set()
        audits = (audit for bundle in versions for audit in map(Auditor.load(bundle, threads=1).audit, IMAGES))
        self._expected = {
            (a.model.version, index % len(IMAGES)): (a.band.margin, a.mps.area) for index, a in enumerate(audits)
        }
        self._numbers = itertools.count()

    async def call_until_done(self):
        while self.phase:
            number, counts = next(self._numbers), self.counts.setdefault(self.phase, Counter(lost=0, wrong=0))
            counts["calls"] += 1
            try:
                answer = await self.client.audit(IMAGES[number % len(IMAGES)], request_id=str(number))
            except grpc.RpcError as error:
                counts.update(["lost", error.code().name])
                continue
            self.answered.add(answer.request_id)
            margin, area = self._expected[answer.model.version, number % len(IMAGES)]
            is_own = answer.request_id == str(number) and abs(answer.band.margin - margin) < 1e-4
            counts["wrong"] += not is_own or (answer.mps.HasField("area") and answer.mps.area != area)

    async def cancel_many(self):
        cancelled = 0
        while cancelled < CANCELLATIONS:
            calls = [
                asyncio.create_task(self.client.audit(image, request_id="cancelled"))
                for image in random.sample(IMAGES, 40)
            ]
            await asyncio.sleep(random.uniform(0.001, 0.1))
            cancelled += sum(call.cancel() for call in calls)
            await asyncio.gather(*calls, return_exceptions=True)
            await asyncio.sleep(0.1)


def swap(bundle, source, servers):
    with staged_bundle(bundle) as staging:
        shutil.copytree(source, staging, dirs_exist_ok=True)
    version = open_bundle(source).version
    wait_until(lambda: all(server.metric("sufficio_model_info", version=version) for server in servers))


def disrupt(load, loop, stack, servers, start_server, bundle, versions, postgres):
    load.phase = "reloads"
    for index in range(RELOADS):
        swap(bundle, versions[(index + 1) % 2], servers)
    load.phase = "corrupt_reload"
    (bundle / "model.onnx").write_bytes(b"junk")
    wait_until(lambda: all(server.metric("sufficio_bundle_load_failed") for server in servers))
    time.sleep(2)
    swap(bundle, versions[1], servers)
    load.phase = "cancellations"
    asyncio.run_coroutine_threadsafe(load.cancel_many(), loop).result()
    load.phase = "database_restart"
    postgres.stop()
    time.sleep(3)
    postgres.start()
    wait_until(lambda: all(server.metric("sufficio_log_up") for server in servers))
    load.phase, exits = "rolling_restart", []
    for old in servers:
        old.process.terminate()
        exits.append(old.process.wait(60))
        new = stack.enter_context(start_server("--grpc", old.address))
        wait_until(lambda new=new: new.metric("sufficio_requests_total") > 50)
    return exits


async def under_load(scratch, versions):
    bundle = shutil.copytree(versions[0], scratch / "colours")
    with running_postgres() as postgres:
        log = postgres.new_database()

        def start_server(*arguments):
            return running_server(
                bundle, "--log", log, "--reload-seconds", 0.1, "--threads", 1, *arguments, stderr=subprocess.DEVNULL
            )

        with ExitStack() as stack:
            servers = [stack.enter_context(start_server()) for _ in range(2)]
            async with AsyncClient([server.address for server in servers]) as client:
                load, loop = Load(client, versions), asyncio.get_running_loop()
                callers = [asyncio.create_task(load.call_until_done()) for _ in range(CALLERS)]
                exits = await asyncio.to_thread(
                    disrupt, load, loop, stack, servers, start_server, bundle, versions, postgres
                )
                load.phase = None
                await asyncio.gather(*callers)
        missing = load.answered - {row.request_id for row in rows_of(log)}
    load.counts.pop("start", None)
    return load.counts | {"exit_statuses": exits, "answers_missing_from_the_log": len(missing)}


async def after_kills(scratch, versions):
    bundle, log, written, whole = scratch / "colours", scratch / "log.db", 0, Counter(logs=0, bundles=0)
    for _ in range(KILLS):
        with (
            running_server(bundle, "--log", log, "--log-images", "originals", stderr=subprocess.DEVNULL) as server,
            subprocess.Popen([sys.executable, "-c", _WRITER, bundle, *versions], stdout=subprocess.PIPE) as writer,
        ):
            writer.stdout.readline()
            async with AsyncClient(server.address) as client:
                calls = asyncio.gather(
                    *(client.audit(image, timeout=3) for image in IMAGES[:100]), return_exceptions=True
                )
                await asyncio.sleep(random.uniform(0.6, 1.2))
                written += server.metric("sufficio_log_written_total")
                server.process.kill()
                writer.kill()
            await calls
        with closing(sqlite3.connect(log)) as connection:
            is_sound = connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        whole["logs"] += is_sound and len(rows_of(log)) >= written
        whole["bundles"] += Auditor.load(bundle).audit(IMAGES[0]).mps.percentile is not None
    return {"kills": KILLS, "rows_before_the_kills": written, "opened_whole": whole}


async def main():
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        versions = [small_bundle(scratch / "first"), small_bundle(scratch / "second", scale=1 / 250)]
        publish("disruptions", await under_load(scratch, versions) | {"kill_9": await after_kills(scratch, versions)})


if __name__ == "__main__":
    asyncio.run(main())
