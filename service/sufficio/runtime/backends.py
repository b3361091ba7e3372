"""Opens the backend that the user chose. None ever stands in for another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module

from google.protobuf.message import DecodeError

from sufficio.bundle.reading import MODEL_FILE, Bundle
from sufficio.errors import MissingExtraError, ModelError, SetupError, first_line
from sufficio.runtime.backend import Backend
from sufficio.runtime.onnx_backend import DEFAULT_MAX_BATCH, OnnxBackend
from sufficio.runtime.remote_backend import RemoteBackend
from sufficio.runtime.sessions import require_cuda_provider

GPU_MAX_BATCH = 128
_MOST_BYTES_FOR_A_COPY = 32 * 2**20


class BackendName(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    TENSORRT = "tensorrt"
    TORCH_CUDA = "torch-cuda"
    TORCH_CPU = "torch-cpu"

    @property
    def is_gpu(self) -> bool:
        return self not in (BackendName.CPU, BackendName.TORCH_CPU)


# For each backend but `cpu`: its module in `device/`, which has an `open_device`, and the extras that install it.
_DEVICE_BACKENDS = {
    BackendName.CUDA: ("onnx_cuda", "gpu"),
    BackendName.TENSORRT: ("tensorrt_runtime", "gpu,tensorrt"),
    BackendName.TORCH_CUDA: ("torch_runtime", "cpu,torch"),
    BackendName.TORCH_CPU: ("torch_runtime", "cpu,torch"),
}


@dataclass(frozen=True)
class BackendChoice:
    """What runs a model, on how many threads, and in batches of what size: by default, the backend's own."""

    name: BackendName = BackendName.CPU
    threads: int = 1
    max_batch: int | None = None


def open_backend(bundle: Bundle, choice: BackendChoice) -> Backend:
    name, manifest = choice.name, bundle.manifest
    if manifest.remote and name is BackendName.CPU:
        return RemoteBackend.checked(manifest.remote, manifest)
    require_local(bundle, name)
    max_batch = choice.max_batch or (GPU_MAX_BATCH if name.is_gpu else DEFAULT_MAX_BATCH)
    if name is BackendName.CPU:
        graphs = bundle.read_early_layers(), _logits_graph_if_small(bundle)
        return OnnxBackend(bundle.folder / MODEL_FILE, manifest, choice.threads, max_batch, *graphs)
    if name is BackendName.CUDA:
        require_cuda_provider()
    with importing_for(name):
        module = import_module(f"sufficio.runtime.device.{_DEVICE_BACKENDS[name][0]}")
    backend: Backend = module.open_device(bundle, choice, max_batch)
    return backend


def _logits_graph_if_small(bundle: Bundle) -> bytes:
    """Grad-CAM is a fifth of a small model's pass, and a second copy of its weights costs little.

    Only version 2's search over a background tries masks with no map. A quantised model might round differently.
    """
    manifest, file = bundle.manifest, bundle.folder / MODEL_FILE
    is_used = manifest.graph.grad_cam and manifest.audit.search_version > 1 and bundle.backgrounds
    if not is_used or manifest.precision != "fp32" or file.stat().st_size > _MOST_BYTES_FOR_A_COPY:
        return b""
    from sufficio.runtime.logits_graph import logits_graph

    try:
        return logits_graph(file, manifest.graph.logits)
    except DecodeError as error:
        raise ModelError(f"ONNX Runtime cannot load {file}: {first_line(error)}") from error


def require_local(bundle: Bundle, name: BackendName) -> None:
    if remote := bundle.manifest.remote:
        raise SetupError(
            f"{bundle.name} stays on {remote.connection.address}, so the {name} backend cannot run it; "
            "serve it with the default backend, or export the model's own file"
        )


@contextmanager
def importing_for(name: BackendName) -> Iterator[None]:
    """Turns a failed import of a backend's packages into an error that says what to install."""
    _, extras = _DEVICE_BACKENDS[name]
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name, extras) from error
    except (ImportError, OSError) as error:
        raise SetupError(
            f"--backend {name} cannot load its libraries: {first_line(error)}. "
            f"Install Sufficio with [{extras}] in a new environment"
        ) from error
