"""Opens the backend that the user chose. None ever stands in for another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from sufficio.bundle.reading import MODEL_FILE, Bundle
from sufficio.errors import MissingExtraError, SetupError, first_line
from sufficio.runtime.backend import Backend
from sufficio.runtime.onnx_backend import DEFAULT_MAX_BATCH, OnnxBackend
from sufficio.runtime.remote_backend import RemoteBackend
from sufficio.runtime.sessions import require_cuda_provider

GPU_MAX_BATCH = 128


class BackendName(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    TENSORRT = "tensorrt"
    TORCH_CUDA = "torch-cuda"
    TORCH_CPU = "torch-cpu"

    @property
    def is_gpu(self) -> bool:
        return self not in (BackendName.CPU, BackendName.TORCH_CPU)


_EXTRAS = {
    BackendName.CUDA: "gpu",
    BackendName.TENSORRT: "gpu,tensorrt",
    BackendName.TORCH_CUDA: "cpu,torch",
    BackendName.TORCH_CPU: "cpu,torch",
}


@dataclass(frozen=True)
class BackendChoice:
    """With no `max_batch`, the backend's own default holds."""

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
        return OnnxBackend(bundle.folder / MODEL_FILE, manifest, choice.threads, max_batch)
    if name is BackendName.CUDA:
        require_cuda_provider()
        with importing_for(name):
            from sufficio.runtime.device.onnx_cuda import open_cuda
        return open_cuda(bundle, choice.threads, max_batch)
    if name is BackendName.TENSORRT:
        with importing_for(name):
            from sufficio.runtime.device.tensorrt_runtime import open_tensorrt
        return open_tensorrt(bundle, max_batch)
    with importing_for(name):
        from sufficio.runtime.device.torch_runtime import open_torch
    return open_torch(bundle, choice.threads, max_batch, on_gpu=name.is_gpu)


def require_local(bundle: Bundle, name: BackendName) -> None:
    if remote := bundle.manifest.remote:
        raise SetupError(
            f"{bundle.name} stays on {remote.connection.address}, so the {name} backend cannot run it; "
            "serve it with the default backend, or export the model's own file"
        )


@contextmanager
def importing_for(name: BackendName) -> Iterator[None]:
    """Turns a failed import of a backend's packages into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name, _EXTRAS[name]) from error
    except (ImportError, OSError) as error:
        raise SetupError(
            f"--backend {name} cannot load its libraries: {first_line(error)}. "
            f"Install Sufficio with [{_EXTRAS[name]}] in a new environment"
        ) from error
