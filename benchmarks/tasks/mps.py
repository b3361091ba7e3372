"""What the MPS is worth for every class of every task, on the test splits, with the baseline that `calibrate` chooses.

python -m benchmarks.tasks.mps    # about 40 minutes on two cores, after benchmarks.tasks.build
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from pydantic import TypeAdapter

from benchmarks.common import publish, with_interval
from benchmarks.tasks.audits import audited_test_split, calibrated_bundle
from benchmarks.tasks.data import MAIN_TASKS
from benchmarks.tasks.training import NETWORKS
from sufficio.audit.observation import Observation
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import references_for
from sufficio.calibration.evaluation import auroc
from sufficio.monitor.drift_monitor import SignalSet

MIX_SHARE, MIX_STREAMS, MIX_AUDITS = 0.7, 20, 500


def share(values):
    known = [value for value in values if value is not None]
    return round(float(np.mean(known)), 3) if known else None


def resampled_aurocs(scores, wrong):
    """Right and wrong answers are drawn apart, so that no resample lacks either."""
    rng, groups = np.random.default_rng(0), (np.flatnonzero(wrong), np.flatnonzero(~wrong))
    draws = (np.concatenate([rng.choice(group, len(group)) for group in groups]) for _ in range(2000))
    return np.array([auroc(scores, wrong), *(auroc(scores[rows], wrong[rows]) for rows in draws)])


def interval(values):
    """The first value, with the 95% interval of the rest."""
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return {"value": round(float(values[0]), 3), "low": round(float(low), 3), "high": round(float(high), 3)}


def aurocs(rows):
    ranked = [row for row in rows if row["percentile"] is not None]
    wrong = np.array([row["class_is_wrong"] for row in ranked])
    scores = {"area": [row["percentile"] for row in ranked], "margin": [-row["class_margin"] for row in ranked]}
    return {name: resampled_aurocs(np.array(values), wrong) for name, values in scores.items()}


def class_figures(rows):
    statuses = {"found": "found", "empty": "baseline_suffices", "whole": "whole_image_needed"}
    return {
        "images": len(rows),
        **{name: share(row["seen"]["status"] == status for row in rows) for name, status in statuses.items()},
        "outline_decides": share(row["outline_decides"] for row in rows),
        "median_area": round(float(np.median([row["seen"]["area"] for row in rows])), 3),
    }


def class_mix_alarms(reference, rows):
    """The share of streams that alarm, with the test split's own mix and with 70% from each class in turn."""
    seen, rng = [TypeAdapter(Observation).validate_python(row["seen"]) for row in rows], np.random.default_rng(0)
    classes = np.array([each.predicted for each in seen])

    def alarms(weights):
        signals = SignalSet(reference, seed=0)
        for index in rng.choice(len(seen), MIX_AUDITS, p=weights / weights.sum()):
            signals.observe(seen[index])
            if signals.firing:
                return True
        return False

    mixes = [
        np.where(classes == index, MIX_SHARE / count, (1 - MIX_SHARE) / (len(seen) - count))
        for index, count in zip(*np.unique(classes, return_counts=True), strict=True)
    ]
    return {
        "own_mix": share(alarms(np.ones(len(seen))) for _ in range(MIX_STREAMS)),
        "changed_mix": share(alarms(mix) for mix in mixes for _ in range(MIX_STREAMS)),
    }


def task_figures(task, network):
    rows = audited_test_split(task, network)
    ((search_id, stored),) = references_for(open_bundle(calibrated_bundle(task, network))).items()
    figures = {
        "search_id": search_id,
        "images": len(rows),
        "accuracy": share(not row["wrong"] for row in rows),
        "errors_of_the_explained_class": sum(row["class_is_wrong"] for row in rows),
        "empty_on_the_zero_baseline": share(row["blank_gives_it"] for row in rows),
        "outline_decides": share(row["outline_decides"] for row in rows),
        "outline_decides_with_a_hard_edge": share(row["hard_outline_decides"] for row in rows),
        "source_model_passes": sum(row["source_passes"] for row in rows),
        "most_passes": max(row["passes"] for row in rows),
        "error_auroc": {name: interval(values) for name, values in aurocs(rows).items()},
        "streams_that_alarm": class_mix_alarms(stored.reference, rows),
        "classes": {
            label: class_figures([row for row in rows if row["label"] == label])
            for label in sorted({row["label"] for row in rows})
        },
    }
    if task == "pets":
        on_animal = zip(("mps", "shifted_at_random"), np.array([row["on_animal"] for row in rows]).T, strict=True)
        figures["share_on_the_animal"] = {name: with_interval(np.mean, values) for name, values in on_animal}
    return figures


def logo_figures(network):
    """A fooled image is a cat that the model gets right without the logo, and calls a dog with it."""
    right = {row["file"] for row in audited_test_split("pets-logo", network) if not row["wrong"]}
    marked = [row for row in audited_test_split("pets-logo", network, logo=True) if row["file"] in right]
    fooled = [row for row in marked if row["label"] == "dog"]
    clean = [row for row in audited_test_split("pets-logo", network) if row["label"] == "dog"]
    return {
        "clean_accuracy": share(not row["wrong"] for row in audited_test_split("pets-logo", network)),
        "cats": len(marked),
        "fooled": len(fooled),
        "fooled_under_the_5th_percentile": with_interval(np.mean, [row["percentile"] < 5 for row in fooled]),
        "clean_under_the_5th_percentile": share(row["percentile"] < 5 for row in clean),
        "median_area": {
            name: round(float(np.median([row["seen"]["area"] for row in rows])), 3)
            for name, rows in (("fooled", fooled), ("clean", clean))
        },
    }


def measure(task, network):
    figures = logo_figures(network) if task == "pets-logo" else task_figures(task, network)
    print(f"Measured {task} on {network}", flush=True)
    return figures


def main():
    # The slower network first, so that both workers end together.
    pairs = [(task, network) for network in reversed(NETWORKS) for task in (*MAIN_TASKS, "pets-logo", "attributes")]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        figures = dict(zip(map("-".join, pairs), pool.map(measure, *zip(*pairs, strict=True)), strict=True))
    resampled = [aurocs(audited_test_split(task, network)) for task, network in pairs if task in MAIN_TASKS]
    means = {name: interval(np.mean([each[name] for each in resampled], axis=0)) for name in ("area", "margin")}
    publish("tasks-mps", {"mean_error_auroc": means, **figures})


if __name__ == "__main__":
    main()
