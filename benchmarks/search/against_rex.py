"""Area and time beside ReX's, on one thread.

ReX's areas and counts of passes are the kept ones (see `benchmarks.search.rex`). Its time is those passes alone, at
what a plain pass takes in this run, so that neither another machine nor a busy hour flatters us.
`--rerun` also runs ReX itself.
"""

import argparse
import sys
import time

import numpy as np

from benchmarks.common import PRESETS, bundle, geometric_mean, photos, publish, read_rows, with_interval
from benchmarks.search.independent import Checker
from benchmarks.search.rex import IMAGES, explain, kept_file
from sufficio import Auditor
from sufficio.bundle.reading import MODEL_FILE, open_bundle
from sufficio.runtime.sessions import open_session


def timed(function, *arguments, **keywords):
    """The result, and its CPU seconds. On one thread those are the clock's, less any wait for a core."""
    started = time.process_time()
    return function(*arguments, **keywords), time.process_time() - started


def pass_timer(folder):
    """Times one bare pass of the bundle's model on one thread: the quicker of two, as the first fills the cache."""
    opened = open_bundle(folder)
    session, graph = open_session(opened.folder / MODEL_FILE, threads=1), opened.manifest.graph
    feeds = {graph.input: np.ones((1, 3, *opened.manifest.preprocessing.size), np.float32)}
    return lambda: min(timed(session.run, [graph.logits], feeds)[1] for _ in range(2))


def measure(auditor, files, checker, time_a_pass, search):
    rows = []
    for file in files:
        audit, seconds = timed(auditor.audit, file.read_bytes(), search=search)
        verified = checker.is_sufficient(file, audit.mps.mask)
        rows.append((audit.mps.area, audit.mps.passes, seconds, time_a_pass(), verified))
    return audit.model.search_id, *map(np.array, zip(*rows, strict=True))


def compare(measured, kept, again):
    search_id, areas, passes, seconds, pass_seconds, verified = measured
    rex = {name: np.array([row[name] for row in kept]) for name in kept[0]}
    rex_seconds = rex["passes"] * pass_seconds
    figures = {
        "search_id": search_id,
        "images": len(kept),
        "geometric_mean_area": {
            "sufficio": round(geometric_mean(areas), 4),
            "rex": round(geometric_mean(rex["area"]), 4),
        },
        "mean_area": {"sufficio": round(areas.mean(), 4), "rex": round(rex["area"].mean(), 4)},
        "area_ratio": with_interval(geometric_mean, areas / rex["area"]),
        "mean_passes": {"sufficio": round(passes.mean(), 1), "rex": round(rex["passes"].mean(), 1)},
        "ms_a_plain_pass": round(1000 * pass_seconds.mean(), 1),
        "mean_seconds": {"sufficio": round(seconds.mean(), 3), "rex": round(rex_seconds.mean(), 1)},
        "times_faster": with_interval(lambda a, b: a.sum() / b.sum(), rex_seconds, seconds, digits=1),
        "masks_verified_by_the_source": {"sufficio": int(verified.sum()), "rex": int(rex["verified"].sum())},
    }
    if again:
        clock = sum(row["seconds"] for row in again)
        figures["rex_rerun"] = {
            "images": len(again),
            "same_areas": sum(new["area"] == old["area"] for new, old in zip(again, kept, strict=False)),
            "ms_a_pass": round(1000 * clock / sum(row["passes"] for row in again), 1),
            "times_faster_on_these": round(clock / seconds[: len(again)].sum(), 1),
        }
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=[*IMAGES, "resnet18-black-box"], default="resnet18")
    parser.add_argument("--search", nargs="+", choices=[*PRESETS, "reference"], default=["default"])
    parser.add_argument("--width", type=int, default=1, help="8 is a GPU's search")
    parser.add_argument("--images", type=int, help="default: all that ReX has done")
    parser.add_argument("--rerun", type=int, default=0, help="run ReX again on this many images")
    arguments = parser.parse_args()
    model = arguments.model.removesuffix("-black-box")
    kept = read_rows(kept_file(model))[: arguments.images]
    if {row["model_version"] for row in kept} != {open_bundle(bundle(model)).version}:
        sys.exit(
            f"{kept_file(model)} is missing, or is from another ONNX file; delete it and run benchmarks.search.rex"
        )
    files = [photos()[0].file.with_name(row["file"]) for row in kept]
    auditor = Auditor.load(bundle(arguments.model), threads=1, width=arguments.width)
    checker, time_a_pass = Checker(model), pass_timer(bundle(model))
    auditor.audit(files[0], search="fast")
    again = [explain(file, bundle(model), checker) for file in files[: arguments.rerun]]
    for search in arguments.search:
        figures = compare(measure(auditor, files, checker, time_a_pass, search), kept, again)
        publish(f"against-rex-{arguments.model}-{search}{'-wide' if arguments.width > 1 else ''}", figures)


if __name__ == "__main__":
    main()
