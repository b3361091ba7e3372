"""Memory over 100,000 requests, with the monitor and the log on. A tenth get a search, and a hundredth are bad."""

import asyncio
import tempfile
import time
from pathlib import Path

import grpc

from benchmarks.common import publish
from benchmarks.serving.load import distinct, megabytes
from benchmarks.serving.small_model import small_bundle
from sufficio_client import AsyncClient
from tests.support.servers import running_server
from tests.support.traffic import scenes

WARM_UP, STEP, STEPS, CALLERS = 5000, 10_000, 10, 16


async def send(client, images, count):
    numbers = iter(range(count))

    async def caller():
        for number in numbers:
            is_bad, mode = number % 100 == 0, ("inline", "background")[number % 2]
            try:
                await client.audit(b"junk" if is_bad else next(images), mode=mode, source=f"source-{number}")
            except grpc.RpcError:
                if not is_bad:
                    raise

    await asyncio.gather(*(caller() for _ in range(CALLERS)))


async def main():
    images = distinct(scenes(1000, 500))
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (
            small_bundle(Path(scratch, "model")),
            "--log",
            Path(scratch, "log.db"),
            "--sample-rate",
            0.1,
            "--threads",
            1,
        )
        with running_server(*arguments) as server:
            async with AsyncClient(server.address) as client:
                await send(client, images, WARM_UP)
                server.metrics_text()
                memory, started = [megabytes(server)], time.perf_counter()
                for _ in range(STEPS):
                    await send(client, images, STEP)
                    dropped = server.metric("sufficio_log_dropped_total")
                    memory.append(megabytes(server))
            written, size = server.metric("sufficio_log_written_total"), Path(scratch, "log.db").stat().st_size
    figures = {"requests": STEP * STEPS, "seconds": round(time.perf_counter() - started), "megabytes": memory}
    figures |= {"growth": round(memory[-1] / memory[0] - 1, 4), "log_rows_dropped": dropped}
    publish("soak", figures | {"log_bytes_an_audit": round(size / written)})


if __name__ == "__main__":
    asyncio.run(main())
