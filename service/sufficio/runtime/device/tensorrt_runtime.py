"""`--backend tensorrt`: runs a cached engine on our own memory and stream."""

import tensorrt as trt

from sufficio.bundle.reading import Bundle
from sufficio.errors import SetupError
from sufficio.runtime.backends import BackendChoice
from sufficio.runtime.device.backend import DeviceBackend
from sufficio.runtime.device.cuda import CudaMemory
from sufficio.runtime.device.engines import TensorRtEngine, load_engine


def open_device(bundle: Bundle, choice: BackendChoice, max_batch: int) -> DeviceBackend:
    engine = load_engine(bundle, max_batch)
    memory = CudaMemory(engine.signature)
    # Left alone, each context would allocate for the largest profile. They run in turn, so they can share.
    size = max(engine.engine.device_memory_size_v2, 1)
    workspace = memory.allocate(size), size
    contexts = [_ExecutionContext(engine, index, memory, workspace) for index in range(len(engine.profiles))]
    context_for = {rows: context for context, sizes in zip(contexts, engine.profiles, strict=True) for rows in sizes}
    return DeviceBackend(
        bundle.manifest, engine.signature, memory, lambda rows: context_for[rows].launch(rows), list(context_for)
    )


class _ExecutionContext:
    """TensorRT's execution context for one optimisation profile. Switching one between profiles is slow."""

    def __init__(self, engine: TensorRtEngine, profile: int, memory: CudaMemory, workspace: tuple[int, int]) -> None:
        self._engine, self._stream, self._rows = engine, memory.stream, 0
        self._context = engine.engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if self._context is None:
            raise SetupError("TensorRT has no room on the GPU to run the model; lower --max-batch")
        _require(self._context.set_optimization_profile_async(profile, self._stream), "select a batch profile")
        self._context.set_device_memory(*workspace)
        for name, address in memory.addresses.items():
            _require(self._context.set_tensor_address(name, address), f"bind {name}")
        memory.wait()

    def launch(self, rows: int) -> None:
        if rows != self._rows:
            self._rows = 0
            for name, tensor in self._engine.signature.inputs.items():
                _require(self._context.set_input_shape(name, tensor.shape_at(rows)), f"take a batch of {rows}")
            self._rows = rows
        _require(self._context.execute_async_v3(self._stream), "start the engine")


def _require(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise SetupError(f"TensorRT could not {action}, and has printed why")
