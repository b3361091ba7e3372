"""From a blurred camera to its page, through two replicas, Prometheus and Alertmanager, with every setting as shipped.

Two models each have five cameras, which each send an image a second. It takes about six minutes.
"""

import asyncio
import csv
import itertools
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import sufficio
from benchmarks.common import publish
from benchmarks.monitoring import faults
from benchmarks.monitoring.suite import CAMERAS, FOLDER, SuiteModel
from benchmarks.tasks.build import task_bundle
from sufficio_client import AsyncClient
from tests.support.prometheus import monitoring
from tests.support.servers import running_server

TASKS = ("leaves", "pets")
BROKEN, BLUR_RADIUS = "cam-1", 8
SOUND_SECONDS, BLURRED_SECONDS = 40, 150
# As a busy line would have it. The source signals see every request all the same.
SAMPLE_RATE = 0.2


def calibrated(suite):
    bundle = FOLDER / "paging" / suite.task.name
    if not (bundle / "references").exists():
        shutil.copytree(task_bundle(suite.task.name, "mobilenet"), bundle, dirs_exist_ok=True)
        rows = [(row.file, label, row.source) for row, label in zip(*suite.camera_rows(), strict=True)]
        with (table := bundle.with_suffix(".csv")).open("w", newline="") as stream:
            csv.writer(stream).writerows([("file", "label", "source"), *rows])
        sufficio.calibrate(bundle, table)
    return bundle


async def camera(clients, suite, name, started):
    """Sends to a replica at random, as a load balancer would. Returns whether each answer was right."""
    rng, images, outcomes = np.random.default_rng(list(CAMERAS).index(name)), suite.images("test"), []
    order = itertools.cycle(rng.permutation(len(images)))
    for second in range(SOUND_SECONDS + BLURRED_SECONDS):
        file, label = images[next(order)]
        picture = faults.changed(file, CAMERAS[name], second)
        if name == BROKEN and second >= SOUND_SECONDS:
            picture = faults.blur(BLUR_RADIUS)(picture, rng)
        await asyncio.sleep(started + second - time.time())
        answer = await clients[rng.integers(2)].audit(np.asarray(picture), model=suite.task.name, source=name)
        outcomes.append(answer.prediction.index == label)
    return outcomes


async def send(servers, suites, started):
    async with AsyncClient(servers[0].address) as first, AsyncClient(servers[1].address) as second:
        pairs = list(itertools.product(suites, CAMERAS))
        sent = await asyncio.gather(*(camera((first, second), *pair, started) for pair in pairs))
    return {suite.task.name: outcomes for (suite, name), outcomes in zip(pairs, sent, strict=True) if name == BROKEN}


def main():
    suites = [SuiteModel(f"{task}-mobilenet") for task in TASKS]
    arguments = *map(calibrated, suites), "--threads", 1, "--sample-rate", SAMPLE_RATE
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server(*arguments) as first,
        running_server(*arguments) as second,
        monitoring(Path(folder), [first, second], speedup=1) as fleet,
    ):
        started = time.time() + 1
        outcomes = asyncio.run(send([first, second], suites, started))
    figures = {}
    for suite in suites:
        task = suite.task.name
        figures[task] = {
            "sound_accuracy": round(float(np.mean([each.is_right for each in suite.answers("test")])), 2),
            "blurred_accuracy": round(float(np.mean(outcomes[task][SOUND_SECONDS:])), 2),
            "notifications": [
                {
                    "seconds": round(alert["received"] - started - SOUND_SECONDS),
                    "alert": alert["labels"]["alertname"],
                    "summary": alert["annotations"]["summary"],
                }
                for alert in fleet.delivered
                if alert["labels"].get("model") == task
            ],
        }
    publish("paging", figures)


if __name__ == "__main__":
    main()
