"""What `sufficio repair refit` achieves on two real shifts, how often it refuses, and whether its intervals hold."""

import time
import zlib

import numpy as np

from benchmarks.common import WORK, publish
from benchmarks.tasks.build import task_bundle
from benchmarks.tasks.data import TASKS
from benchmarks.tasks.training import NETWORKS
from sufficio.auditing.options import ModelOptions
from sufficio.bundle.reading import open_bundle
from sufficio.repair.encoding import BundleEncoder
from sufficio.repair.head import read_head
from sufficio.repair.options import RefitOptions
from sufficio.repair.preparation import open_workspace
from sufficio.repair.refit_run import run_refit
from tests.support.biased import write_rows

FOLDER, SEEDS, MODEL = WORK / "refit", range(100, 110), ModelOptions(threads=1)
SHIFTS = {"solar": "poly", "leaves": "embrapa"}
# How many labels, whether they are of the new domain, and whether the home has a validation split.
CASES = {
    "100 labels": (100, True, True),
    "30 labels": (30, True, True),
    "100 labels, training rows alone at home": (100, True, False),
    "100 labels of the old domain": (100, False, True),
}


def new_domain(task):
    """The images that may be labelled, and those to score on. Embrapa's come with no splits, so a hash halves them."""
    domain = SHIFTS[task.name]
    if pool := task.samples("train", domain) + task.samples("reference", domain):
        return pool, task.samples("test", domain)
    samples = task.samples("test", domain)
    return tuple([each for each in samples if zlib.crc32(each.file.name.encode()) % 2 == half] for half in (0, 1))


def table(name, **splits):
    rows = [
        {"file": each.file, "label": each.labels[0], "split": split} for split, own in splits.items() for each in own
    ]
    return write_rows(FOLDER / f"{name}.csv", rows)


def scorer(task, bundle, samples):
    """Gives the accuracy on the samples of any bundle with this one's trunk."""
    with open_workspace(FOLDER / "cache", 1) as workspace:
        encoder = BundleEncoder(open_bundle(bundle), MODEL.backend_choice)
        vectors = workspace.encode_all([each.file for each in samples], encoder, "Embedding").vectors
    classes = np.array([task.classes.index(each.labels[0]) for each in samples])
    return lambda head: float(head.evaluate(vectors, classes).is_right.mean())


def measure(task, network):
    bundle, (pool, test) = task_bundle(task.name, network), new_domain(task)
    on_new, on_old = scorer(task, bundle, test), scorer(task, bundle, task.samples("test"))
    old = read_head(open_bundle(bundle))[0]
    # Forced, so that the intervals of a refused refit are checked too.
    options = RefitOptions(FOLDER / "new", FOLDER / "cache", None, None, (None, None, None), True, True, MODEL)
    commonest = max(np.mean([each.labels == (name,) for each in test]) for name in task.classes)
    figures = {"new_test_images": len(test), "new_commonest_class": round(float(commonest), 3)}
    figures |= {"new_before": round(on_new(old), 3), "old_before": round(on_old(old), 3)}
    for case, (labels, is_shifted, has_validation) in CASES.items():
        home = table("home", train=task.samples("train"), validation=task.samples("reference") * has_validation)
        source, on_own, runs = *((pool, on_new) if is_shifted else (task.samples("reference"), on_old)), []
        for seed in SEEDS:
            drawn = [source[at] for at in np.random.default_rng(seed).permutation(len(source))[:labels]]
            started = time.monotonic()
            found = run_refit(bundle, table("labelled", train=drawn), home, options)
            seconds, head = time.monotonic() - started, read_head(found.bundle)[0]
            new, at_home = on_own(head), on_old(head)
            adapted = found.adapted
            home_change = (adapted.control or adapted.home).change
            runs.append(
                {
                    "refused": found.refusal is not None,
                    "refused_for_home": adapted.new.is_better and adapted.harms_home,
                    "new_if_forced": new,
                    "new": on_own(old) if found.refusal else new,
                    "old_change": 0 if found.refusal else at_home - on_old(old),
                    "new_reported": adapted.new.after.value,
                    "old_change_reported": home_change.value,
                    "covers_new": adapted.new.after.low <= new <= adapted.new.after.high,
                    "covers_new_change": adapted.new.change.low <= new - on_own(old) <= adapted.new.change.high,
                    "covers_old": adapted.home.after.low <= at_home <= adapted.home.after.high,
                    "covers_old_change": home_change.low <= at_home - on_old(old) <= home_change.high,
                    "seconds": seconds,
                }
            )
        figures[case] = {name: round(float(np.mean([run[name] for run in runs])), 3) for name in runs[0]} | {
            "new_by_seed": [round(run["new"], 3) for run in runs],
            "worst_old_change": round(min(run["old_change"] for run in runs), 3),
        }
        print(task.name, network, case, figures[case], flush=True)
    return figures


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    figures = {f"{name}-{network}": measure(TASKS[name], network) for name in SHIFTS for network in NETWORKS}
    publish("repair-refit", {"seeds": len(SEEDS)} | figures)


if __name__ == "__main__":
    main()
