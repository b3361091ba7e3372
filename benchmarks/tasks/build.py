"""Trains and exports every task's models, and keeps them in `benchmarks/work/tasks`. What is there is not made again.

python -m benchmarks.tasks.build [TASK ...]
"""

import sys

import safetensors.torch
import timm

import sufficio
from benchmarks.common import WORK
from benchmarks.tasks.data import SIZE, TASKS
from benchmarks.tasks.training import NETWORKS, train

FOLDER = WORK / "tasks"


def checkpoint(task, network):
    file = FOLDER / f"{task}-{network}.safetensors"
    if not file.exists():
        print(f"Training {task} on {network} ...", flush=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(train(TASKS[task], network).state_dict(), file.with_suffix(".partial"))
        file.with_suffix(".partial").rename(file)
    return file


def source_model(task, network):
    """The trained model in timm, with nothing of Sufficio's around it."""
    model = timm.create_model(NETWORKS[network], num_classes=len(TASKS[task].classes))
    model.load_state_dict(safetensors.torch.load_file(checkpoint(task, network)))
    return model.eval()


def task_bundle(task, network, *, black_box=False):
    """The model's bundle, as exported. Calibrate a copy of it."""
    folder = FOLDER / f"{task}-{network}{'-black-box' * black_box}"
    if not folder.exists():
        result = sufficio.export(
            f"timm:{NETWORKS[network]}",
            folder,
            checkpoint=checkpoint(task, network),
            labels=TASKS[task].classes,
            size=SIZE,
            resize=0,
            check=TASKS[task].dataset("reference"),
            multi_label=TASKS[task].multi_label,
            black_box=black_box,
        )
        print(result.summary, flush=True)
    return folder


if __name__ == "__main__":
    for name in sys.argv[1:] or TASKS:
        for each in NETWORKS:
            task_bundle(name, each)
