"""The one place that imports ONNX Runtime and opens its sessions."""

import os
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import TypeAlias

from sufficio.errors import ModelError, SetupError, first_line

# Read at import, from version 1.31 on.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

Session: TypeAlias = ort.InferenceSession

_FATAL_ONLY = 4


def open_session(model: Path | bytes, threads: int, *, optimise: bool = True) -> Session:
    _refuse_two_runtimes()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Its errors reach us as exceptions.
    options.log_severity_level = _FATAL_ONLY
    # A memory plan is kept for each batch size, which adds up.
    options.enable_mem_pattern = False
    # Between runs the cores belong to decoding and to other models.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = Session(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        name = model if isinstance(model, Path) else "the model"
        raise ModelError(f"ONNX Runtime cannot load {name}: {first_line(error)}") from error
    return session


@cache
def _refuse_two_runtimes() -> None:
    if all(any(distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise SetupError(
            "onnxruntime and onnxruntime-gpu are both installed, and they overwrite each other's files; "
            "uninstall both, then install one"
        )
