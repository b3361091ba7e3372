"""ResNet-50 at fp16 through a server on loopback: a lone audit's latency, audits a second, and area beside ReX's.

A GPU backend's figures go to results/gpu-BACKEND.json. To try the benchmark itself with no GPU:
python -m benchmarks.search.gpu --backend cpu --model resnet18 --precision fp32 --images 4 --callers 2 --seconds 3
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from collections import Counter
from importlib.metadata import distributions
from pathlib import Path

import numpy as np

from benchmarks.common import RESULTS, SOURCES, WORK, geometric_mean, photos, read_rows, with_interval
from benchmarks.serving.load import closed_loop, distinct
from sufficio.inputs.datasets import read_dataset
from sufficio.runtime.backends import BackendName
from sufficio_client import AsyncClient
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.servers import running_server

# For an H100.
MOST_MEDIAN_MS, LEAST_AUDITS_A_SECOND, MOST_AREA_OVER_REX = 15, 500, 1
SEARCHED = {"MPS_STATUS_FOUND", "MPS_STATUS_BASELINE_SUFFICES", "MPS_STATUS_WHOLE_IMAGE_NEEDED"}
PACKAGES = ("onnxruntime", "onnxruntime-gpu", "tensorrt-cu13", "torch")
WARM_UP_AUDITS = 3


def exported(model, precision, check):
    folder = WORK / (model if precision == "fp32" else f"{model}-{precision}")
    if not folder.exists():
        options = [] if precision == "fp32" else ["--precision", precision, "--check", check]
        subprocess.run(
            [sys.executable, "-m", "sufficio", "export", *SOURCES[model], *options, "-o", folder], check=True
        )
    return folder


def areas_beside_rex(areas, rex):
    pairs = [(areas[name], row["area"]) for name, row in rex.items() if areas.get(name) and row["area"]]
    if not pairs:
        return None
    ratio = with_interval(lambda ours, theirs: geometric_mean(ours / theirs), *zip(*pairs, strict=True))
    return {"images": len(pairs), **ratio}


async def measure(server, files, rex, callers, seconds):
    originals = [file.read_bytes() for file in files]
    images, statuses, latencies, answers = distinct(originals), Counter(), [], []
    async with AsyncClient(server.address) as client:

        async def call():
            statuses[pb.MpsStatus.Name((await client.audit(next(images), timeout=300)).mps.status)] += 1

        for _ in range(WARM_UP_AUDITS):
            await call()
        for image in originals:
            started = time.perf_counter()
            answers.append(await client.audit(image, timeout=300))
            latencies.append(1000 * (time.perf_counter() - started))
        statuses.clear()
        inside, started = server.metric("sufficio_inference_seconds_total"), time.perf_counter()
        rate = await closed_loop(call, callers, seconds)
        busy = (server.metric("sufficio_inference_seconds_total") - inside) / (time.perf_counter() - started)
    if skipped := {pb.MpsStatus.Name(answer.mps.status) for answer in answers} - SEARCHED:
        sys.exit(f"a lone audit came back {skipped}, so its time would say nothing")
    return {
        "search_id": answers[0].model.search_id,
        "images": len(files),
        "mean_passes": round(float(np.mean([answer.mps.passes for answer in answers])), 1),
        "lone_median_ms": with_interval(np.median, latencies, digits=1),
        "area_over_rex": areas_beside_rex({f.name: a.mps.area for f, a in zip(files, answers, strict=True)}, rex),
        "callers": callers,
        # An answer whose search was shed is no audit.
        "audits_a_second": round(rate * sum(statuses[status] for status in SEARCHED) / statuses.total(), 2),
        "statuses": dict(statuses),
        "share_of_time_in_model": round(busy, 3),
    }


def targets_met(figures):
    area = figures["area_over_rex"]
    return {
        f"a lone audit in {MOST_MEDIAN_MS} ms": figures["lone_median_ms"]["value"] <= MOST_MEDIAN_MS,
        f"{LEAST_AUDITS_A_SECOND} audits a second": figures["audits_a_second"] >= LEAST_AUDITS_A_SECOND,
        "areas no larger than ReX's": area["value"] <= MOST_AREA_OVER_REX if area else "not measured",
    }


def machine(backend):
    found = {"cores": os.cpu_count()} | {name: d.version for name in PACKAGES for d in distributions(name=name)}
    if backend.is_gpu:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        found["gpus"] = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", type=BackendName, choices=list(BackendName), nargs="+", required=True)
    parser.add_argument("--model", choices=["resnet50", "resnet18"], default="resnet50")
    parser.add_argument("--precision", choices=["fp16", "int8", "fp32"], default="fp16")
    parser.add_argument("--photos", type=Path, help="your own, in place of the evaluation data; ReX has not seen them")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--callers", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=30, help="of load")
    arguments = parser.parse_args()
    kept = [] if arguments.photos else read_rows(RESULTS / f"rex-{arguments.model}.jsonl")
    rex = {row["file"]: row for row in kept if row["verified"]}
    rows = read_dataset(arguments.photos) if arguments.photos else photos()
    files = sorted((row.file for row in rows), key=lambda file: file.name not in rex)[: arguments.images]
    check = arguments.photos or photos("reference")[0].file.parent
    bundle = exported(arguments.model, arguments.precision, check)
    for backend in arguments.backend:
        with running_server(bundle, "--backend", backend, "--max-search-wait", 300) as server:
            figures = asyncio.run(measure(server, files, rex, arguments.callers, arguments.seconds))
        run = {"backend": backend, "model": arguments.model, "precision": arguments.precision}
        text = json.dumps(run | figures | {"h100_targets": targets_met(figures)} | machine(backend), indent=2)
        print(text)
        if backend.is_gpu:
            (RESULTS / f"gpu-{backend}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
