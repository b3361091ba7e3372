"""A ResNet-18 server on loopback: latency, throughput, time inside the model, and peak memory. Linux only."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import WORK, bundle, photos, publish
from sufficio_client import Client
from tests.support.images import encode
from tests.support.servers import running_server


def load(server, client, images, callers, **options):
    def timed(image):
        started = time.perf_counter()
        client.audit(image, timeout=300, **options)
        return time.perf_counter() - started

    inside, started = server.metric("sufficio_inference_seconds_total"), time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        latencies = list(pool.map(timed, images))
    seconds = time.perf_counter() - started
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return {
        "callers": callers,
        "audits": len(images),
        "audits_a_second": round(len(images) / seconds, 2),
        "median_ms": round(1000 * np.median(latencies)),
        "share_of_time_in_model": round((server.metric("sufficio_inference_seconds_total") - inside) / seconds, 3),
        "peak_megabytes_so_far": round(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 10**6),
    }


def enlarged(file, size):
    """A camera-sized JPEG, held upright by its EXIF tag, as a phone saves one."""
    return encode(Image.open(file).resize(size), "JPEG", orientation=6, quality=92)


def main():
    files = [photo.file for photo in photos()[:96]]
    images = [file.read_bytes() for file in files]
    large, largest = [enlarged(file, (4000, 3000)) for file in files[:8]], enlarged(files[0], (12_000, 8_300))
    # Nothing is shed, so that every answer is a full audit.
    arguments = bundle("resnet18"), "--max-search-wait", 300, "--log", WORK / "server-log.db"
    with running_server(*arguments) as server, Client(server.address) as client:
        figures = {
            "one_caller": load(server, client, images[:24], 1),
            "many_callers": load(server, client, images[:64], 32),
            "search_off": load(server, client, images * 3, 8, budget=0),
            "12_megapixels": load(server, client, large * 4, 16),
            "100_megapixels": load(server, client, [largest] * 2, 2),
        }
    publish("server", figures)


if __name__ == "__main__":
    main()
