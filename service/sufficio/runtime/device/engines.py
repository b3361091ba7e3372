"""Builds TensorRT engines, or takes them from the cache. Every call here exists in both TensorRT 10 and 11."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import tensorrt as trt

from sufficio.bundle.reading import Bundle
from sufficio.errors import SetupError
from sufficio.runtime.device.cuda import find_gpu
from sufficio.runtime.device.engine_cache import CacheEntry, EngineKey, GpuPlatform
from sufficio.runtime.device.masking import GraphSignature, masked_graph, plain_graph

_log = logging.getLogger(__name__)

_VERSIONS = ("10", "11")
# A lone audit's round fits in this many passes. Kernels tuned for a full batch would be slow on it.
_SMALL_BATCH = 16


@dataclass(frozen=True)
class TensorRtEngine:
    """A loaded TensorRT engine, with each optimisation profile's batch sizes.

    `file` is None if the cache could not be written.
    """

    engine: Any
    signature: GraphSignature
    profiles: tuple[range, ...]
    platform: GpuPlatform
    file: Path | None
    was_built: bool


def load_engine(bundle: Bundle, max_batch: int) -> TensorRtEngine:
    """Loads the engine of a bundle's masked graph, which the backend runs. It is built if the cache lacks it."""
    platform = _platform()
    model, signature = masked_graph(bundle, max_batch)
    serialized, sizes = model.SerializeToString(), range(signature.min_batch, signature.max_batch + 1)
    profiles = tuple(part for part in (sizes[:_SMALL_BATCH], sizes[_SMALL_BATCH:]) if part)
    entry = CacheEntry(EngineKey(hashlib.sha256(serialized).hexdigest(), bundle.manifest.precision, profiles, platform))
    if (plan := entry.read()) and (engine := _runtime().deserialize_cuda_engine(plan)) is not None:
        return TensorRtEngine(engine, signature, profiles, platform, entry.file, was_built=False)
    reason = "its cached engine is unusable" if entry.file.exists() else "it has no cached engine"
    _log.warning("Building a TensorRT engine for %s, which can take minutes: %s", bundle.name, reason)
    plan = _build(bundle.name, model, signature, profiles, platform)
    if (engine := _runtime().deserialize_cuda_engine(plan)) is None:
        raise SetupError(f"TensorRT cannot load the engine that it built for {bundle.name}; is the GPU's memory full?")
    try:
        entry.write(plan)
    except OSError as error:
        _log.warning("Cannot keep the engine in %s (%s); set XDG_CACHE_HOME", entry.file.parent, error.strerror)
        return TensorRtEngine(engine, signature, profiles, platform, None, was_built=True)
    return TensorRtEngine(engine, signature, profiles, platform, entry.file, was_built=True)


def build_plain_plan(bundle: Bundle, max_batch: int) -> bytes:
    """A plan for other programs, which takes a batch of images."""
    platform = _platform()
    model, signature = plain_graph(bundle, max_batch)
    return _build(bundle.name, model, signature, (range(signature.min_batch, signature.max_batch + 1),), platform)


def _platform() -> GpuPlatform:
    if trt.__version__.split(".")[0] not in _VERSIONS:
        raise SetupError(f"TensorRT {trt.__version__} is installed, and Sufficio needs 10 or 11; install [tensorrt]")
    return GpuPlatform(find_gpu("tensorrt"), trt.__version__)


@cache
def _logger() -> Any:
    """The one logger: TensorRT keeps the first that it is given, for the life of the process."""
    return trt.Logger(trt.Logger.Severity.ERROR)


@cache
def _runtime() -> Any:
    """The one TensorRT runtime, which must outlive its engines."""
    return trt.Runtime(_logger())


def _build(
    name: str, model: onnx.ModelProto, signature: GraphSignature, profiles: tuple[range, ...], platform: GpuPlatform
) -> bytes:
    builder = trt.Builder(_logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, serialized = trt.OnnxParser(network, _logger()), model.SerializeToString()
    if not parser.parse(serialized):
        problems = "; ".join(parser.get_error(index).desc() for index in range(min(parser.num_errors, 3)))
        raise SetupError(f"TensorRT cannot read the graph of {name}: {problems}. Try --backend cuda")
    config = builder.create_builder_config()
    # TF32 would round products more coarsely than the search id's fp32 says.
    config.clear_flag(trt.BuilderFlag.TF32)
    for sizes in profiles:
        profile = builder.create_optimization_profile()
        for input_name, tensor in signature.inputs.items():
            least, most = tensor.shape_at(sizes[0]), tensor.shape_at(sizes[-1])
            profile.set_shape(input_name, least, most, most)
        config.add_optimization_profile(profile)
    entry = CacheEntry(platform)
    timings = config.create_timing_cache(entry.read() or b"")
    if timings is None or not config.set_timing_cache(timings, False):
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise SetupError(
            f"TensorRT could not build an engine for {name}, and has printed why. "
            "If memory ran out, lower --max-batch; otherwise try --backend cuda"
        )
    # Timings only shorten the next build.
    with suppress(OSError):
        entry.write(bytes(timings.serialize()))
    return bytes(plan)
