"""What an audit costs beside its passes, on one thread: regions and band, a 12-megapixel JPEG, and a wide search."""

import argparse
import copy
import io
import itertools
import json
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from PIL import Image

from benchmarks.common import bundle, geometric_mean, photos, publish, with_interval
from benchmarks.monitoring.paging import calibrated
from benchmarks.monitoring.suite import SuiteModel
from benchmarks.search.against_rex import timed
from sufficio import Auditor
from sufficio.audit.searches import SEARCHES
from sufficio.audit.settings import GPU_WIDTH
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.inputs.decoding import open_image
from sufficio.inputs.tensors import decode_for
from sufficio.runtime.device.backend import DeviceBackend, staging_shapes
from sufficio.runtime.device.masking import masked_graph

PHOTOS, FEW_PHOTOS, REPLAYS = 200, 20, 9
# Staging is a device backend's own work on the host: filling its buffers and reading them. It is not in `audit_ms`.
STAGES = "decoding_ms", "search_ms", "rest_ms", "staging_ms"


def ratio(above, below):
    return with_interval(lambda a, b: a.sum() / b.sum(), above, below)


def milliseconds(seconds):
    return round(1000 * float(np.mean(seconds)), 1)


def search_off(auditor, images):
    """Against the same model exported with no Grad-CAM, so that the map's cost in the graph is counted."""
    plain = Auditor.load(bundle("resnet18-black-box"), threads=1)
    pairs = [(timed(auditor.audit, image, budget=0)[1], timed(plain.predict, image)[1]) for image in images]
    audits, predictions = zip(*pairs, strict=True)
    return {"ms": milliseconds(audits), "plain_ms": milliseconds(predictions), "ratio": ratio(audits, predictions)}


def as_a_camera_saves_it(image):
    """Rotated by EXIF, and with grain, since a smooth enlargement would be unfairly quick to decode."""
    pixels = np.asarray(Image.open(io.BytesIO(image)).convert("RGB").resize((4032, 3024)))
    grainy = pixels + np.random.default_rng(0).integers(-8, 9, (3024, 4032, 1), np.int16)
    exif, stream = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(stream, "JPEG", quality=92, exif=exif)
    return stream.getvalue()


def large_jpegs(auditor, images):
    steps = open_bundle(bundle("resnet18")).manifest.preprocessing

    def tensor(source):
        return decode_for(open_image(source), steps).tensor(steps)

    rows = []
    for data in map(as_a_camera_saves_it, images):
        # A picture that the caller has opened is always decoded whole.
        (reduced, decoding), (whole, slow) = (timed(tensor, each) for each in (data, Image.open(io.BytesIO(data))))
        audit, seconds = timed(auditor.audit, data)
        levels = 255 * np.abs(reduced - whole).mean() * np.mean(steps.std)
        is_same = audit.prediction.index == auditor.predict(Image.open(io.BytesIO(data))).index
        rows.append((len(data), decoding, slow, seconds, levels, is_same))
    sizes, decoding, slow, seconds, levels, is_same = zip(*rows, strict=True)
    return {
        "images": len(rows),
        "megabytes": round(float(np.mean(sizes)) / 1e6, 1),
        "decode_ms": milliseconds(decoding),
        "whole_decode_ms": milliseconds(slow),
        "audit_ms": milliseconds(seconds),
        "share_of_the_audit": ratio(decoding, seconds),
        "mean_grey_levels_from_a_whole_decode": round(float(np.mean(levels)), 2),
        "same_class": sum(is_same),
    }


class ReplayingBackend:
    """Answers at once with what a real backend answered before, after staging the passes as a GPU's backend does."""

    def __init__(self, bundle, rounds):
        _, signature = masked_graph(bundle, GPU_WIDTH)
        host = {
            name: np.ones(shape, signature.tensors[name].dtype) for name, shape in staging_shapes(signature).items()
        }
        memory = SimpleNamespace(host=host, upload=do_nothing, download=do_nothing, wait=do_nothing)
        self._device = DeviceBackend(bundle.manifest, signature, memory, do_nothing, [GPU_WIDTH])
        self._rounds, self.seconds = itertools.cycle(rounds), 0.0

    def run(self, passes):
        started = time.thread_time()
        self._device.run(passes)
        self.seconds += time.thread_time() - started
        return next(self._rounds)


def do_nothing(*arguments, **options):
    pass


def with_version(model, version):
    manifest = model.manifest
    audit = manifest.audit.model_copy(update={"search_version": version})
    return model.with_search(
        replace(model.bundle, manifest=manifest.model_copy(update={"audit": audit})), model.options
    )


def replaying(model, images):
    """Audits the images, and gives their areas and a copy of the model that replays them."""
    rounds, other = [], copy.copy(model)

    def recorded(passes):
        rounds.append(model.backend.run(passes))
        return rounds[-1]

    for image in images:
        # A background's own pass is run once and remembered, so a replay would not ask for it.
        model.audit(AuditRequest(image, budget=1))
    other.backend = SimpleNamespace(run=recorded)
    areas = [other.audit(AuditRequest(image)).mps.area for image in images]
    other.backend = ReplayingBackend(model.bundle, rounds)
    return other, areas


def host_stages(model, image):
    """One audit's area, and the CPU seconds of each of the `STAGES`."""
    backend, marks = model.backend, []

    def marked(result=None):
        marks.append(time.thread_time() - backend.seconds)
        return result

    backend.seconds = 0.0
    marked()
    prepared = marked(model.prepare(AuditRequest(image)))
    begun = marked(prepared.run(prepared.start()))
    audit = marked(prepared.conclude(marked(prepared.run(begun.search()))))
    decoding, start, search, end = np.diff(marks)
    return audit.mps.area, (decoding, search, start + end, backend.seconds)


def host_time(folder, baseline, images):
    """What a wide audit costs on the host, which no GPU can make quicker. The versions take turns on each image."""
    options = ModelOptions(threads=1, width=GPU_WIDTH, baseline=baseline)
    model = LoadedModel(open_bundle(folder), options, with_references=False)
    replays = {version: replaying(with_version(model, version), images) for version in SEARCHES}
    seconds = {version: np.zeros((REPLAYS, len(images), len(STAGES))) for version in SEARCHES}
    for turn, (place, image), version in itertools.product(range(REPLAYS), enumerate(images), SEARCHES):
        area, seconds[version][turn, place] = host_stages(replays[version][0], image)
        assert area == replays[version][1][place], "the replay took another path"
    figures = {"images": len(images)}
    for version, (_, areas) in replays.items():
        stages = dict(zip(STAGES, 1000 * np.median(seconds[version], axis=0).mean(axis=0), strict=True))
        stages["audit_ms"] = stages["decoding_ms"] + stages["search_ms"] + stages["rest_ms"]
        figures[f"version_{version}"] = {name: round(float(value), 2) for name, value in stages.items()} | {
            "geometric_mean_area": round(geometric_mean([area for area in areas if area]), 4)
        }
    return figures


def wide_audits(images):
    pets = SuiteModel("pets-mobilenet")
    pictures = [file.read_bytes() for file, _ in pets.images("test")[: len(images)]]
    return {
        "resnet18_zero": host_time(bundle("resnet18"), "zero", images),
        "mobilenet_rival": host_time(calibrated(pets), "rival", pictures),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-wide", action="store_true", help="print the wide audits' figures, and keep nothing")
    images = [row.file.read_bytes() for row in photos()[:PHOTOS]]
    if parser.parse_args().only_wide:
        print(json.dumps(wide_audits(images[:FEW_PHOTOS]), indent=2))
        return
    auditor = Auditor.load(bundle("resnet18"), threads=1)
    auditor.audit(images[0])
    figures = {
        "search_off": search_off(auditor, images),
        "twelve_megapixels": large_jpegs(auditor, images[:FEW_PHOTOS]),
        "wide_audit_on_the_host": wide_audits(images[:FEW_PHOTOS]),
    }
    publish("overheads", figures)


if __name__ == "__main__":
    main()
