"""What the source signals add to a prediction, and a server's memory under 20,000 distinct sources.

Run it on an idle machine, after `benchmarks.monitoring.shortcuts`, which calibrates its models.
"""

import itertools
import time
from collections import defaultdict

import numpy as np

from benchmarks.common import publish
from benchmarks.monitoring.suite import SuiteModel
from sufficio.audit.input_features import InputFeatures
from sufficio.audit.observation import Observation
from sufficio.audit.probes import MapRequest, Probe
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import MODEL_FILE
from sufficio.inputs.decoding import open_image
from sufficio.inputs.tensors import decode_for
from sufficio.monitor.metrics.classes import ClassMetrics
from sufficio.monitor.sources.source_monitor import SourceMonitor
from sufficio.monitor.sources.source_state import Frame
from sufficio.runtime.onnx_backend import OnnxBackend
from sufficio_client import Client
from tests.support.servers import running_server

MODELS = {"leaves-mobilenet": 1500, "leaves-resnet18": 300, "resnet18-shortcut": 300}
SOURCES, READINGS = 20_000, 5


def added_time(name, requests):
    """Median milliseconds on one thread. Each step runs between real passes, as in a server, so caches are cold."""
    suite, times = SuiteModel(name), defaultdict(list)
    model, preprocessing = suite.model, suite.model.manifest.preprocessing
    file, early_layers = model.bundle.folder / MODEL_FILE, model.bundle.read_early_layers()
    backends = [
        (step, OnnxBackend(file, model.manifest, 1, 1, added))
        for step, added in (("pass", b""), ("tapped", early_layers))
    ]
    monitor, classes = (
        SourceMonitor("", "", model.any_reference),
        ClassMetrics(model.any_reference, model.classifier.labels),
    )

    def timed(step, work, *arguments):
        started = time.perf_counter()
        result = work(*arguments)
        times[step].append(1000 * (time.perf_counter() - started))
        return result

    def watch(properties, begun, number):
        inputs, seen = (
            InputFeatures.of(properties, begun.early_layers, begun.evidence.embedding),
            Observation.of(begun.evidence),
        )
        state = monitor.state_of(f"camera {number % 5}")
        state.add_frame(Frame(seen, inputs, str(number)))
        classes.observe(seen)
        return state.cause_of(state.alarms)

    for number, (image, _) in zip(range(requests), itertools.cycle(suite.images("test"))):
        decoded = decode_for(open_image(image), preprocessing)
        properties = timed("properties", decoded.properties, decoded.tensor(preprocessing), preprocessing)
        prepared = model.prepare(AuditRequest(image))
        # In turns, so that neither gains from going second.
        for step, backend in backends[:: 1 if number % 2 else -1]:
            timed(step, backend.run, [(prepared.maskable, Probe(map=MapRequest(), embedding=True))])
        timed("detectors", watch, properties, prepared.run(prepared.start()), number)
    added = {step: float(np.median(times[step])) for step in ("properties", "detectors")}
    added["early_layers"] = float(np.median(np.subtract(times["tapped"], times["pass"])))
    figures = {"pass": float(np.median(times["pass"])), **added, "added": sum(added.values())}
    return {step: round(value, 2) for step, value in figures.items()} | {
        "share_of_a_pass": round(figures["added"] / figures["pass"], 3)
    }


def memory():
    suite, readings = SuiteModel("leaves-mobilenet"), []
    images = itertools.cycle([file.read_bytes() for file, _ in suite.images("test")])
    with running_server(suite.folder, "--sample-rate", 0, "--threads", 1) as server, Client(server.address) as client:
        for number in range(1, SOURCES + 1):
            client.audit(next(images), source=f"camera {number}")
            if number % (SOURCES // READINGS) == 0 or number == 500:
                megabytes = round(server.metric("sufficio_process_resident_memory_bytes") / 2**20, 1)
                readings.append({"sources": number, "megabytes": megabytes, "series": len(server.samples())})
    return readings


if __name__ == "__main__":
    publish(
        "sources-cost", {"milliseconds": {name: added_time(name, n) for name, n in MODELS.items()}, "memory": memory()}
    )
