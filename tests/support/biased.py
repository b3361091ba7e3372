"""A task with a shortcut: how red a picture is gives its class, and how green it is nearly does."""

import csv

import numpy as np
from PIL import Image

from tests.support.models import Builder

SIDE, CLASSES, GROUPS = 16, ("pale", "deep"), ("dry", "lush")
LEANING, SOUND = [4.0, 12.0, 0.0], [20.0, 0.0, 0.0]


def tinted_model(slopes=LEANING, *, outputs=2, head="gemm", bias="own", dtype=np.float32):
    """Its embedding is the mean of each colour. `bias` is "own", "none", or "shared" with the convolution."""
    b = Builder(dtype)
    zeros = b.const(np.zeros(3))
    kernel = np.eye(3)[:, :, None, None] * np.ones((4, 4)) / 16
    pooled = b.op("GlobalAveragePool", b.op("Relu", b.op("Conv", "pixels", b.const(kernel), zeros, strides=[4, 4])))
    shares = {1: [1], 2: [-0.5, 0.5], 3: [-0.5, 0.5, -1]}[outputs]
    weight = np.outer(shares, slopes) if np.ndim(slopes) == 1 else np.array(slopes)
    biases = {"own": lambda: [b.const(-weight.sum(axis=1) / 2)], "shared": lambda: [zeros], "none": list}[bias]()
    if head == "conv":
        scores = b.op("Conv", pooled, b.const(weight[:, :, None, None]), *biases)
    elif head == "gemm":
        scores = b.op("Gemm", b.op("Flatten", pooled), b.const(weight), *biases, transB=1)
    else:
        scores = b.op("MatMul", b.op("Flatten", pooled), b.const(weight.T))
        scores = b.op("Add", *biases, scores) if biases else scores
    return b.model(["n", 3, SIDE, SIDE], {"scores": scores}, input_type={np.float32: 1, np.float16: 10}[dtype])


def tinted(label, group, rng):
    colour = np.array([0.38 + 0.24 * label, 0.25 + 0.5 * group, 0.5]) + rng.normal(0, 0.05, 3)
    return Image.fromarray((255 * (colour + rng.normal(0, 0.03, (SIDE, SIDE, 3))).clip(0, 1)).astype(np.uint8))


def write_biased(folder, sizes=(("train", 300), ("validation", 120), ("test", 120)), tie=0.9):
    """Returns the rows of its `labels.csv`. In the test split, colour says nothing of the class."""
    rng, rows = np.random.default_rng(0), []
    folder.mkdir(parents=True)
    for split, count in sizes:
        for index in range(count):
            label = index % 2
            group = label ^ (rng.random() > (0.5 if split == "test" else tie))
            tinted(label, group, rng).save(folder / f"{split}-{index}.png")
            rows.append(
                {
                    "file": str(folder / f"{split}-{index}.png"),
                    "label": CLASSES[label],
                    "split": split,
                    "ground": GROUPS[group],
                }
            )
    write_rows(folder / "labels.csv", rows)
    return rows


def write_rows(file, rows, **options):
    with file.open("w", newline="", encoding=options.pop("encoding", "utf-8")) as stream:
        writer = csv.DictWriter(stream, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return file
