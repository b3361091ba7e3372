"""The one place that imports ONNX Runtime and opens its sessions."""

import os
from enum import StrEnum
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
_CUDA = "CUDAExecutionProvider"
_NO_GPU = "--backend cuda cannot use a GPU"


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def open_session(model: Path | bytes, threads: int, *, optimise: bool = True, device: Device = Device.CPU) -> Session:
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
    providers = _cuda_providers() if device is Device.CUDA else ["CPUExecutionProvider"]
    try:
        session = Session(model, options, providers=providers, enable_fallback=False)
    except Exception as error:
        if device is Device.CUDA and "CUDA" in str(error):
            raise SetupError(f"{_NO_GPU}: {first_line(error)}") from error
        name = model if isinstance(model, Path) else "the model"
        raise ModelError(f"ONNX Runtime cannot load {name}: {first_line(error)}") from error
    # ONNX Runtime only warns when a provider fails to load, and goes on with the CPU.
    if device is Device.CUDA and _CUDA not in session.get_providers():
        raise SetupError(f"{_NO_GPU}; check the NVIDIA driver, and that the container is given a GPU")
    return session


def open_cuda_session(model: bytes, threads: int) -> Session:
    return open_session(model, threads, device=Device.CUDA)


def require_cuda_provider() -> None:
    _refuse_two_runtimes()
    if _CUDA not in ort.get_available_providers():
        raise SetupError("--backend cuda needs onnxruntime-gpu; install Sufficio with [gpu] in place of [cpu]")


def _cuda_providers() -> list[object]:
    require_cuda_provider()
    ort.preload_dlls()
    # TF32 would round products more coarsely than the search id's fp32 says.
    return [(_CUDA, {"use_tf32": "0", "arena_extend_strategy": "kSameAsRequested"})]


@cache
def _refuse_two_runtimes() -> None:
    if all(any(distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise SetupError(
            "onnxruntime and onnxruntime-gpu are both installed, and they overwrite each other's files; "
            "uninstall both, then install one"
        )
