"""The models on which the source monitor is measured, and their answers. All is kept, so that runs resume."""

import json
import pickle
import shutil
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np

from benchmarks.common import WORK, bundle, photos
from benchmarks.monitoring import changes, faults
from benchmarks.monitoring.logo_model import shortcut_bundle
from benchmarks.tasks.build import task_bundle
from benchmarks.tasks.data import MAIN_TASKS, TASKS
from benchmarks.tasks.training import NETWORKS
from sufficio.audit.input_features import InputFeatures
from sufficio.audit.observation import Observation
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.calibration.api import calibrate_locally
from sufficio.calibration.from_dataset import audited_examples
from sufficio.calibration.input_readings import read_inputs
from sufficio.calibration.search_setup import BaselinePlan
from sufficio.inputs.datasets import Row
from sufficio.offline.cache import MeasurementCache
from sufficio.offline.runs import sample_of
from sufficio.runtime.early_layers import write_early_layers

FOLDER = WORK / "sources"
TASK_MODELS = [f"{task}-{network}" for task in MAIN_TASKS for network in NETWORKS]
MARKED_MODELS = [
    *(f"pets-{mark}-{network}" for mark in ("logo", "watermark") for network in NETWORKS),
    "solar-watermark-mobilenet",
    "pets-logo-mobilenet-black-box",
    "resnet18-shortcut",
]
# The second domain of each task that has one.
REAL_SHIFTS = {"solar": "poly", "leaves": "embrapa"}
_MOST_IMAGES = {"vit-b16": 300}
# Each camera's look while all is well. The first is the one that breaks.
CAMERAS = {"cam-1": "clean", "cam-2": "warmer", "cam-3": "brighter", "cam-4": "grainy", "cam-5": "sharpened"}


@dataclass(frozen=True)
class Answer:
    """What a server has of one request. Only a searched one has a mask."""

    seen: Observation
    is_right: bool
    logits: np.ndarray
    embedding: np.ndarray
    early_layers: np.ndarray
    properties: object
    mask: np.ndarray | None

    @cached_property
    def inputs(self):
        return InputFeatures.of(self.properties, self.early_layers, self.embedding)


class SuiteModel:
    def __init__(self, name):
        self.name, self.folder = name, FOLDER / name
        task, _, self._network = name.removesuffix("-black-box").rpartition("-")
        self.task = TASKS.get(task)

    def images(self, split, domain=None):
        """Up to 500 pairs of a file and its class, in a seeded random order."""
        if self.task:
            pairs = [(each.file, self.task.classes.index(each.labels[0])) for each in self.task.samples(split, domain)]
        else:
            pairs = [(row.file, int(row.label)) for row in photos(split)]
        pairs = sample_of(pairs, _MOST_IMAGES.get(self.name, 500))
        return [pairs[place] for place in np.random.default_rng(1).permutation(len(pairs))]

    def calibrate(self):
        """As `sufficio calibrate` does, with searches and no sources. Its measurements are kept for the next time."""
        self._copy_bundle()
        files, labels = zip(*self.images("reference"), strict=True)
        opened = open_bundle(self.folder)
        plan = BaselinePlan.of(opened, None, new_backgrounds=False, no_backgrounds=False)
        model = LoadedModel(opened, ModelOptions(threads=1), with_references=False)
        with self._cache() as cache:
            calibrate_locally(model, plan, [Row(file) for file in files], labels, cache, "reference")
        vars(self).pop("model", None)

    def camera_rows(self):
        """The reference's images, dealt out among the `CAMERAS`, and their labels."""
        rows, (files, labels) = [], zip(*self.images("reference"), strict=True)
        for seed, (file, (camera, look)) in enumerate(zip(files, cycle(CAMERAS.items()))):
            copy = FOLDER / "cameras" / (self.task.name if self.task else "photos") / f"{file.stem}-{look}.png"
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                faults.changed(file, look, seed).save(copy, compress_level=1)
            rows.append(Row(copy, source=camera))
        return rows, labels

    def camera_readings(self):
        """What `sufficio calibrate --budget 0` measures on `camera_rows`."""
        self._copy_bundle()
        model = LoadedModel(open_bundle(self.folder), ModelOptions(threads=1, budget=0), with_references=False)
        with self._cache() as cache:
            return read_inputs(model, audited_examples(model, model.bundle, *self.camera_rows(), cache)[0], cache)

    def _cache(self):
        return closing(MeasurementCache(FOLDER / f"{self.name}.cache"))

    @cached_property
    def model(self):
        self._copy_bundle()
        return LoadedModel(open_bundle(self.folder), ModelOptions(threads=1))

    def picture(self, file, change, seed):
        if change == "marked":
            return (self.task.mark if self.task else changes.logo)(file)
        return faults.changed(file, change, seed)

    def answers(self, split, change="clean", limit=None, *, searched=False):
        """`change` is a fault, "marked" for the model's shortcut, or a task's second domain."""
        file = FOLDER / "answers" / f"{self.name}-{split}-{change}-{limit}{'-searched' * searched}.pickle"
        if not file.exists():
            pairs = self.images(split, change if change in REAL_SHIFTS.values() else None)[:limit]
            found = [
                self.answer(self.picture(image, change, seed), label, searched)
                for seed, (image, label) in enumerate(pairs)
            ]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".partial").write_bytes(pickle.dumps(found))
            file.with_suffix(".partial").rename(file)
        return pickle.loads(file.read_bytes())

    def answer(self, picture, label, searched=False):
        prepared = self.model.prepare(AuditRequest(picture))
        begun = prepared.run(prepared.start())
        evidence = prepared.run(begun.search()) if searched else begun.evidence
        outputs = evidence.logits, evidence.embedding, begun.early_layers, prepared.properties, evidence.mps.mask
        return Answer(Observation.of(evidence), evidence.prediction.index == label, *outputs)

    def _copy_bundle(self):
        if not self.folder.exists():
            if self.task:
                source = task_bundle(self.task.name, self._network, black_box=self.name.endswith("-black-box"))
            else:
                source = shortcut_bundle() if self.name in MARKED_MODELS else bundle(self.name)
            write_early_layers(open_bundle(shutil.copytree(source, self.folder)))


def kept_figures(name, measure):
    """Measures once. After a change to a detector, delete `FOLDER/figures`, and to calibration, all of `FOLDER`."""
    file = FOLDER / "figures" / f"{name}.json"
    if not file.exists():
        figures = measure()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(figures))
        print(f"Measured {name}", flush=True)
    return json.loads(file.read_text())
