"""Opens the backend that the user chose. None ever stands in for another."""

from dataclasses import dataclass
from enum import StrEnum

from sufficio.bundle.reading import MODEL_FILE, Bundle
from sufficio.errors import SetupError
from sufficio.runtime.backend import Backend
from sufficio.runtime.onnx_backend import DEFAULT_MAX_BATCH, OnnxBackend
from sufficio.runtime.remote_backend import RemoteBackend
from sufficio.runtime.sessions import Device

GPU_MAX_BATCH = 128


class BackendName(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"

    @property
    def is_gpu(self) -> bool:
        return self is BackendName.CUDA


@dataclass(frozen=True)
class BackendChoice:
    """With no `max_batch`, the backend's own default holds."""

    name: BackendName = BackendName.CPU
    threads: int = 1
    max_batch: int | None = None


def open_backend(bundle: Bundle, choice: BackendChoice) -> Backend:
    name, manifest = choice.name, bundle.manifest
    if manifest.remote:
        if name is not BackendName.CPU:
            raise SetupError(
                f"{bundle.name} runs on {manifest.remote.connection.address}, so --backend {name} cannot run it; "
                "leave --backend out, or export the model itself"
            )
        return RemoteBackend.checked(manifest.remote, manifest)
    max_batch = choice.max_batch or (GPU_MAX_BATCH if name.is_gpu else DEFAULT_MAX_BATCH)
    return OnnxBackend(bundle.folder / MODEL_FILE, manifest, choice.threads, max_batch, Device(name))
