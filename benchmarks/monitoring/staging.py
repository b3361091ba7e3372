"""Stages windows of five cameras' traffic, clean or with a fault, through a real engine into real logs.

The logs are kept, so that a run resumes, and a change to the incidents alone can be scored at once.
"""

import asyncio
import io
import shutil
import zlib
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
from PIL import Image

from benchmarks.common import WORK
from benchmarks.monitoring import faults
from benchmarks.monitoring.suite import CAMERAS, REAL_SHIFTS, TASK_MODELS, SuiteModel
from benchmarks.tasks.build import task_bundle
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import reference_files
from sufficio.calibration.api import calibrate_locally
from sufficio.calibration.search_setup import BaselinePlan
from sufficio.engine.engine import Engine
from sufficio.engine.settings import EngineSettings
from sufficio.offline.cache import MeasurementCache
from sufficio.runtime.early_layers import write_early_layers

FOLDER = WORK / "incidents"
MARKED = ["pets-logo-mobilenet", "pets-watermark-mobilenet"]
SOUND_FRAMES, FAULTY_FRAMES = 30, 50

_REFERENCE_ROWS, _INCIDENTS_OF_A_MODEL = 300, 6
_MARKED_SHARE = 0.4
# Each with the cause that should come first.
_FAULTS = {name: (change, cause) for name, (change, _, cause) in faults.FAULTS.items()} | {
    "black": (faults.black, "blank"),
    "glare": (faults.gain(2), "bright"),
    "shrunk": (lambda picture, rng: picture.reduce(2), "size"),
    "tinted": (faults.gain(1.2, 1, 0.8), "colour"),
    "frozen": (None, "frozen"),
}
_CLEAN = ("plain", "plain", "plain", "class-mix", "class-mix", "lots", "daylight")


@dataclass(frozen=True)
class Window:
    """`what` is a fault, a second domain or "marked" for the `broken` cameras. With none, it is the traffic's kind."""

    model: str
    split: str
    number: int
    what: str
    broken: tuple[str, ...] = ()
    cause: str | None = None

    @property
    def log(self):
        return FOLDER / self.split / f"{self.model}-{self.number}-{self.what}.db"


def windows(split):
    """Faults and the number of cameras that they strike go round, so that each model meets different ones."""
    rng, found = np.random.default_rng(0), []
    names, counts = cycle(name for name in _FAULTS if name != "tinted"), cycle((1, 1, 2, 1, 5))

    def add(model, what, cause=None, count=0):
        broken = tuple(sorted(rng.choice(list(CAMERAS), count, replace=False).tolist()))
        found.append(Window(model, split, len(found), what, broken, cause))

    for model in TASK_MODELS:
        for name in islice(names, _INCIDENTS_OF_A_MODEL):
            # Solar cells are grey, so swapped channels would change nothing.
            name = "tinted" if name == "swapped" and model.startswith("solar") else name
            add(model, name, _FAULTS[name][1], next(counts))
        if domain := REAL_SHIFTS.get(model.split("-")[0]):
            add(model, domain, "content", 1)
        for kind in _CLEAN:
            add(model, kind)
    for model in MARKED:
        add(model, "marked", "shortcut", 1)
        add(model, "marked", "shortcut", 2)
        add(model, "plain")
    # The leaves' second domain has only a test split.
    found = [window for window in found if (window.what, split) != ("embrapa", "train")]
    return sorted(found, key=lambda window: "resnet" in window.model)


def calibrated(suite):
    """The model's bundle, calibrated as `sufficio calibrate` does, on 60 images of each camera."""
    folder = FOLDER / suite.name
    if not reference_files(folder):
        shutil.copytree(task_bundle(*suite.name.rsplit("-", 1)), folder, dirs_exist_ok=True)
        write_early_layers(opened := open_bundle(folder))
        rows, labels = (each[:_REFERENCE_ROWS] for each in suite.camera_rows())
        plan = BaselinePlan.of(opened, None, new_backgrounds=False, no_backgrounds=False)
        model = LoadedModel(opened, ModelOptions(threads=1), with_references=False)
        calibrate_locally(model, plan, rows, labels, MeasurementCache(FOLDER / f"{suite.name}.cache"), "reference")
    return folder


def frames(window):
    """Each camera's frames in turn, as its name and its pixels."""
    suite, rng = SuiteModel(window.model), np.random.default_rng(zlib.crc32(window.log.name.encode()))
    images, length = suite.images(window.split), SOUND_FRAMES + FAULTY_FRAMES
    streams = {camera: _files(images, window.what, length, rng) for camera in CAMERAS}
    if window.what in REAL_SHIFTS.values():
        others = suite.images(window.split, window.what)
        streams[window.broken[0]][SOUND_FRAMES:] = _files(others, "plain", FAULTY_FRAMES, rng)
    last = {}
    for step in range(length):
        for camera, look in CAMERAS.items():
            file, is_broken = streams[camera][step], camera in window.broken and step >= SOUND_FRAMES
            picture = faults.changed(file, look, rng)
            if window.what == "daylight":
                picture = faults.gain(0.9 + 0.2 * step / length)(picture, rng)
            elif is_broken and window.what == "frozen":
                picture = last[camera]
            elif is_broken and window.what == "marked" and rng.random() < _MARKED_SHARE:
                # The mark is drawn at the model's input size.
                picture = Image.open(io.BytesIO(suite.task.mark(file))).resize(picture.size, Image.Resampling.BICUBIC)
                picture = faults.CHANGES[look](picture, rng) if look in faults.CHANGES else picture
            elif is_broken and window.what in _FAULTS:
                picture = _FAULTS[window.what][0](picture, rng)
            last[camera] = picture
            yield camera, np.asarray(picture)


def _files(images, kind, length, rng):
    labels = np.array([label for _, label in images])
    if kind == "lots":
        wanted = np.repeat(rng.choice(labels, length // 10), 10)
    elif kind == "class-mix":
        wanted = np.where(rng.random(length) < 0.7, rng.choice(labels), rng.choice(labels, length))
    else:
        wanted = rng.choice(labels, length)
    decks = {label: cycle(rng.permutation(np.flatnonzero(labels == label))) for label in set(labels)}
    return [images[next(decks[label])][0] for label in wanted]


def stage(window):
    """Gives the window's log. A tenth of its requests are searched, and all of a model that has learnt a mark."""
    if not window.log.exists():
        window.log.parent.mkdir(parents=True, exist_ok=True)
        asyncio.run(_serve(calibrated(SuiteModel(window.model)), window, partial := window.log.with_suffix(".partial")))
        partial.rename(window.log)
        print(f"Staged {window.log.name}", flush=True)
    return window.log


async def _serve(bundle, window, log):
    for leftover in log.parent.glob(f"{log.name}*"):
        leftover.unlink()
    rate = 1 if window.model in MARKED else 0.1
    settings = EngineSettings(threads=1, log=str(log), sample_rate=rate, search_mode="inline", log_images="crops")
    engine = Engine([bundle], settings)
    await engine.start()
    for camera, pixels in frames(window):
        await engine.audit(AuditRequest(pixels, source=camera))
    await engine.close()
