"""With the search off and the monitor on: Sufficio beside MLServer, BentoML and bare ONNX Runtime, from the same JPEGs.

python -m benchmarks.serving.throughput [mobilenet] [resnet18] [--no-publish]

All start once and then take turns, several times over, so that the machine's drift falls on each alike. Each has one
model thread. It is measured kept on one core, with the callers on another, and then free to use both. Linux only.
"""

import argparse
import asyncio
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import grpc
import numpy as np
import onnx.utils

from benchmarks.common import HERE, WORK, bundle, photos, publish, sufficio
from benchmarks.serving.load import closed_loop, distinct
from benchmarks.serving.peers.plain import Classifier
from benchmarks.serving.processes import cpu_seconds, keep_on
from benchmarks.tasks.data import TASKS
from sufficio.bundle.reading import open_bundle
from sufficio.oip.messages import SERVICE_NAME, message_class
from sufficio_client import AsyncClient
from tests.support.mlserver import running_mlserver
from tests.support.servers import fetch, free_port, running_server, started, wait_until

CALLERS, SOURCES = 8, 5
PEERS = HERE / "serving/peers"
# A row for each, with the flags that it adds. The first is the one that the others are compared with.
OUR_SERVERS = {"sufficio": (), "sufficio_2_workers": ("--workers", 2)}
MLSERVER_RUNTIMES = {"mlserver": "Photos", "mlserver_threaded": "ThreadedPhotos"}


@dataclass(frozen=True)
class Contender:
    """`call` is given one JPEG, and counts as so many `images`. With no `pid`, it does the work in this process."""

    call: Callable
    pid: int | None = None
    images: int = 1


def mobilenet(folder):
    """Makes a calibrated bundle in the folder, and returns the JPEGs to send."""
    if not (exported := WORK / "tasks/pets-mobilenet").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.tasks.build", "pets"], check=True)
    shutil.copytree(exported, folder)
    table = folder.with_suffix(".csv")
    rows = [f'"{sample.file}",{sample.labels[0]}' for sample in TASKS["pets"].samples("reference")]
    table.write_text("\n".join(["file,label", *rows]))
    sufficio("calibrate", folder, table, "--budget", 0, "--baseline", "zero")
    files = [sample.file for sample in TASKS["pets"].samples("test")]
    # The files are listed by breed, which the monitor would rightly take for drift.
    return [file.read_bytes() for file in np.random.default_rng(0).permutation(files)]


def resnet18(folder):
    """It is not calibrated, which would take minutes, so only the log is on."""
    shutil.copytree(bundle("resnet18"), folder)
    return [photo.file.read_bytes() for photo in photos()[:100]]


MODELS = {"mobilenet": mobilenet, "resnet18": resnet18}


def plain_model(folder):
    """The bundle's model with only its logits, so that no peer pays for Grad-CAM."""
    manifest, file = open_bundle(folder).manifest, folder.parent / "plain.onnx"
    onnx.utils.extract_model(str(folder / "model.onnx"), str(file), [manifest.graph.input], [manifest.graph.logits])
    file.with_suffix(".json").write_text(manifest.preprocessing.model_dump_json())
    return file


async def start_sufficio(stack, folder, log, flags):
    server = stack.enter_context(running_server(folder, "--budget", 0, "--threads", 1, "--log", log, *flags))
    client = await stack.enter_async_context(AsyncClient(server.address))
    sources = itertools.cycle(f"camera-{index}" for index in range(SOURCES))

    def call(image, **options):
        return client.audit(image, source=next(sources), **options)

    return Contender(call, server.process.pid), server


async def start_mlserver(stack, file):
    models = {
        name: {"implementation": f"mlserver_runtime.{runtime}", "parameters": {"uri": str(file)}}
        for name, runtime in MLSERVER_RUNTIMES.items()
    }
    address, process = stack.enter_context(running_mlserver(file.parent / "mlserver", models, PEERS))
    channel = await stack.enter_async_context(grpc.aio.insecure_channel(address))
    request, response = message_class("ModelInferRequest"), message_class("ModelInferResponse")
    infer = channel.unary_unary(f"/{SERVICE_NAME}/ModelInfer", request.SerializeToString, response.FromString)

    def contender(name):
        def call(image):
            tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [image]}}
            return infer(request(model_name=name, inputs=[tensor]))

        return Contender(call, process.pid)

    return {name: contender(name) for name in models}


async def start_bentoml(stack, file):
    port = free_port()
    variables = {"PYTHONPATH": str(PEERS), "MODEL_FILE": str(file), "BENTOML_DO_NOT_TRACK": "True"}
    variables |= {"BENTOML_HOME": str(file.parent / "bento")}
    command = [sys.executable, "-m", "bentoml", "serve", "--host", "127.0.0.1", "--port", port]
    process = stack.enter_context(started(command, cwd=PEERS, env=os.environ | variables, stdout=subprocess.DEVNULL))
    wait_until(lambda: fetch(f"http://127.0.0.1:{port}/readyz")[0] == 200)
    http = await stack.enter_async_context(aiohttp.ClientSession())

    async def call(image):
        form = aiohttp.FormData()
        form.add_field("image", image, filename="photo.jpg")
        async with http.post(f"http://127.0.0.1:{port}/classify", data=form, raise_for_status=True) as answer:
            await answer.read()

    return Contender(call, process.pid)


async def take_turn(contender, images, seconds, own_cores, callers_cores):
    """Its requests a second, and its CPU milliseconds for each. A server's leave out those of its callers."""
    calls, is_server = 0, contender.pid is not None

    async def call():
        nonlocal calls
        calls += 1
        answer = contender.call(next(images))
        return await answer if is_server else answer

    def used():
        return cpu_seconds(contender.pid) if is_server else time.process_time()

    keep_on(os.getpid(), callers_cores if is_server else own_cores)
    if is_server:
        keep_on(contender.pid, own_cores)
    before = used()
    rate = await closed_loop(call, CALLERS if is_server else 1, seconds)
    # The log's last rows are written after the answers.
    await asyncio.sleep(0.3 * is_server)
    return rate * contender.images, 1000 * (used() - before) / (calls * contender.images)


def summarise(turns):
    """`turns` has each contender's (rate, CPU milliseconds) in each round."""
    ours, figures = np.array(turns[next(iter(OUR_SERVERS))])[:, 0], {}
    for name, each in turns.items():
        rates, milliseconds = np.array(each).T
        low, median, high = np.percentile(ours / rates, [0, 50, 100]).round(3).tolist()
        figures[name] = {
            "median_a_second": round(float(np.median(rates)), 1),
            "cpu_ms_a_request": round(float(np.median(milliseconds)), 2),
            "sufficio_over_it": {"median": median, "low": low, "high": high},
        }
    return figures


async def compare(model, seconds, rounds):
    cores = sorted(os.sched_getaffinity(0))
    layouts = {"one_core": (cores[:1], cores[1:] or cores), "two_cores": (cores[:2], cores[2:] or cores)}
    async with AsyncExitStack() as stack:
        stack.callback(keep_on, os.getpid(), cores)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / model
        jpegs, file = MODELS[model](folder), plain_model(folder)
        bare, images, contenders, servers = Classifier(file), distinct(jpegs), {}, {}
        for name, flags in OUR_SERVERS.items():
            contenders[name], servers[name] = await start_sufficio(stack, folder, folder.parent / f"{name}.db", flags)
            answer = await contenders[name].call(jpegs[0], return_logits=True)
            np.testing.assert_allclose(answer.logits, bare.classify(jpegs[0])[0], atol=1e-3)
        contenders |= await start_mlserver(stack, file) | {"bare_from_jpeg": Contender(bare.classify)}
        if model == "resnet18":
            contenders["bentoml"] = await start_bentoml(stack, file)
            batch = np.stack([bare.preprocess(jpeg) for jpeg in jpegs[:4]])
            contenders["bare_ready_tensors"] = Contender(lambda _: bare.logits(batch), images=len(batch))
        for contender in contenders.values():
            await take_turn(contender, images, seconds / 4, cores, cores)
        turns = {layout: {name: [] for name in contenders} for layout in layouts}
        for _, layout, name in itertools.product(range(rounds), layouts, contenders):
            turns[layout][name].append(await take_turn(contenders[name], images, seconds, *layouts[layout]))
        # Shows that the monitor and the log kept up.
        counters = {"answered": "requests", "monitored": "class_predictions", "logged": "log_written"}
        counts = {
            name: {key: round(server.metric(f"sufficio_{metric}_total")) for key, metric in counters.items()}
            for name, server in servers.items()
        }
    return {layout: summarise(each) for layout, each in turns.items()} | {"requests": counts}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}; by default, all")
    parser.add_argument("--seconds", type=float, default=1, help="of a turn")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--no-publish", action="store_true", help="only print the figures")
    options = parser.parse_args()
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"there is no model {unknown.pop()!r}; choose from {', '.join(MODELS)}")
    for model in options.models or MODELS:
        figures = asyncio.run(compare(model, options.seconds, options.rounds))
        if options.no_publish:
            print(json.dumps(figures, indent=2))
        else:
            publish(f"throughput-{model}", figures)


if __name__ == "__main__":
    main()
