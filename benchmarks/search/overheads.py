"""What an audit costs beside its passes, on one thread: regions and band, a 12-megapixel JPEG, and a wide search."""

import io
import time

import numpy as np
from PIL import Image

from benchmarks.common import bundle, photos, publish, with_interval
from benchmarks.search.against_rex import timed
from sufficio import Auditor
from sufficio.audit.settings import GPU_WIDTH
from sufficio.bundle.reading import open_bundle
from sufficio.inputs.decoding import open_image
from sufficio.inputs.tensors import decode_for
from sufficio.runtime.onnx_backend import OnnxBackend

PHOTOS, LARGE_PHOTOS = 200, 20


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


def outside_the_backend(images):
    """No GPU can make a wide audit quicker than this."""
    auditor, run, inside = Auditor.load(bundle("resnet18"), threads=1, width=GPU_WIDTH), OnnxBackend.run, []

    def counted(*arguments):
        outcomes, seconds = timed(run, *arguments)
        inside.append(seconds)
        return outcomes

    OnnxBackend.run, started = counted, time.perf_counter()
    for image in images:
        auditor.audit(image)
    seconds, OnnxBackend.run = time.perf_counter() - started, run
    return {"ms": round(1000 * (seconds - sum(inside)) / len(images), 1), "rounds": len(inside) / len(images)}


def main():
    auditor = Auditor.load(bundle("resnet18"), threads=1)
    images = [row.file.read_bytes() for row in photos()[:PHOTOS]]
    auditor.audit(images[0])
    figures = {
        "search_off": search_off(auditor, images),
        "twelve_megapixels": large_jpegs(auditor, images[:LARGE_PHOTOS]),
        "wide_audit_outside_the_backend": outside_the_backend(images[:LARGE_PHOTOS]),
    }
    publish("overheads", figures)


if __name__ == "__main__":
    main()
