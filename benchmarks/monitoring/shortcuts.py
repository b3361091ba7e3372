"""How soon the `shortcut` signal finds a mark that a model has learnt, and whether other traffic ever raises it.

The detector is the server's own, and its pastes are real passes. `--tuning` runs on the reference and training splits.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import numpy as np

from benchmarks.common import publish
from benchmarks.monitoring.simulation import drawn
from benchmarks.monitoring.suite import MARKED_MODELS, REAL_SHIFTS, TASK_MODELS, SuiteModel, kept_figures
from sufficio.audit.evidence_crops import describe_crop
from sufficio.audit.probes import drive
from sufficio.auditing.request import AuditRequest
from sufficio.monitor.cusum import RankDetectors
from sufficio.monitor.sources.shortcuts import SearchedFrame, ShortcutDetector
from sufficio.monitor.sources.source_monitor import DEFAULT_HARM_THRESHOLD
from sufficio.monitor.sources.source_state import Frame, SourceState

RUNS, CLEAN_RUNS, WARM_UP, LONGEST = 20, 3, 200, 3000
SHARES = (0.1, 0.01)
MARKED_IMAGES, FAULTY_IMAGES = 100, 150
# A fault of the whole frame changes small masks' content too, and is no shortcut.
FAULTS = ("blur", "noise", "jpeg-10", "dark")


class Streams:
    def __init__(self, name):
        self.suite = SuiteModel(name)
        if not (self.suite.model.any_reference and self.suite.model.any_reference.evidence):
            self.suite.calibrate()
        self.model, self._descriptions = self.suite.model, {}
        self.reference = self.model.reference.reference

    def frames(self, split, change="clean", limit=None):
        """Pairs of the model's input and its searched answer."""
        answers = self.suite.answers(split, change, limit, searched=True)
        images = self.suite.images(split, change if change in REAL_SHIFTS.values() else None)
        pairs = []
        for seed, ((file, _), answer) in enumerate(zip(images, answers, strict=False)):
            image = self.model.prepare(AuditRequest(self.suite.picture(file, change, seed))).maskable.image
            pairs.append((image, answer))
        return pairs

    def alarms(self, stream):
        """Yields whether each search is confirmed as a shortcut."""
        model = self.model
        level_steps = model.manifest.preprocessing.level_steps
        detector = ShortcutDetector(self.reference.evidence, model.classifier, level_steps, model.has_embedding)
        source = SourceState("", self.reference, DEFAULT_HARM_THRESHOLD)
        for number, (image, answer) in enumerate(stream):
            scene = source.add_frame(Frame(answer.seen, answer.inputs, str(number), options=number))
            frame = SearchedFrame(image, answer.mask, answer.seen.predicted, scene)
            with mock.patch("sufficio.monitor.sources.shortcuts.describe_crop", self._describe_once):
                is_shortcut = detector.count(frame) and drive(detector.examine(frame), self._run) > 0
            yield is_shortcut

    def rank_alarms(self, stream, signal):
        """As `alarms`, for the detector of very small areas, or for either of the margin's."""
        detectors = RankDetectors(self.reference.images)
        for _, answer in stream:
            seen, margins = answer.seen, self.reference.margins
            if signal == "margin":
                detectors.add(1 - margins.rank(seen.predicted, seen.scores.margin), margins.rows_for(seen.predicted))
            elif (rank := self.reference.areas.drift_rank(seen)) is not None:
                detectors.add(rank, self.reference.areas.blended.rows_for(seen.predicted))
            yield detectors.low.firing or (signal == "margin" and detectors.rising.firing)

    def _run(self, probes):
        return self.model.backend.run([(probe.image, probe) for probe in probes])

    def _describe_once(self, image, mask, **options):
        if (key := (id(image), mask.tobytes())) not in self._descriptions:
            self._descriptions[key] = image, (yield from describe_crop(image, mask, **options))
        return self._descriptions[key][1]


def delay(alarms):
    return next((count - WARM_UP for count, raised in enumerate(alarms, 1) if raised and count > WARM_UP), LONGEST + 1)


def quantiles(delays):
    values = np.percentile(delays, [50, 90], method="higher").tolist()
    median, late = (value if value <= LONGEST else f"over {LONGEST}" for value in values)
    return {"median": median, "90th_percentile": late}


def mark_figures(streams, clean, marked, rng):
    figures = {"accuracy_with_the_mark": round(float(np.mean([answer.is_right for _, answer in marked])), 3)}
    for share in SHARES:
        delays = {"shortcut": [], "mps_area": [], "margin": []}
        for _ in range(RUNS):
            stream = drawn(clean, WARM_UP, rng)
            stream += [drawn(marked if rng.random() < share else clean, 1, rng)[0] for _ in range(LONGEST)]
            for signal, found in delays.items():
                found.append(
                    delay(streams.alarms(stream) if signal == "shortcut" else streams.rank_alarms(stream, signal))
                )
        figures[f"on_{share:.0%}"] = {signal: quantiles(found) for signal, found in delays.items()}
    return figures


def measure(name, tuning=False):
    streams, rng = Streams(name), np.random.default_rng(0)
    split, task = "reference" if tuning else "test", streams.suite.task
    clean = streams.frames("train" if tuning else "test", limit=300 if tuning or "resnet" in name else None)
    orders = [[clean[place] for place in rng.permutation(len(clean))] for _ in range(CLEAN_RUNS)]
    figures = {"clean_images": len(clean), "clean_alarms": sum(sum(streams.alarms(2 * order)) for order in orders)}
    if name in MARKED_MODELS:
        figures |= mark_figures(streams, clean, streams.frames(split, "marked", 60 if tuning else MARKED_IMAGES), rng)
    elif name.endswith("mobilenet"):
        shifts = (
            [REAL_SHIFTS[task.name]] if task.name in REAL_SHIFTS and task.samples(split, REAL_SHIFTS[task.name]) else []
        )
        figures["alarms_under_a_fault"] = {
            change: sum(streams.alarms(clean + streams.frames(split, change, FAULTY_IMAGES)))
            for change in (*FAULTS, *shifts)
        }
    return figures


def measure_once(name):
    return kept_figures(f"shortcuts-{name}", lambda: measure(name))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", nargs="+", metavar="MODEL", help="print these models' figures, and publish nothing")
    if names := parser.parse_args().tuning:
        for name in names:
            print(name, measure(name, tuning=True), flush=True)
        return
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for result, names in {"shortcuts": MARKED_MODELS, "shortcuts-sound-models": TASK_MODELS}.items():
            publish(result, dict(zip(names, pool.map(measure_once, names), strict=True)))


if __name__ == "__main__":
    main()
