"""`--search-cpu` on MobileNetV3: the share asked against that measured, and each camera's searches.

Five cameras send at very different rates, and one is blurred half way. A sample rate that makes as many searches is run
beside it. The searches' CPU time is the server's, less that of a run with no searches. It takes under three minutes.
"""

import argparse
import asyncio
import itertools
import time
from collections import Counter

import numpy as np

from benchmarks.common import publish
from benchmarks.monitoring import faults
from benchmarks.monitoring.paging import BLUR_RADIUS, calibrated
from benchmarks.monitoring.suite import CAMERAS, SuiteModel
from sufficio.runtime.cpus import cpu_quota
from sufficio_client import AsyncClient
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.servers import running_server

# Frames a second.
RATES = {"cam-1": 6, "cam-2": 16, "cam-3": 6, "cam-4": 1, "cam-5": 0.2}
BROKEN, SCENES, WARM_UP_SECONDS = "cam-1", 150, 6


def frames_of(suite, camera, radius=0):
    """Endless, and each unlike the others by a pixel, so that none is a repeat."""
    rng, count = np.random.default_rng(0), min(SCENES, round(40 * RATES[camera]))
    pictures = [faults.changed(file, CAMERAS[camera], n) for n, (file, _) in enumerate(suite.images("test")[:count])]
    scenes = [np.asarray(faults.blur(radius)(each, rng) if radius else each) for each in pictures]

    def marked(scene):
        frame = scene.copy()
        frame[len(frame) // 2, frame.shape[1] // 2] = rng.integers(256, size=3)
        return frame

    return map(marked, itertools.cycle(scenes))


async def phase(server, client, frames, seconds):
    """The cores that the server used, and how many of each camera's frames were searched."""
    searched, shed, started = Counter(), Counter(), time.monotonic()
    before = server.metric("sufficio_process_cpu_seconds_total")

    async def camera(name):
        for due in np.arange(0, seconds, 1 / RATES[name]):
            await asyncio.sleep(started + due - time.monotonic())
            status = (await client.audit(next(frames[name]), source=name)).mps.status
            searched[name] += status == pb.MPS_STATUS_PENDING
            shed[name] += status == pb.MPS_STATUS_SHED

    await asyncio.gather(*map(camera, RATES))
    seconds = time.monotonic() - started
    return {
        "cores": (server.metric("sufficio_process_cpu_seconds_total") - before) / seconds,
        "seconds": round(seconds, 1),
        "searches": {name: searched[name] for name in RATES},
        "shed": shed.total(),
        "input_alarms": [name for name in RATES if server.metric("sufficio_source_alarm", source=name, signal="input")],
    }


def run(bundle, phases, seconds, *flags):
    async def send(server):
        async with AsyncClient(server.address) as client:
            await phase(server, client, phases["sound"], WARM_UP_SECONDS)
            return {name: await phase(server, client, frames, seconds) for name, frames in phases.items()}

    with running_server(bundle, "--search-mode", "background", *flags) as server:
        return asyncio.run(send(server))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=0.15)
    parser.add_argument("--seconds", type=float, default=20, help="before the blur, and after it")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    suite = SuiteModel("pets-mobilenet")
    bundle, sound = calibrated(suite), {name: frames_of(suite, name) for name in RATES}
    phases = {"sound": sound, "blurred": sound | {BROKEN: frames_of(suite, BROKEN, BLUR_RADIUS)}}
    threads, seconds = ("--threads", arguments.threads), arguments.seconds
    idle = run(bundle, {"sound": sound}, seconds, "--sample-rate", 0, *threads)["sound"]["cores"]
    runs = {"search_cpu": run(bundle, phases, seconds, "--search-cpu", arguments.share, *threads)}
    rate = round(sum(runs["search_cpu"]["sound"]["searches"].values()) / (seconds * sum(RATES.values())), 3)
    runs["sample_rate"] = run(bundle, phases, seconds, "--sample-rate", min(rate, 1), *threads)
    for each in itertools.chain.from_iterable(map(dict.values, runs.values())):
        each["share_measured"] = round((each.pop("cores") - idle) / cpu_quota(), 3)
    asked = {"share_asked": arguments.share, "equal_sample_rate": rate, "threads": arguments.threads}
    traffic = {"frames_a_second": RATES, "blurred": BROKEN, "share_with_no_searches": round(idle / cpu_quota(), 3)}
    publish("search-share", asked | traffic | runs)


if __name__ == "__main__":
    main()
