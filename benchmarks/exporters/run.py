"""Exports the files of real exporters, and compares each bundle with its file and with its framework's Grad-CAM.

    python -m benchmarks.exporters.run [NAME ...]

It installs TensorFlow, Ultralytics and some packages that ship models into `benchmarks/work`, and resumes where it
stopped. A file that is named is measured again.
"""

import sys
from importlib.metadata import version

import numpy as np
from PIL import Image, ImageOps

import sufficio
from benchmarks.common import append_row, photos, publish, read_rows
from benchmarks.exporters.files import FILES, FOLDER, installed, make
from sufficio.audit.probes import MapRequest, Probe
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ExportError
from sufficio.runtime.sessions import open_session

PICTURES, ROWS = FOLDER / "pictures.npy", FOLDER / "rows.jsonl"
COUNT = 16
TYPES = {"float": np.float32, "float16": np.float16, "uint8": np.uint8, "int8": np.int8}


def pictures():
    if not PICTURES.exists():
        rows = photos()
        chosen = [Image.open(row.file).convert("RGB") for row in rows[:: len(rows) // COUNT][:COUNT]]
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(PICTURES, np.stack([ImageOps.fit(each, (224, 224)) for each in chosen]))
    return np.load(PICTURES)


def own_scores(session, tensor):
    """What the untouched file gives for an input, as its user would run it."""
    (declared,) = session.get_inputs()
    batch = tensor[None] if declared.shape[1] == 3 else tensor.transpose(1, 2, 0)[None]
    batch = batch.reshape(1, -1) if len(declared.shape) == 2 else batch
    scores = session.run(None, {declared.name: batch.astype(TYPES[declared.type[7:-1]])})[-1][0]
    return np.array(list(scores.values())) if isinstance(scores, dict) else scores


def measure(name, images):
    file = make(name)
    try:
        summary = sufficio.export(file, file.parent / "bundle", no_proxy=True, **FILES[name].flags).summary
    except ExportError as error:
        return {"refused": str(error)}
    model = LoadedModel(open_bundle(file.parent / "bundle"), ModelOptions())
    session, graph = open_session(file, threads=1), model.manifest.graph
    reference = np.load(path) if (path := file.parent / "reference.npz").exists() else None
    same, as_float, gaps, likeness = 0, 0, [], []
    for index, image in enumerate(images):
        maskable = model.prepare(AuditRequest(image)).maskable
        target = int(reference["classes"][index]) if reference else None
        (outcome,) = model.backend.run([(maskable, Probe(map=MapRequest(target)))])
        scores = own_scores(session, maskable.image)
        same += bool(scores[outcome.logits.argmax()] == scores.max())
        as_float += int(outcome.logits.argmax()) == target
        if scores.dtype.kind == "f" and scores.min() < 0:
            gaps.append(float(np.abs(outcome.logits - scores).max()))
        if reference and outcome.map is not None:
            likeness.append(np.corrcoef(outcome.map.ravel(), reference["maps"][index].ravel())[0, 1])
    audit = model.audit(AuditRequest(images[0]))
    return {
        "attribution": audit.attribution.method,
        "same_class": same,
        "class_of_framework": as_float if reference else None,
        "largest_logit_difference": round(max(gaps), 4) if gaps else None,
        "map_correlation": {key: round(float(f(likeness)), 4) for key, f in (("median", np.median), ("least", min))}
        if likeness
        else None,
        "logit_step": round(model.manifest.logit_step, 3),
        "fixed_batch": graph.fixed_batch,
        "precision": model.manifest.precision,
        "summary": [" ".join(line.split()) for line in summary.splitlines()[1:] if "blank picture" not in line],
    }


if __name__ == "__main__":
    images, done = pictures(), {row["name"] for row in read_rows(ROWS)}
    for name in sys.argv[1:] or [name for name in FILES if name not in done]:
        append_row(ROWS, {"name": name, **measure(name, images)})
    rows = {row.pop("name"): row for row in read_rows(ROWS)}
    versions = installed() | {name: version(name) for name in ("torch", "timm", "onnx")}
    publish("exporters", {"pictures": COUNT, "versions": versions, "files": {n: rows[n] for n in FILES if n in rows}})
