"""Two-class models for the studies' benchmarks: ResNet-18's first three stages, frozen, under a new last one.

A new last layer alone does not learn anything as small as an earring.
"""

import csv
import json
from functools import cache

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN as MEAN
from timm.data import IMAGENET_DEFAULT_STD as STD
from torch import nn

from benchmarks.common import DATA, WORK, sufficio

SIDE, STEPS, BATCH = 192, 300, 32
FOLDER = WORK / "studies"


def table(name):
    """A data set's rows, with absolute paths."""
    file = DATA / name
    with file.open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    return [row | {key: str(file.parent / row[key]) for key in ("file", "mask") if row[key]} for row in rows]


def write_table(name, rows):
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / name).open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return FOLDER / name


@cache
def trunk():
    """ResNet-18 up to its third stage."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    layers = (model.conv1, model.bn1, model.act1, model.maxpool, model.layer1, model.layer2, model.layer3)
    return nn.Sequential(*layers).eval().requires_grad_(False).to(memory_format=torch.channels_last)


def last_stage():
    """Narrow, so that it trains in seconds. It has ResNet's stride, so Grad-CAM is as coarse as usual."""
    layers = block(256, 48, side=1), block(48, 64, stride=2), block(64, 64)
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, *pooled, nn.Linear(64, 2)).to(memory_format=torch.channels_last)


def block(inputs, outputs, stride=1, dilation=1, side=3):
    convolution = nn.Conv2d(inputs, outputs, side, stride, dilation * (side // 2), dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def features_of(name, rows):
    file = FOLDER / f"{name}.features"
    if not file.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.save(torch.cat([trunk()(_tensor(row["file"])).half() for row in rows]), file)
    return torch.load(file)


def _tensor(file):
    pixels = np.asarray(Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return torch.tensor((pixels[None] / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)


def train(features, labels, weights, seed):
    """Draws each row as often as its weight says."""
    torch.manual_seed(seed)
    stage, labels = last_stage(), torch.tensor(labels).long()
    optimiser = torch.optim.AdamW(stage.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.003, STEPS)
    for batch in torch.multinomial(torch.tensor(weights), STEPS * BATCH, replacement=True).split(BATCH):
        optimiser.zero_grad()
        nn.functional.cross_entropy(
            stage(nn.functional.dropout2d(features[batch].float(), 0.2)), labels[batch]
        ).backward()
        optimiser.step()
        schedule.step()
    return stage.eval().requires_grad_(False)


def export(name, stage, class_names):
    """A bundle that sees the whole image."""
    file, labels, folder = FOLDER / f"{name}.onnx", FOLDER / f"{name}.txt", FOLDER / name
    model, batch = nn.Sequential(trunk(), stage).eval(), {0: torch.export.Dim("batch")}
    example = (torch.zeros(2, 3, SIDE, SIDE),)
    torch.onnx.export(model, example, file, dynamic_shapes=(batch,), external_data=False, verbose=False)
    labels.write_text("\n".join(class_names))
    mean, std = (",".join(map(str, values)) for values in (MEAN, STD))
    sufficio("export", file, "--mean", mean, "--std", std, "--resize", 0, "--labels", labels, "-o", folder)
    file.unlink()
    return folder


def study_regions(name, *arguments):
    """Keeps what it measures, so a second run is quick."""
    options = ["--threads", 1, "--cache", FOLDER / "regions.cache", "--json", "-o", FOLDER / f"{name}.html"]
    return json.loads(sufficio("study", "regions", *arguments, *options))
