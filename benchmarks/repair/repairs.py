"""MID and SAGE beside simpler refits and the one that knows the groups, on three tasks and five seeds.

Each run's result is kept, so it resumes. `--tasks` runs only some, so that two cores can share the work.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks.common import publish
from benchmarks.repair.repair_tasks import CACHE, TASKS, embed, task
from sufficio.bundle.reading import open_bundle
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import read_head
from sufficio.repair.head_selection import HeadSelector
from sufficio.repair.mid import repair_by_mid, stressing
from sufficio.repair.refit import balancing, refits
from sufficio.repair.suspects import in_band

SEEDS = range(5)
# DINOv2 has nothing to add on pictures of 32 pixels.
EMBEDDERS = {"faces": "facebook/dinov2-small", "pets": "facebook/dinov2-small", "shapes": "none"}


def part(bundle, table, split):
    """The examples, and each one's class × group."""
    with table.open(newline="") as stream:
        rows = [row for row in csv.DictReader(stream) if row["split"] == split]
    files, classes = [row["file"] for row in rows], np.array([int(row["label"]) for row in rows])
    groups = np.unique([row["group"] for row in rows], return_inverse=True)[1]
    return EmbeddedImages(files, files, classes, embed(bundle, files)), 2 * classes + groups


def accuracies(head, examples, cells):
    is_right = head.evaluate(examples.embeddings, examples.classes).is_right
    by_group = np.bincount(cells, is_right) / np.bincount(cells)
    return {"worst_group": by_group.min(), "mean_over_groups": by_group.mean(), "all_images": is_right.mean()}


def command(name, method, bundle, table, *options, cache=CACHE):
    """Runs a repair as a user would. Where it writes no bundle, the user goes on serving the old one."""
    new, started = bundle.with_name(name), time.perf_counter()
    shared = ["--group-column", "group", "--no-calibrate", "--threads", 1, "--cache", cache, "--json"]
    arguments = ["repair", method, bundle, table, "-o", new, "--report", new.with_suffix(".html"), *shared, *options]
    done = subprocess.run([sys.executable, "-m", "sufficio", *map(str, arguments)], stdout=subprocess.PIPE)
    seconds = time.perf_counter() - started
    assert done.returncode in (0, 3)
    served, figures = new if done.returncode == 0 else bundle, json.loads(done.stdout)
    scores = accuracies(read_head(open_bundle(served))[0], *part(served, table, "test"))
    return scores | {"seconds": seconds, "written": done.returncode == 0}, figures


def one_run(name, seed, biased):
    bundle, table = task(name, seed, biased)
    old = read_head(open_bundle(bundle))[0]
    (training, cells), (held_out, held_out_cells), test = (
        part(bundle, table, s) for s in ("train", "validation", "test")
    )
    selector, classes = HeadSelector.over(training, held_out), training.classes
    band = in_band(old.evaluate(training.embeddings, classes).leads, classes, 0.2)
    random = np.random.default_rng(seed).permutation(band)

    def refit(weights):
        return lambda: selector.best_refit("", old, training.embeddings, classes, weights).head

    def knowing_the_groups():
        # The rule's handicap for a fresh head would weaken this yardstick, so the score alone chooses.
        by_group = replace(selector, cells=[held_out_cells])
        heads = [fit.head for fit in refits(old, training.embeddings, classes, 1 / np.bincount(cells)[cells])]
        return max(heads, key=lambda head: by_group.judge("", head).metrics.score)

    results = {}
    for method, fit in {
        "unrepaired": lambda: old,
        "class-balanced": refit(balancing(classes)),
        "random subset": refit(stressing(classes, random)),
        "band, no clustering": refit(stressing(classes, band)),
        "mid on random rows": lambda: repair_by_mid(old, training, random, selector, seed=seed).chosen.head,
        "true groups": knowing_the_groups,
    }.items():
        started, head = time.perf_counter(), fit()
        results[method] = {"seconds": time.perf_counter() - started} | accuracies(head, *test)
    results["mid"], figures = command("mid", "mid", bundle, table, "--seed", seed)
    results["mid"]["share_of_errors"] = (figures["mid"]["share_of_errors"] or {}).get("value")
    results["mid"]["rarest_enrichment"] = min(figures["mid"]["enrichment"], key=lambda e: e["images"])["enrichment"][
        "value"
    ]
    options = ["--generator", "none", "--embedder", EMBEDDERS[name], "--seed", seed]
    results["sage"], figures = command("sage", "sage", bundle, table, *options)
    results["sage"]["purity"] = figures["sage"]["purity"]["sub_labels"]["value"]
    return results


def kept(file, make):
    if not file.exists():
        file.write_text(json.dumps(make()))
    return json.loads(file.read_text())


def over_seeds(runs):
    """Each figure's mean, with the half-width of its 95% t interval."""

    def summary(values):
        values = np.array([value for value in values if value is not None], float)
        if len(values) < 2:
            return None
        spread = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        return {
            "mean": round(values.mean(), 3),
            "plus_or_minus": round(spread, 3),
            "seeds": " ".join(f"{v:.3g}" for v in values),
        }

    return {key: summary(run[key] for run in runs) for key in runs[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    for name in parser.parse_args().tasks:
        figures = {}
        for form, biased in (("biased", True), ("unbiased", False)):
            files = {seed: task(name, seed, biased)[0].with_name("results.json") for seed in SEEDS}
            runs = [
                kept(file, lambda seed=seed, biased=biased, name=name: one_run(name, seed, biased))
                for seed, file in files.items()
            ]
            figures[form] = {method: over_seeds([run[method] for run in runs]) for method in runs[0]}
        publish(f"repair-{name}", figures)


if __name__ == "__main__":
    main()
