"""What the benchmarks share: the data, the bundles, kept results and intervals."""

import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from sufficio.inputs.datasets import read_dataset

HERE = Path(__file__).resolve().parent
WORK, RESULTS = HERE / "work", HERE / "results"
DATA = Path(os.environ.get("SUFFICIO_EVALUATION_DATA", HERE.parent.parent / "shared" / "data"))

PRESETS = ["fast", "default", "thorough"]
SOURCES = {
    "resnet18": ["timm:resnet18.a1_in1k"],
    "resnet18-black-box": ["timm:resnet18.a1_in1k", "--black-box"],
    "mobilenet": ["timm:mobilenetv3_small_100.lamb_in1k"],
    "resnet50": ["timm:resnet50.a1_in1k"],
    "resnet50-hf": ["hf:microsoft/resnet-50"],
    "vit-b16": ["hf:google/vit-base-patch16-224"],
}


def photos(split="test"):
    if not (DATA / "photos" / split).is_dir():
        sys.exit(f"{DATA} has no photos/{split}; point SUFFICIO_EVALUATION_DATA at the evaluation data")
    return read_dataset(DATA / "photos" / split)


def sufficio(*arguments):
    """Runs the command, and returns what it printed."""
    command = [sys.executable, "-m", "sufficio", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def bundle(name):
    """Exports the model on first use."""
    folder = WORK / name
    if not folder.exists():
        sufficio("export", *SOURCES[name], "-o", folder)
    return folder


def read_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def append_row(file, row):
    file.parent.mkdir(exist_ok=True)
    with file.open("a") as stream:
        stream.write(json.dumps(row) + "\n")


def cpu_kind():
    """The processor's name, and those of its features that decide how fast int8 is."""
    description = Path("/proc/cpuinfo")
    if not description.exists():
        return platform.processor()
    text = description.read_text()
    name = re.search(r"model name\s*: (.*)", text)
    features = [each for each in ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8") if each in text.split()]
    if "avx2_only" in os.environ.get("LD_PRELOAD", ""):
        features = ["held to avx2"]
    return f"{name[1] if name else platform.machine()} ({', '.join(features) or 'no avx2'})"


def cpu_has_vnni():
    return "vnni" in cpu_kind()


def publish(name, figures):
    machine = {"cpu": cpu_kind(), "cores": os.cpu_count(), "onnxruntime": version("onnxruntime")}
    text = json.dumps(figures | machine, indent=2)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)


def with_interval(statistic, *columns, digits=3):
    """A statistic of paired columns, with its 95% bootstrap interval over rows."""
    columns = [np.asarray(column) for column in columns]
    draws = np.random.default_rng(0).integers(len(columns[0]), size=(4000, len(columns[0])))
    low, high = np.percentile([statistic(*(c[rows] for c in columns)) for rows in draws], [2.5, 97.5])
    value, low, high = (round(float(number), digits) for number in (statistic(*columns), low, high))
    return {"value": value, "low": low, "high": high}


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))
