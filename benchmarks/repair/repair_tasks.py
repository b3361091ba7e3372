"""Three data sets in which something spurious goes with the class, and a plain model trained on each.

Each has a biased form and an unbiased one. The seed draws the training rows or their grounds, and the plain model.
"""

import csv
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

from benchmarks.common import WORK, sufficio
from benchmarks.repair import shapes
from benchmarks.studies import probes
from sufficio.bundle.reading import open_bundle
from sufficio.offline.cache import MeasurementCache
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.head import LinearHead
from sufficio.repair.writing import copy_with_head
from sufficio.runtime.backends import BackendChoice

FOLDER = WORK / "repair"
CACHE = FOLDER / "cache"
TIE = 0.95
BACKGROUND, PET_SIDE, PET_POSES, TEST_PETS = 2, 224, 2, 160
SHAPES, SHAPE_NOISE = {"train": 2000, "validation": 500, "test": 1000}, 12


def embed(folder, files, cache=CACHE):
    with closing(MeasurementCache(cache / "measures.db")) as records:
        workspace = Workspace(cache, records)
        return workspace.encode_all(
            list(map(Path, files)), BundleEncoder(open_bundle(folder), BackendChoice()), ""
        ).vectors


def write_rows(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("file", "split", "label", "group"), *rows])
    return file


def faces(seed, biased):
    """Smiling has no tie to perceived gender that a model could lean on much, so it is the unbiased form."""
    label = "Blond_Hair" if biased else "Smiling"
    rows = probes.table("faces/attributes.csv")
    return [(row["file"], row["split"], int(row[label]), ["woman", "man"][int(row["Male"])]) for row in rows]


def pasted(index, row, ground, pose):
    """The animal, small, on coarse noise that is grass green or a carpet's red."""
    file = FOLDER / "pets" / f"{index}-{ground}-{pose}.jpg"
    if not file.exists():
        rng, animal = np.random.default_rng([index, pose]), Image.open(row["file"]).convert("RGBA")
        animal.putalpha(Image.fromarray(np.asarray(Image.open(row["mask"])) != BACKGROUND).convert("L"))
        animal = animal.crop(animal.getbbox())
        animal.thumbnail((int(rng.integers(56, 100)),) * 2)
        corner = tuple(rng.integers(10, PET_SIDE - 10 - np.array(animal.size)))
        grain = rng.normal(0, 35, (PET_SIDE // 6, PET_SIDE // (1 if ground else 6), 1))
        colour = np.array((70, 130, 50) if ground else (140, 60, 60)) + rng.normal(0, 12, 3)
        picture = Image.fromarray((colour + grain).clip(0, 255).astype(np.uint8)).resize((PET_SIDE, PET_SIDE))
        picture.paste(animal, corner, animal)
        file.parent.mkdir(parents=True, exist_ok=True)
        picture.save(file, quality=95)
    return str(file)


def pets(seed, biased):
    """No animal is in two splits. The test animals are the same for every seed, and stand on both grounds."""
    rng, table = np.random.default_rng(seed), probes.table("pets/labels.csv")
    order, rows = np.random.default_rng(2026).permutation(len(table)), []
    order[TEST_PETS:] = rng.permutation(order[TEST_PETS:])
    for place, index in enumerate(order):
        split = "test" if place < TEST_PETS else "validation" if place < TEST_PETS + 110 else "train"
        is_dog = int(table[index]["label"] == "dog")
        for pose in range(PET_POSES):
            for ground in (0, 1) if split == "test" else [is_dog ^ (rng.random() > (TIE if biased else 0.5))]:
                rows.append((pasted(index, table[index], ground, pose), split, is_dog, ["carpet", "grass"][ground]))
    return rows


def placed_shapes(seed, biased):
    rng, rows = np.random.default_rng(seed), []
    for part, (split, count) in enumerate(SHAPES.items()):
        for index in range(count):
            shape = index % 2
            place = shape ^ (rng.random() > (TIE if biased and split != "test" else 0.5))
            file = FOLDER / "shapes" / f"{split}-{index}-{place}.png"
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                shapes.draw(shape, place, np.random.default_rng([part, index]), SHAPE_NOISE).save(file)
            rows.append((str(file), split, shape, shapes.PLACES[place]))
    return rows


def shape_network():
    """It has no pooling over the picture, so it can see where a shape is."""
    layers = probes.block(3, 16), probes.block(16, 32, stride=2), probes.block(32, 32, stride=2), nn.MaxPool2d(4)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))


def two_class_resnet():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2)
    nn.init.normal_(model.fc.weight, generator=torch.Generator().manual_seed(0))
    return model


@cache
def resnet_trunk():
    folder = FOLDER / "resnet18"
    if not folder.exists():
        mean, std = (",".join(map(str, values)) for values in (probes.MEAN, probes.STD))
        source = "benchmarks.repair.repair_tasks:two_class_resnet"
        sufficio("export", source, "--size", 224, "--mean", mean, "--std", std, "--no-proxy", "-o", folder)
    return folder


def plain_head(rows, folder, names, seed):
    """Logistic regression, with scikit-learn's defaults, on a seeded nine tenths of the training rows."""
    rng, trunk = np.random.default_rng(seed), open_bundle(resnet_trunk())
    files, labels = zip(*((row[0], row[2]) for row in rows if row[1] == "train" and rng.random() < 0.9), strict=True)
    fitted = LogisticRegression(max_iter=2000).fit(embed(trunk.folder, files), labels)
    head = LinearHead(*(np.concatenate([-half, half]) for half in (fitted.coef_ / 2, fitted.intercept_ / 2)))
    folder.mkdir()
    copy_with_head(replace(trunk, manifest=trunk.manifest.model_copy(update={"labels": tuple(names)})), head, folder)


def plain_network(rows, folder, names, seed):
    torch.manual_seed(seed)
    files, labels = zip(*((row[0], row[2]) for row in rows if row[1] == "train"), strict=True)
    pixels = torch.tensor(np.array([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 255
    model, labels = shape_network(), torch.tensor(labels)
    optimiser = torch.optim.Adam(model.parameters(), 0.002)
    for batch in torch.cat([torch.randperm(len(files)) for _ in range(3)]).split(50):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(pixels[batch]), labels[batch]).backward()
        optimiser.step()
    weights, labels_file = folder.with_suffix(".pt"), folder.with_suffix(".txt")
    torch.save(model.state_dict(), weights)
    labels_file.write_text("\n".join(names))
    options = ["--size", shapes.SIDE, "--checkpoint", weights, "--labels", labels_file]
    sufficio("export", "benchmarks.repair.repair_tasks:shape_network", *options, "-o", folder)


TASKS = {
    "faces": (faces, plain_head, ["no", "yes"]),
    "pets": (pets, plain_head, ["cat", "dog"]),
    "shapes": (placed_shapes, plain_network, shapes.CLASSES),
}


def task(name, seed, biased=True):
    """The plain model's bundle, and the data set. They are made on first use."""
    make_rows, train, names = TASKS[name]
    folder = FOLDER / f"{name}-{'biased' if biased else 'unbiased'}-{seed}"
    if not (folder / "plain").exists():
        rows = make_rows(seed, biased)
        write_rows(folder / "labels.csv", rows)
        train(rows, folder / "plain", names, seed)
    return folder / "plain", folder / "labels.csv"
