"""Sends cameras' frames to a server in this process, and reads what it says of each source."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

from tests.support.cameras import FIRST, LOOKS, frame
from tests.support.in_process import metric, served


class Line:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self._seeds = count(10_000)

    async def send(self, frames, camera=FIRST, fault=None, source=None, defective=None, **options):
        """By default with no search, which the input signal does not need."""
        options = {"sample_rate": 0, "source": camera if source is None else source} | options
        for _ in range(frames):
            await self.client.audit(frame(next(self._seeds), camera, fault, defective), **options)
        # A check for a shortcut goes on after the answer.
        while self.server.engine._shortcut_checks._running:  # noqa: ASYNC110
            await asyncio.sleep(0.001)

    async def send_all(self, frames, **options):
        for camera in LOOKS:
            await self.send(frames, camera, **options)

    def samples(self, name):
        families = self.server.engine.registry.collect()
        return [sample for family in families for sample in family.samples if sample.name == f"sufficio_{name}"]

    def value(self, name, source=FIRST):
        return metric(self.server, f"sufficio_source_{name}", source=source)

    @property
    def alarms(self):
        """The signals that fire, by source."""
        raised = {}
        for sample in self.samples("source_alarm"):
            if sample.value:
                raised.setdefault(sample.labels["source"], set()).add(sample.labels["signal"])
        return raised

    @property
    def causes(self):
        return {sample.labels["source"]: sample.labels["cause"] for sample in self.samples("source_cause")}


@asynccontextmanager
async def line_of(bundle, log="off", **settings):
    async with served([bundle], log, **settings) as (client, server):
        yield Line(client, server)
