"""Runs ReX 0.4.1 on the first photos of the test split, and keeps each result. It resumes."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import HERE, RESULTS, WORK, append_row, bundle, photos, read_rows
from benchmarks.search.independent import Checker
from sufficio.bundle.reading import open_bundle

# ReX takes about 2, 4 and 15 minutes on each.
IMAGES = {"resnet18": 96, "resnet50": 5, "vit-b16": 3}


def kept_file(model):
    return RESULTS / f"rex-{model}.jsonl"


def rex_python():
    """ReX pins NumPy 1.26, so it gets its own environment, with our version of ONNX Runtime."""
    from onnxruntime import __version__

    python = WORK / "rex-environment" / "bin" / "python"
    if not (python.parent / "ReX").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "rex-xai==0.4.1", f"onnxruntime=={__version__}"], check=True)
    return python


def explain(file, folder, checker):
    with tempfile.TemporaryDirectory() as scratch:
        given, found = Path(scratch, "input.npy"), Path(scratch, "result.npz")
        np.save(given, checker.tensor(file).numpy())
        command = [rex_python(), HERE / "search/rex_worker.py", folder / "model.onnx", given, found]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "TQDM_DISABLE": "1", "OMP_NUM_THREADS": "1"}
        subprocess.run(command, check=True, env=environment)
        result = dict(np.load(found))
    return {
        "file": file.name,
        "model_version": open_bundle(folder).version,
        "area": float(result["mask"].mean()),
        "verified": checker.is_sufficient(file, result["mask"]),
        "passes": int(result["passes"]),
        **{name: round(float(result[name]), 2) for name in ("seconds", "cpu_seconds", "model_seconds")},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=IMAGES, default="resnet18")
    parser.add_argument("--images", type=int)
    arguments = parser.parse_args()
    folder, checker, kept = bundle(arguments.model), Checker(arguments.model), kept_file(arguments.model)
    done = {row["file"] for row in read_rows(kept)}
    for photo in photos()[: arguments.images or IMAGES[arguments.model]]:
        if photo.file.name not in done:
            append_row(kept, row := explain(photo.file, folder, checker))
            print(row, flush=True)


if __name__ == "__main__":
    main()
