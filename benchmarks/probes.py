"""Two-class models for the studies' benchmarks: a logistic last layer on frozen ResNet-18 features."""

import csv
import json
import subprocess
import sys

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.common import DATA, WORK
from benchmarks.heads import copy_with_head
from sufficio import Auditor

SIDE = 192
FOLDER = WORK / "studies"


def sufficio(*arguments):
    return subprocess.run([sys.executable, "-m", "sufficio", *map(str, arguments)], check=True, stdout=subprocess.PIPE)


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


def trunk():
    """A bundle that sees the whole image, and whose head is yet to be trained."""
    import timm
    import torch

    folder = FOLDER / "trunk"
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        torch.save(
            timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2).state_dict(), FOLDER / "trunk.pt"
        )
        options = ["--checkpoint", FOLDER / "trunk.pt", "--size", SIDE, "--resize", 0]
        sufficio("export", "timm:resnet18.a1_in1k", *options, "-o", folder)
    return folder


def embeddings(name, rows):
    file = FOLDER / f"{name}.npy"
    if not file.exists():
        auditor = Auditor.load(trunk(), threads=1)
        np.save(file, [auditor.audit(row["file"], budget=0).embedding for row in rows])
    return np.load(file)


def train(name, features, labels, class_names):
    """Returns the bundle and the fitted layer."""
    fitted = LogisticRegression(C=0.1, class_weight="balanced", max_iter=2000).fit(features, labels)
    halves, folder = np.array([-0.5, 0.5]), FOLDER / name
    copy_with_head(trunk(), folder, (halves[:, None] * fitted.coef_, halves * fitted.intercept_))
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"labels": class_names}))
    return folder, fitted


def study_regions(name, *arguments):
    """Keeps what it measures, so a second run is quick."""
    options = ["--threads", 1, "--cache", FOLDER / "regions.cache", "--json", "-o", FOLDER / f"{name}.html"]
    return json.loads(sufficio("study", "regions", *arguments, *options).stdout)
