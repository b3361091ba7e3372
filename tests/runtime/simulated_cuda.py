"""The CUDA runtime on host memory, so that the real backends run without a GPU.

Work on a stream happens only when the stream is waited for, so a missing wait gives wrong numbers. Each call is first
made on the real bindings: with no driver they convert its arguments, and so check them, before they refuse.
"""

import ctypes
import inspect
import itertools
from collections import Counter
from importlib import import_module

import numpy as np
from cuda.bindings import runtime as real

from sufficio.runtime import backends, sessions

_HAS_DRIVER = real.cudaGetDeviceCount()[0] != real.cudaError_t.cudaErrorInsufficientDriver
_OK = real.cudaError_t.cudaSuccess


class SimulatedCuda:
    def __init__(self):
        self.gpu, self.failures = b"Simulated GPU", {}
        self.device, self.pinned, self.streams = {}, {}, {}
        self.copied = Counter()
        self._handles = itertools.count(1)

    def __getattr__(self, name):
        original = getattr(real, name)
        if not hasattr(type(self), f"_{name}"):
            assert not inspect.isroutine(original) or name == "cudaGetErrorString", f"{name} is not simulated"
            return original

        def call(*arguments):
            inspect.signature(original).bind(*arguments)
            # A real driver must never see these addresses.
            length = None if _HAS_DRIVER else len(original(*arguments))
            if name in self.failures:
                return getattr(real.cudaError_t, self.failures[name]), None
            value = getattr(self, f"_{name}")(*arguments)
            result = (_OK,) if value is None else (_OK, value)
            assert length in (None, len(result))
            return result

        return call

    def array(self, address, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return _span(self.device, address, size).view(dtype).reshape(shape)

    def _cudaGetDeviceCount(self):
        return 1

    def _cudaGetDeviceProperties(self, device):
        properties = real.cudaDeviceProp()
        properties.name, properties.major, properties.minor = self.gpu.ljust(256, b"\0"), 9, 0
        return properties

    def _cudaStreamCreateWithFlags(self, flags):
        handle = next(self._handles)
        self.streams[handle] = []
        return real.cudaStream_t(handle)

    def _cudaStreamDestroy(self, stream):
        del self.streams[int(stream)]

    def _cudaStreamSynchronize(self, stream):
        work = self.streams[int(stream)]
        while work:
            work.pop(0)()

    def _cudaMalloc(self, size):
        return _allocate(self.device, size)

    def _cudaMallocHost(self, size):
        return _allocate(self.pinned, size)

    def _cudaFree(self, address):
        del self.device[address]

    def _cudaFreeHost(self, address):
        del self.pinned[address]

    def _cudaMemcpyAsync(self, target, source, size, kind, stream):
        is_up = {"cudaMemcpyHostToDevice": True, "cudaMemcpyDeviceToHost": False}[kind.name]
        _span(self.device if is_up else self.pinned, target, size)
        _span(self.pinned if is_up else self.device, source, size)
        self.copied["up" if is_up else "down"] += size
        self.streams[int(stream)].append(lambda: ctypes.memmove(target, source, size))


def _allocate(blocks, size):
    # As floats these bytes are NaN, and as indices out of range.
    block = np.full(size, 0xFF, np.uint8)
    block[2::4] = 0xC0
    blocks[block.ctypes.data] = block
    return block.ctypes.data


def _span(blocks, address, size):
    for start, block in blocks.items():
        if start <= address and address + size <= start + block.size:
            return block[address - start : address - start + size]
    raise AssertionError(f"{size} bytes at {address:#x} lie outside every block of that kind of memory")


def _bind_a_copy(simulated):
    """Binds an input as ONNX Runtime did before 1.32 for a node on another device: by copying it there and then."""

    def bind_input(binding, name, device, device_id, dtype, shape, address):
        binding.bind_cpu_input(name, simulated.array(address, shape, dtype).copy())

    return bind_input


def simulate_cuda(monkeypatch):
    """Also gives `--backend cuda` the CPU's provider, which takes the same I/O binding."""
    cuda, onnx_cuda = (import_module(f"sufficio.runtime.device.{name}") for name in ("cuda", "onnx_cuda"))
    simulated = SimulatedCuda()
    monkeypatch.setattr(cuda, "cudart", simulated)
    monkeypatch.setattr(backends, "require_cuda_provider", lambda: None)
    monkeypatch.setattr(onnx_cuda, "open_cuda_session", sessions.open_session)
    monkeypatch.setattr(onnx_cuda, "_DEVICE", "cpu")
    monkeypatch.setattr(sessions.ort.IOBinding, "bind_input", _bind_a_copy(simulated))
    return simulated
