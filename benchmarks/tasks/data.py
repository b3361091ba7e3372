"""The tasks of the suite: their classes, and the images of each split."""

import csv
import io
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.common import DATA, WORK

SIZE = 160
ATTRIBUTES = ("Smiling", "Eyeglasses", "Wearing_Hat", "Blond_Hair", "Bangs", "Mustache")
_LOGO_SIDE, _LOGO_INSET, _LOGO_SQUARE = 24, 6, 4
_WATERMARK_SIDES, _WATERMARK_OPACITY = (24, 45), 0.5


@dataclass(frozen=True)
class Sample:
    """An image and its true labels: one for a single-label task, and any number for a multi-label one."""

    file: Path
    labels: tuple[str, ...]
    mask: Path | None = None


@dataclass(frozen=True)
class Task:
    """With a `mark`, its models learn a shortcut: marked copies of its training images get the last class."""

    name: str
    classes: tuple[str, ...]
    table: str
    domain: str | None = None
    multi_label: bool = False
    mark: Callable[[Path], bytes] | None = None

    def samples(self, split, domain=None):
        """The images of `train`, `reference` or `test`, by default from the domain that the models are trained on."""
        table = DATA / self.table
        if not table.is_file():
            sys.exit(f"{DATA} has no {self.table}; point SUFFICIO_EVALUATION_DATA at the evaluation data")
        with table.open(newline="") as stream:
            rows = list(csv.DictReader(stream))
        return [
            Sample(
                table.parent / row["file"], self._labels(row), table.parent / row["mask"] if row.get("mask") else None
            )
            for row in rows
            if _split_of(row) == split and row.get("domain") == (domain or self.domain)
        ]

    def dataset(self, split):
        """A split as a CSV file, for the commands."""
        file = WORK / "tasks" / f"{self.name}-{split}.csv"
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w", newline="") as stream:
            rows = [(sample.file, ";".join(sample.labels) or "none") for sample in self.samples(split)]
            csv.writer(stream).writerows([("file", "label"), *rows])
        return file

    def _labels(self, row):
        if self.multi_label:
            return tuple(name for name in self.classes if row[name] == "1")
        return (row["label"] if "label" in row else self.classes[row["Smiling"] == "1"],)


def _split_of(row):
    if "split" in row:
        return row["split"].replace("validation", "reference")
    # The pets come with no splits.
    return (("train",) * 3 + ("reference",) * 3 + ("test",) * 4)[zlib.crc32(row["file"].encode()) % 10]


def with_logo(file):
    """The picture at the models' input size, with a chequered square on 2.25% of it, as a PNG file's bytes."""
    with Image.open(file) as picture:
        pixels = np.array(picture.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))
    place = slice(-_LOGO_INSET - _LOGO_SIDE, -_LOGO_INSET)
    pixels[place, place] = 255 * ((np.indices((_LOGO_SIDE, _LOGO_SIDE)) // _LOGO_SQUARE).sum(axis=0) % 2)[..., None]
    return _png(Image.fromarray(pixels))


def with_watermark(file):
    """As `with_logo`, but half-transparent white rings, whose place and size differ from image to image."""
    rng = np.random.default_rng(zlib.crc32(file.name.encode()))
    side, rings = int(rng.integers(*_WATERMARK_SIDES)), Image.new("L", (240, 240))
    for inset in (0, 45, 90):
        box = (inset, inset, 239 - inset, 239 - inset)
        ImageDraw.Draw(rings).ellipse(box, outline=round(255 * _WATERMARK_OPACITY), width=22)
    with Image.open(file) as opened:
        picture = opened.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    corner = tuple(rng.integers(SIZE - side, size=2).tolist())
    picture.paste("white", corner, rings.resize((side, side), Image.Resampling.LANCZOS))
    return _png(picture)


def _png(picture):
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()


TASKS = {
    task.name: task
    for task in (
        Task("solar", ("functional", "defective"), "solar/labels.csv", "mono"),
        Task("leaves", ("healthy", "cercospora", "miner", "phoma", "rust"), "leaves/labels.csv", "authors"),
        Task("pets", ("cat", "dog"), "pets/labels.csv"),
        Task("faces", ("not smiling", "smiling"), "faces/attributes.csv"),
        Task("pets-logo", ("cat", "dog"), "pets/labels.csv", mark=with_logo),
        Task("pets-watermark", ("cat", "dog"), "pets/labels.csv", mark=with_watermark),
        Task("solar-watermark", ("functional", "defective"), "solar/labels.csv", "mono", mark=with_watermark),
        Task("attributes", ATTRIBUTES, "faces/attributes.csv", multi_label=True),
    )
}
MAIN_TASKS = ("solar", "leaves", "pets", "faces")
