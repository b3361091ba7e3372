"""What a default audit costs, in plain passes of the same model, with search versions 1 and 2 side by side.

The cost is the whole audit's CPU time on one thread, from a JPEG's bytes. A plain pass is one run of the bundle's
`model.onnx`, timed straight after each audit. Each image's figures are kept, so a run resumes.
"""

import argparse
import io
import shutil

import numpy as np
from PIL import Image

from benchmarks.common import (
    SOURCES,
    WORK,
    append_row,
    bundle,
    cpu_has_vnni,
    geometric_mean,
    photos,
    publish,
    read_rows,
    sufficio,
    with_interval,
)
from benchmarks.search.against_rex import pass_timer, timed
from benchmarks.search.rex import kept_file
from benchmarks.tasks.audits import calibrated_bundle
from benchmarks.tasks.data import MAIN_TASKS, TASKS
from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.writing import write_manifest
from sufficio.offline.runs import sample_of

# The photos for each ImageNet model, and those of them that version 1 audits too, where it is slow.
PHOTOS = {"resnet18": (96, 96), "resnet18-black-box": (96, 24), "vit-b16": (32, 32), "mobilenet": (96, 96)}
TASK_MODELS = [f"{task}-mobilenet" for task in MAIN_TASKS]
TASK_IMAGES = 200
CPU = "vnni" if cpu_has_vnni() else "avx2"


def on_version_1(folder, name):
    """A copy of the bundle as an earlier release would have it. An export over it gives it that version's proxy."""
    copy = WORK / f"{name}-search-1"
    if not copy.exists():
        manifest = open_bundle(shutil.copytree(folder, copy)).manifest
        write_manifest(
            copy, manifest.model_copy(update={"audit": manifest.audit.model_copy(update={"search_version": 1})})
        )
        if manifest.proxy:
            sufficio("export", *SOURCES[name], "-o", copy)
    return copy


def as_jpeg(file):
    if file.suffix == ".jpg":
        return file.read_bytes()
    Image.open(file).save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()


def measure(name):
    """For each image, each version's area, passes and seconds, and a plain pass's seconds."""
    if name in TASK_MODELS:
        task = name.removesuffix("-mobilenet")
        folder, most_on_version_1 = calibrated_bundle(task, "mobilenet"), TASK_IMAGES
        files = [each.file for each in sample_of(TASKS[task].samples("test"), TASK_IMAGES)]
    else:
        folder, (count, most_on_version_1) = bundle(name), PHOTOS[name]
        files = [row.file for row in photos()[:count]]
    auditors = {"1": Auditor.load(on_version_1(folder, name), threads=1), "2": Auditor.load(folder, threads=1)}
    ids = {version: auditor.audit(files[-1]).model.search_id for version, auditor in auditors.items()}
    time_a_pass = pass_timer(folder)
    kept = WORK / "cost" / f"{name}-{ids['2']}-{CPU}.jsonl"
    for place, file in list(enumerate(files))[len(read_rows(kept)) :]:
        image, row = as_jpeg(file), {"file": file.name}
        for version in auditors if place < most_on_version_1 else "2":
            audit, seconds = timed(auditors[version].audit, image)
            row[version] = {"area": audit.mps.area, "passes": audit.mps.passes, "seconds": seconds}
        row["plain_seconds"] = time_a_pass()
        append_row(kept, row)
    return ids, read_rows(kept)


def ratio_of_sums(above, below):
    return with_interval(lambda a, b: a.sum() / b.sum(), above, below, digits=1)


def figures_of(rows, rex):
    figures = {"ms_a_plain_pass": round(1000 * np.mean([row["plain_seconds"] for row in rows]), 2)}
    for version in "12":
        done = [row for row in rows if version in row]
        areas, passes, seconds = (
            np.array([row[version][key] for row in done]) for key in ("area", "passes", "seconds")
        )
        plain = np.array([row["plain_seconds"] for row in done])
        own = figures[f"version_{version}"] = {
            "images": len(done),
            "ms": round(1000 * seconds.mean(), 1),
            "in_plain_passes": ratio_of_sums(seconds, plain),
            "mean_passes": round(passes.mean(), 1),
            "geometric_mean_area": round(geometric_mean(areas[areas > 0]), 4),
            "mean_area": round(areas.mean(), 4),
        }
        if all(row["file"] in rex for row in done):
            rex_areas, rex_passes = (np.array([rex[row["file"]][key] for row in done]) for key in ("area", "passes"))
            own["area_over_rex"] = with_interval(geometric_mean, areas / rex_areas)
            own["times_rex"] = ratio_of_sums(rex_passes * plain, seconds)
    ratios = [row["2"]["area"] / row["1"]["area"] for row in rows if "1" in row and row["1"]["area"]]
    return figures | {"area_over_version_1": with_interval(geometric_mean, ratios)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*PHOTOS, "tasks"], help="`tasks` is the suite's four MobileNets, on `rival`")
    model = parser.parse_args().model
    rex = {row["file"]: row for row in read_rows(kept_file(model.removesuffix("-black-box")))}
    runs = {name: measure(name) for name in (TASK_MODELS if model == "tasks" else [model])}
    figures = {name: {"search_ids": ids, **figures_of(rows, rex)} for name, (ids, rows) in runs.items()}
    if len(runs) > 1:
        figures["together"] = figures_of([row for _, rows in runs.values() for row in rows], rex)
    publish(f"cost-{model}-{CPU}", figures)


if __name__ == "__main__":
    main()
