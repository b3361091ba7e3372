"""One camera of five changes: the delay to its alarm, its cause, the harm estimate, and the false alarms.

Each image is run once under each change, and streams of the answers are played through the server's own detectors.
"""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.common import WORK, publish
from benchmarks.monitoring import faults, simulation
from benchmarks.monitoring.simulation import PAGES, after_a_change, drawn, play
from benchmarks.monitoring.suite import CAMERAS, FOLDER, REAL_SHIFTS, TASK_MODELS, SuiteModel, kept_figures
from sufficio.monitor.cusum import RankDetectors

MODELS = [*TASK_MODELS, "resnet18", "vit-b16"]
BROKEN = "cam-1"
RUNS, LONGEST, HARM_WITHIN, CHANGED_IMAGES = 20, 200, 100, 250
CLEAN_REQUESTS, HARD_REQUESTS = 40_000, 10_000
VIT_FAULTS, VIT_IMAGES = ("blur", "noise", "swapped"), 100
# Solar cells are grey.
CANNOT_SHOW = {("solar", "swapped")}
ALIBI = WORK / "alibi"


def median(delays):
    value = int(np.percentile(delays, 50, method="higher"))
    return value if value <= LONGEST else f"over {LONGEST}"


def first(events):
    return next((count for count, happened in enumerate(events, 1) if happened), LONGEST + 1)


def accuracy(answers):
    return float(np.mean([each.is_right for each in answers]))


def changes_of(suite):
    """By name: the changed answers, the true fall in accuracy, the family to leave out of the fit, and the cause."""
    is_vit, task, clean = suite.name == "vit-b16", suite.task and suite.task.name, suite.answers("test")
    changes = {}
    for name, (_, family, cause) in (faults.FAULTS | faults.MILD_CHANGES).items():
        if (task, name) not in CANNOT_SHOW and (not is_vit or name in VIT_FAULTS):
            answers = suite.answers("test", name, VIT_IMAGES if is_vit else CHANGED_IMAGES)
            changes[name] = answers, accuracy(clean[: len(answers)]) - accuracy(answers), family, cause
    if task in REAL_SHIFTS:
        answers = suite.answers("test", REAL_SHIFTS[task])
        changes[REAL_SHIFTS[task]] = answers, accuracy(clean) - accuracy(answers), None, None
    return changes


def change_figures(reference, clean, changed, cause, rng):
    delays, pages, estimates, causes = [], [], [], Counter()
    for _ in range(RUNS):
        alarms = []
        for state in after_a_change(reference, BROKEN, clean, changed, LONGEST, rng):
            alarms.append(state.alarms)
            if len(alarms) == HARM_WITHIN:
                estimates.append(state.accuracy.estimate)
                causes[state.cause_of(alarms[-1])] += 1
        delays.append(first("input" in each for each in alarms))
        pages.append(first(PAGES.intersection(each) for each in alarms))
    falls = [state.normal.accuracy - each.value for each in estimates]
    return {
        "delay": median(delays),
        "page_delay": median(pages),
        "paged": float(np.mean(np.array(pages) <= HARM_WITHIN)),
        "estimated_falls": np.round(falls, 3).tolist(),
        "range_holds": float(np.mean([each.low <= accuracy(changed) <= each.high for each in estimates])),
        "right_cause": causes[cause] / RUNS if cause else None,
        "commonest_cause": causes.most_common(1)[0][0],
    }


def margin_delay(reference, clean, changed, rng):
    delays, margins = [], reference.margins
    for _ in range(RUNS):
        detectors, alarms = RankDetectors(margins.size), []
        for seen in (each.seen for each in drawn(clean, simulation.WARM_UP, rng) + drawn(changed, LONGEST, rng)):
            detectors.add(1 - margins.rank(seen.predicted, seen.scores.margin), margins.rows_for(seen.predicted))
            alarms.append(detectors.rising.firing or detectors.low.firing)
        delays.append(first(alarms[simulation.WARM_UP :]))
    return median(delays)


def false_alarms(reference, source, stream):
    """How often an `input` alarm and a page begin, and how near to the limit the stream came."""
    counts, before, furthest = Counter(input=0, pages=0), set(), 0.0
    for state in play(reference, source, stream):
        now, furthest = set(state.alarms), max(furthest, state.input.distance)
        counts.update(input="input" in now - before, pages=bool(PAGES & now and not PAGES & before))
        before = now
    return {"requests": len(stream), **counts, "furthest": round(furthest, 2)}


def quiet_figures(suite, reference, rng):
    is_vit, clean, figures = suite.name == "vit-b16", suite.answers("test"), {}
    for camera, look in list(CAMERAS.items())[: 1 if is_vit else None]:
        answers = clean if look == "clean" else suite.answers("test", look, CHANGED_IMAGES)
        figures[camera] = false_alarms(reference, camera, drawn(answers, CLEAN_REQUESTS, rng))
    if suite.task:
        rarest = min(reference.classes, key=reference.classes.get)
        streams = {
            "class_mix": simulation.with_class_mix(clean, rarest, 0.7, HARD_REQUESTS, rng),
            "lots": simulation.in_lots(clean, HARD_REQUESTS, rng),
        }
        figures |= {name: false_alarms(reference, BROKEN, stream) for name, stream in streams.items()}
    if not is_vit:
        dim, bright = (suite.answers("test", name, CHANGED_IMAGES) for name in faults.DAYLIGHT)
        stream = simulation.with_daylight(dim, clean, bright, HARD_REQUESTS, rng)
        figures["daylight"] = false_alarms(reference, BROKEN, stream)
    return figures


def alibi_figures(suite, changes):
    """On the embedding, with the whole reference in the broken camera's own look."""
    if not (ALIBI / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", ALIBI], check=True)
        subprocess.run([ALIBI / "bin/pip", "install", "--quiet", "alibi-detect[torch]"], check=True)
        (ALIBI / "installed").touch()
    streams = {"reference": suite.answers("reference"), "clean": suite.answers("test")}
    streams |= {name: answers for name, (answers, *_) in changes.items() if name not in faults.MILD_CHANGES}
    features, result = FOLDER / f"{suite.name}-features.npz", FOLDER / f"{suite.name}-alibi.json"
    np.savez(features, **{name: np.array([each.embedding for each in answers]) for name, answers in streams.items()})
    subprocess.run([ALIBI / "bin/python", Path(__file__).with_name("alibi_worker.py"), features, result], check=True)
    figures = json.loads(result.read_text())
    return round(figures["milliseconds"], 2), {name: median(delays) for name, delays in figures["delays"].items()}


def measure(name):
    suite, rng = SuiteModel(name), np.random.default_rng(0)
    readings, clean, changes = suite.camera_readings(), suite.answers("test"), changes_of(suite)
    reference, points = simulation.reference_of(readings)
    others = {
        "without_labels": simulation.reference_of(readings, labels=False),
        "black_box": simulation.reference_of(readings, black_box=True),
    }
    milliseconds, alibi = kept_figures(f"alibi-{name}", lambda: alibi_figures(suite, changes))
    figures = {"accuracy": round(accuracy(clean), 3), "alibi_milliseconds": milliseconds, "changes": {}}
    for change, (answers, fall, family, cause) in changes.items():
        row = change_figures(simulation.without_family(reference, points, family), clean, answers, cause, rng)
        row = {"fall": round(fall, 3), **summarised(row, fall)}
        if change not in faults.MILD_CHANGES:
            row |= {"margin_delay": margin_delay(reference, clean, answers, rng), "alibi_delay": alibi[change]}
            for variant, (other, its_points) in others.items():
                found = change_figures(simulation.without_family(other, its_points, family), clean, answers, cause, rng)
                row[variant] = {key: summarised(found, fall)[key] for key in ("delay", "paged", "error")}
        figures["changes"][change] = row
    if name != "vit-b16":
        states = after_a_change(reference, BROKEN, clean, suite.answers("test", "black", CHANGED_IMAGES), 20, rng)
        figures["black_page_delay"] = first(state.cause_of(state.alarms) == "blank" for state in states)
    return figures | {"quiet": quiet_figures(suite, reference, rng)}


def summarised(row, true_fall):
    falls = np.array(row["estimated_falls"])
    kept = {key: value for key, value in row.items() if key != "estimated_falls"}
    return kept | {"estimated_fall": round(falls.mean(), 3), "error": round(np.abs(falls - true_fall).mean(), 3)}


def measure_once(name):
    return kept_figures(f"sources-{name}", lambda: measure(name))


def totals(models):
    rows = [(change, row) for figures in models.values() for change, row in figures["changes"].items()]
    synthetic, real = (
        [row for change, row in rows if change in names] for names in (faults.FAULTS, REAL_SHIFTS.values())
    )

    def mean(values):
        return {"value": round(float(np.mean(values)), 3), "of": len(values)}

    def harm(of):
        return {
            "paged_if_10_points_or_more": mean([of(row)["paged"] for row in synthetic + real if row["fall"] >= 0.1]),
            "error_with_the_family_left_out": mean([of(row)["error"] for row in synthetic]),
            "error_on_real_shifts": mean([of(row)["error"] for row in real]),
        }

    quiet = {}
    for figures in models.values():
        for stream, counts in figures["quiet"].items():
            total = quiet.setdefault("five_cameras" if stream in CAMERAS else stream, Counter())
            total.update({key: counts[key] for key in ("requests", "input", "pages")})
    return {
        **harm(lambda row: row),
        "paged_if_under_2_points": mean([row["paged"] for _, row in rows if row["fall"] < 0.02]),
        "error_if_10_points_or_more": mean([row["error"] for row in synthetic if row["fall"] >= 0.1]),
        "range_holds": mean([row["range_holds"] for row in synthetic + real]),
        "right_cause": mean([row["right_cause"] for row in synthetic]),
        **{variant: harm(lambda row, key=variant: row[key]) for variant in ("without_labels", "black_box")},
        "quiet": quiet,
    }


def main():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        models = dict(zip(MODELS, pool.map(measure_once, MODELS), strict=True))
    publish("sources", {"totals": totals(models), "models": models})


if __name__ == "__main__":
    main()
