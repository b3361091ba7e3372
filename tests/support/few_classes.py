"""Models with few classes, and their traffic."""

import numpy as np

from tests.support.biased import write_rows
from tests.support.images import BLUE, RED, encode, patch_image
from tests.support.models import Builder, colour_model

PART_LABELS = ("good", "defective")
TAGS = ("never", "red", "blue")


def part(seed, is_defective):
    """Dull noise, which is good unless it has a red patch."""
    rng = np.random.default_rng(seed)
    side = int(rng.integers(16, 25))
    return patch_image((255, 0, 0) if is_defective else None, *rng.integers(0, 49 - side, 2), side, seed=seed)


def write_parts(folder, count=80, start=0):
    """Class folders, in which every other part is defective."""
    for seed in range(start, start + count):
        (folder / PART_LABELS[seed % 2]).mkdir(parents=True, exist_ok=True)
        (folder / PART_LABELS[seed % 2] / f"{seed}.png").write_bytes(encode(part(seed, seed % 2)))
    return folder


def tagger(*, sigmoid=True, **options):
    """Says "red" and "blue" each by itself, once more than four cells have that colour."""

    def tail(b, scores):
        logits = b.op("Add", scores, b.const([-5, -1, -1]))
        return b.op("Sigmoid", logits) if sigmoid else logits

    return colour_model(tail=tail, **options)


def tagged(seed, *tags):
    """A picture with a red patch at the top, a smaller blue one at the bottom, both or neither."""
    rng = np.random.default_rng(seed)
    pixels = patch_image(RED if "red" in tags else None, 0, rng.integers(24), rng.integers(20, 25), seed=seed)
    if "blue" in tags:
        pixels[32:, rng.integers(32) :][:, :16] = BLUE
    return pixels


def write_tagged(folder, count=80):
    """A CSV with a yes/no column for each colour."""
    folder.mkdir(parents=True)
    rows = [{"file": f"{seed}.png", "Red": seed % 2, "Blue": seed // 2 % 2} for seed in range(count)]
    for seed, row in enumerate(rows):
        (folder / row["file"]).write_bytes(encode(tagged(seed, "red" * row["Red"], "blue" * row["Blue"])))
    write_rows(folder / "labels.csv", rows)
    return folder


def tied_model(bias=(0, 0, 0)):
    """Names the strongest channel, so that a blank picture ties all three."""
    b = Builder()
    pooled = b.op("Flatten", b.op("GlobalAveragePool", b.op("Conv", "pixels", b.const(np.eye(3)[:, :, None, None]))))
    return b.model(["n", 3, 32, 32], {"y": b.op("Gemm", pooled, b.const(10 * np.eye(3)), b.const(bias))})
