"""With the search off: Sufficio beside MLServer, a plain BentoML service and bare ONNX Runtime, on one ONNX file.

All start once and then take turns, several times over, so that the machine's drift falls on each alike.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import grpc
import numpy as np

from benchmarks.common import HERE, bundle, photos, publish
from benchmarks.serving.load import closed_loop, distinct
from benchmarks.serving.peers.plain import Classifier, preprocess
from sufficio.oip.messages import SERVICE_NAME, message_class
from sufficio_client import AsyncClient
from tests.support.mlserver import running_mlserver
from tests.support.servers import fetch, free_port, running_server, started, wait_until

CALLERS, SECONDS, ROUNDS = 8, 5, 6


def rate_of(work, images_a_call=1):
    begun, calls = time.perf_counter(), 0
    while time.perf_counter() < begun + SECONDS:
        work()
        calls += 1
    return calls * images_a_call / (time.perf_counter() - begun)


async def measure(file, ours, mlserver, bento):
    images = distinct([photo.file.read_bytes() for photo in photos()[:100]])
    bare, batch = Classifier(file), np.stack([preprocess(next(images)) for _ in range(4)])
    async with (
        AsyncClient(ours) as client,
        grpc.aio.insecure_channel(mlserver) as channel,
        aiohttp.ClientSession() as http,
    ):
        infer = channel.unary_unary(f"/{SERVICE_NAME}/ModelInfer")

        async def call_mlserver():
            image = {"name": "image", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [next(images)]}}
            await infer(message_class("ModelInferRequest")(model_name="photos", inputs=[image]).SerializeToString())

        async def call_bento():
            form = aiohttp.FormData()
            form.add_field("image", next(images), filename="photo.jpg")
            async with http.post(f"{bento}/classify", data=form, raise_for_status=True) as answer:
                await answer.read()

        calls = {"sufficio": lambda: client.audit(next(images)), "mlserver": call_mlserver, "bentoml": call_bento}
        for call in calls.values():
            await closed_loop(call, CALLERS, 1)
        for _ in range(ROUNDS):
            rates = {"bare_from_jpeg": rate_of(lambda: bare.classify(next(images)))}
            rates["bare_ready_tensors"] = rate_of(lambda: bare.logits(batch), len(batch))
            yield rates | {name: await closed_loop(call, CALLERS, SECONDS) for name, call in calls.items()}


async def main():
    folder, port = bundle("resnet18"), free_port()
    file, peers = folder / "model.onnx", HERE / "serving/peers"
    variables = {"PYTHONPATH": str(peers), "MODEL_FILE": str(file), "BENTOML_DO_NOT_TRACK": "True"}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = stack.enter_context(running_server(folder, "--budget", 0, "--log", scratch / "log.db"))
        model = {"implementation": "mlserver_runtime.Photos", "parameters": {"uri": str(file)}}
        mlserver, _ = stack.enter_context(running_mlserver(scratch / "mlserver", {"photos": model}, peers))
        command = [sys.executable, "-m", "bentoml", "serve", "--host", "127.0.0.1", "--port", port]
        variables |= {"BENTOML_HOME": str(scratch / "bento")}
        stack.enter_context(started(command, cwd=peers, env=os.environ | variables, stdout=subprocess.DEVNULL))
        wait_until(lambda: fetch(f"http://127.0.0.1:{port}/readyz")[0] == 200)
        rounds = [rates async for rates in measure(file, ours.address, mlserver, f"http://127.0.0.1:{port}")]
    figures = {}
    for name in rounds[0]:
        ratios = [round(rates["sufficio"] / rates[name], 3) for rates in rounds]
        figures[name] = {
            "median_a_second": round(float(np.median([rates[name] for rates in rounds])), 1),
            "sufficio_over_it": {"median": round(float(np.median(ratios)), 3), "low": min(ratios), "high": max(ratios)},
        }
    publish("throughput", figures)


if __name__ == "__main__":
    asyncio.run(main())
