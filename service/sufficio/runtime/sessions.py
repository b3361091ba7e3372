"""The one place that imports ONNX Runtime and opens its sessions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import TypeAlias

from sufficio.errors import ModelError, SetupError, first_line

# Read at import, from version 1.31 on.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

Session: TypeAlias = ort.InferenceSession

_WARNINGS, _FATAL_ONLY = 2, 4
_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    # TF32 would round products more coarsely than the search id's fp32 says.
    "use_tf32": "0",
    # A session sees one batch size, so its arena need not grow by doubling.
    "arena_extend_strategy": "kSameAsRequested",
}


def open_session(model: Path | bytes, threads: int, *, optimise: bool = True, appended: bytes = b"") -> Session:
    """`appended` is a second ONNX file, whose nodes and outputs are added to those of the model's file."""
    _refuse_two_runtimes()
    options = _options(threads)
    # A memory plan is kept for each batch size, which adds up.
    options.enable_mem_pattern = False
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        source = model.read_bytes() + appended if appended and isinstance(model, Path) else model
        session = Session(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        name = model if isinstance(model, Path) else "the model"
        raise ModelError(f"ONNX Runtime cannot load {name}: {first_line(error)}") from error
    # It keeps this copy of the weights only to fall back on another provider.
    session._model_bytes = None
    return session


def open_cuda_session(model: bytes, threads: int) -> Session:
    require_cuda_provider()
    ort.preload_dlls()
    options = _options(threads)
    # It warns of nodes that it leaves on the CPU, each of which costs a copy in every batch.
    options.log_severity_level = _WARNINGS
    try:
        session = Session(model, options, providers=[(_CUDA, _CUDA_OPTIONS)], enable_fallback=False)
    except Exception as error:
        raise SetupError(f"--backend cuda cannot load the model: {first_line(error)}") from error
    # ONNX Runtime only warns when a provider fails to load, and goes on with the CPU.
    if _CUDA not in session.get_providers():
        raise SetupError(
            "--backend cuda cannot use a GPU: ONNX Runtime could not load its CUDA provider. Install Sufficio with "
            "[gpu] in a new environment, which brings the CUDA and cuDNN libraries that it needs"
        )
    return session


def require_cuda_provider() -> None:
    _refuse_two_runtimes()
    if _CUDA not in ort.get_available_providers():
        raise SetupError("--backend cuda needs onnxruntime-gpu; install Sufficio with [gpu] in place of [cpu]")


@contextmanager
def silenced() -> Iterator[None]:
    """Silences ONNX Runtime's default logger, for sessions that a library opens itself."""
    ort.set_default_logger_severity(_FATAL_ONLY)
    try:
        yield
    finally:
        ort.set_default_logger_severity(_WARNINGS)


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Its errors reach us as exceptions.
    options.log_severity_level = _FATAL_ONLY
    # Between runs the cores belong to decoding and to other models.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


@cache
def _refuse_two_runtimes() -> None:
    if all(any(distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise SetupError(
            "onnxruntime and onnxruntime-gpu are both installed, and they overwrite each other's files; "
            "uninstall both, then install one"
        )
