"""`--backend torch-cuda` and `torch-cpu`. On CUDA, each batch size is captured once as a CUDA graph, and replayed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sufficio.bundle.reading import Bundle
from sufficio.errors import SetupError
from sufficio.runtime.backends import BackendChoice
from sufficio.runtime.device.backend import DeviceBackend, staging_shapes
from sufficio.runtime.device.masking import GraphSignature, masked_graph
from sufficio.runtime.device.torch_program import TorchProgram

_SIZE_FACTOR = 2
# Libraries choose kernels and allocate on their first runs, which a capture must not record.
_RUNS_BEFORE_CAPTURE = 3


def open_device(bundle: Bundle, choice: BackendChoice, max_batch: int) -> DeviceBackend:
    device = _gpu() if choice.name.is_gpu else torch.device("cpu")
    torch.set_num_threads(choice.threads)
    model, signature = masked_graph(bundle, max_batch)
    try:
        program, memory = TorchProgram(model, device), _TorchMemory(signature, device)
    except torch.OutOfMemoryError as error:
        raise SetupError("the GPU is out of memory. Lower --max-batch, or serve fewer models on it") from error

    def run(rows: int) -> None:
        feeds = {name: memory.device[name][: tensor.shape_at(rows)[0]] for name, tensor in signature.inputs.items()}
        for name, value in program.run(feeds).items():
            memory.device[name][:rows].copy_(value)

    launch = _CudaGraphs(run, memory.stream).replay if memory.stream is not None else run
    return DeviceBackend(bundle.manifest, signature, memory, launch, signature.sizes(_SIZE_FACTOR))


def _gpu() -> torch.device:
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise SetupError(
            "--backend torch-cuda cannot use a GPU: this torch was built without CUDA. Install a CUDA build"
        )
    if not torch.cuda.is_available():
        raise SetupError(
            f"--backend torch-cuda cannot use a GPU: torch sees none. Check that the NVIDIA driver supports CUDA "
            f"{torch.version.cuda}, and that the container is given a GPU"
        )
    # TF32 would round products more coarsely than the search id's fp32 says.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return torch.device("cuda", 0)


class _TorchMemory:
    def __init__(self, signature: GraphSignature, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        self.stream = torch.cuda.Stream(device) if on_gpu else None  # type: ignore[no-untyped-call]
        self.device: dict[str, torch.Tensor] = {}
        self._staged: dict[str, torch.Tensor] = {}
        for name, shape in staging_shapes(signature).items():
            tensor = signature.tensors[name]
            dtype = torch.from_numpy(np.empty(0, tensor.dtype)).dtype
            self.device[name] = torch.empty(tensor.shape, dtype=dtype, device=device)
            self._staged[name] = torch.empty(shape, dtype=dtype, pin_memory=on_gpu)
        self.host: dict[str, NDArray[Any]] = {name: staged.numpy() for name, staged in self._staged.items()}

    def upload(self, name: str, count: int, at: int = 0) -> None:
        self._copy(self.device[name][at : at + count], self._staged[name][:count])

    def download(self, name: str, count: int) -> None:
        self._copy(self._staged[name][:count], self.device[name][:count])

    def wait(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()

    def _copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        if self.stream is None:
            target.copy_(source)
            return
        with torch.cuda.stream(self.stream):
            target.copy_(source, non_blocking=True)


class _CudaGraphs:
    def __init__(self, run: Callable[[int], None], stream: torch.cuda.Stream) -> None:
        self._run, self._stream = run, stream
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        # One pool will do: graphs run one at a time, and each ends by copying its outputs out of it.
        self._pool = torch.cuda.graph_pool_handle()
        # The weights went up on the default stream.
        torch.cuda.synchronize()

    def replay(self, rows: int) -> None:
        with torch.cuda.stream(self._stream):
            if rows not in self._graphs:
                self._graphs[rows] = self._capture(rows)
            self._graphs[rows].replay()

    def _capture(self, rows: int) -> torch.cuda.CUDAGraph:
        for _ in range(_RUNS_BEFORE_CAPTURE):
            self._run(rows)
        graph = torch.cuda.CUDAGraph()
        # Other models go on running in other threads while this one loads.
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            self._run(rows)
        return graph
