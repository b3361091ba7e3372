"""The real server, in this process, which saves the seconds that a new one spends on imports."""

import asyncio
from contextlib import asynccontextmanager
from unittest import mock

from sufficio.server.serving import serving
from sufficio.server.settings import ServerSettings
from sufficio_client import AsyncClient
from tests.support.servers import wait_until


@asynccontextmanager
async def served(bundles, log, **settings):
    """Yields a client and the running server. The log is flushed on leaving."""
    # With the default of 30 days, the server would delete the samples' rows.
    fixed = {"grpc": "127.0.0.1:0", "metrics": "127.0.0.1:0", "threads": 1, "log": str(log), "log_days": 36_500}
    chosen = ServerSettings.of(**fixed, **settings)
    # It would change malloc for every later test.
    with mock.patch("sufficio.server.serving.return_large_buffers_to_the_system"):
        async with serving(bundles, chosen) as running, AsyncClient(str(running.addresses["grpc"])) as client:
            yield client, running


def metric(server, name, **labels):
    samples = (sample for family in server.engine.registry.collect() for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


async def until(condition):
    await asyncio.to_thread(wait_until, condition)
