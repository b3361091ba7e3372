"""Area and time beside ReX's kept results (see `benchmarks.rex`), on one thread. Run it on a quiet machine."""

import argparse
import sys
import time

import numpy as np

from benchmarks.common import bundle, geometric_mean, photos, publish, read_rows, with_interval
from benchmarks.independent import Checker
from benchmarks.rex import explain, kept_file
from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.runtime.sessions import Session

KEPT = kept_file("resnet18")


class ModelClock:
    """Adds up the time spent inside ONNX Runtime's `run`."""

    def __init__(self):
        self.seconds, run = 0.0, Session.run

        def timed(*arguments):
            started = time.perf_counter()
            outputs = run(*arguments)
            self.seconds += time.perf_counter() - started
            return outputs

        Session.run = timed


def measure(auditor, files, checker, clock, search):
    rows = []
    for file in files:
        data, inside, started = file.read_bytes(), clock.seconds, time.perf_counter()
        audit = auditor.audit(data, search=search)
        seconds = time.perf_counter() - started
        verified = checker.is_sufficient(file, audit.mps.mask)
        rows.append((audit.mps.area, audit.mps.passes, seconds, clock.seconds - inside, verified))
    return audit.model.search_id, *map(np.array, zip(*rows, strict=True))


def rerun_rex(kept, files, checker):
    """Shows whether the kept results, which may come from a busy hour, hold on this machine now."""
    again = [explain(file, bundle("resnet18"), checker) for file in files]
    pairs = list(zip(again, kept, strict=False))
    return {
        "images": len(again),
        "same_areas": sum(new["area"] == old["area"] for new, old in pairs),
        "time_now_over_kept": round(sum(n["seconds"] for n, _ in pairs) / sum(o["cpu_seconds"] for _, o in pairs), 3),
        "ms_a_pass": round(1000 * sum(row["seconds"] for row in again) / sum(row["passes"] for row in again), 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["resnet18", "resnet18-black-box"], default="resnet18")
    parser.add_argument("--search", choices=["adaptive", "reference"], default="adaptive")
    parser.add_argument("--images", type=int, help="default: all that ReX has done")
    parser.add_argument("--rerun", type=int, default=0, help="time ReX again on this many images")
    arguments = parser.parse_args()
    kept = read_rows(KEPT)[: arguments.images]
    if {row["model_version"] for row in kept} != {open_bundle(bundle("resnet18")).version}:
        sys.exit(f"{KEPT} is missing, or is from another ONNX file; delete it and run benchmarks.rex")
    files = [photos()[0].file.with_name(row["file"]) for row in kept]
    auditor, checker = Auditor.load(bundle(arguments.model), threads=1), Checker()
    auditor.predict(files[0])
    search_id, areas, passes, seconds, inside, verified = measure(
        auditor, files, checker, ModelClock(), arguments.search
    )
    rex = {name: np.array([row[name] for row in kept]) for name in kept[0]}
    figures = {
        "search_id": search_id,
        "images": len(files),
        "geometric_mean_area": {
            "sufficio": round(geometric_mean(areas), 4),
            "rex": round(geometric_mean(rex["area"]), 4),
        },
        "mean_area": {"sufficio": round(areas.mean(), 4), "rex": round(rex["area"].mean(), 4)},
        "area_ratio": with_interval(geometric_mean, areas / rex["area"]),
        "mean_passes": {"sufficio": round(passes.mean(), 1), "rex": round(rex["passes"].mean(), 1)},
        "mean_seconds": {"sufficio": round(seconds.mean(), 2), "rex": round(rex["cpu_seconds"].mean(), 1)},
        # ReX's CPU time against our clock time, so that other work on the machine cannot flatter us.
        "times_faster": with_interval(lambda a, b: a.sum() / b.sum(), rex["cpu_seconds"], seconds, digits=1),
        "masks_verified_by_timm": {"sufficio": int(verified.sum()), "rex": int(rex["verified"].sum())},
        "share_of_time_in_model": round(inside.sum() / seconds.sum(), 3),
    }
    if arguments.rerun:
        figures["rex_rerun"] = rerun_rex(kept, files[: arguments.rerun], checker)
    publish(f"against-rex-{arguments.model}-{arguments.search}", figures)


if __name__ == "__main__":
    main()
