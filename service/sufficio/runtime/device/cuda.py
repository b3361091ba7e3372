"""The CUDA runtime: finding the GPU, and pinned and device memory on a stream of our own."""

import ctypes
import math
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart
from numpy.typing import NDArray

from sufficio.errors import SetupError
from sufficio.runtime.device.backend import staging_shapes
from sufficio.runtime.device.masking import GraphSignature

_FIXES = {
    "cudaErrorInsufficientDriver": (
        "there is no NVIDIA driver, or it is too old for CUDA 13. Install one of release 580 or later, "
        "and give the container a GPU"
    ),
    "cudaErrorNoDevice": "no GPU is visible. Check CUDA_VISIBLE_DEVICES, and give the container a GPU",
    "cudaErrorMemoryAllocation": "the GPU is out of memory. Lower --max-batch, or serve fewer models on it",
}


class CudaError(SetupError):
    """A call to the CUDA runtime failed."""


def _checked(result: tuple[Any, ...]) -> Any:
    """The value of a CUDA call, which returns its status first and then any value. Raises CudaError on failure."""
    status, *values = result
    if status != cudart.cudaError_t.cudaSuccess:
        cause = _FIXES.get(status.name) or cudart.cudaGetErrorString(status)[1].decode()
        raise CudaError(f"{cause} ({status.name})")
    return values[0] if values else None


def find_gpu(backend: str) -> str:
    """The name and compute capability of the first visible GPU, which is the one that we use."""
    try:
        _checked(cudart.cudaGetDeviceCount())
        properties = _checked(cudart.cudaGetDeviceProperties(0))
    # The bindings raise RuntimeError when they cannot load a library.
    except (CudaError, RuntimeError) as error:
        raise SetupError(f"--backend {backend} cannot use a GPU: {error}") from error
    return f"{properties.name.decode()}, sm_{properties.major}{properties.minor}"


class CudaMemory:
    """A model's CUDA stream, device buffers and pinned host buffers: allocated once, and freed with the model."""

    def __init__(self, signature: GraphSignature) -> None:
        self._releases: list[Callable[[], object]] = []
        # At exit the driver frees it all, and may be gone before we could.
        weakref.finalize(self, _release, self._releases).atexit = False
        self._stream = _checked(cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking))
        self._releases.append(partial(cudart.cudaStreamDestroy, self._stream))
        self.stream = int(self._stream)
        self.host: dict[str, NDArray[Any]] = {}
        self.addresses: dict[str, int] = {}
        self._pinned: dict[str, int] = {}
        for name, shape in staging_shapes(signature).items():
            tensor = signature.tensors[name]
            staged, whole = (math.prod(sides) * tensor.dtype.itemsize for sides in (shape, tensor.shape))
            self.addresses[name] = self.allocate(whole)
            self._pinned[name] = int(_checked(cudart.cudaMallocHost(staged)))
            self._releases.append(partial(cudart.cudaFreeHost, self._pinned[name]))
            buffer = (ctypes.c_byte * staged).from_address(self._pinned[name])
            self.host[name] = np.frombuffer(memoryview(buffer), tensor.dtype).reshape(shape)

    def allocate(self, size: int) -> int:
        """The address of so many new bytes on the device."""
        address = int(_checked(cudart.cudaMalloc(size)))
        self._releases.append(partial(cudart.cudaFree, address))
        return address

    def upload(self, name: str, count: int, at: int = 0) -> None:
        row, kind = self.host[name].strides[0], cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        target = self.addresses[name] + at * row
        _checked(cudart.cudaMemcpyAsync(target, self._pinned[name], count * row, kind, self._stream))

    def download(self, name: str, count: int) -> None:
        row, kind = self.host[name].strides[0], cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        _checked(cudart.cudaMemcpyAsync(self._pinned[name], self.addresses[name], count * row, kind, self._stream))

    def wait(self) -> None:
        _checked(cudart.cudaStreamSynchronize(self._stream))


def _release(releases: list[Callable[[], object]]) -> None:
    for release in reversed(releases):
        release()
