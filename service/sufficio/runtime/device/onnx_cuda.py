"""`--backend cuda`: ONNX Runtime's CUDA provider, bound to our own device memory."""

from collections.abc import Callable, Mapping

from sufficio.bundle.reading import Bundle
from sufficio.runtime.backends import BackendChoice
from sufficio.runtime.device.backend import DeviceBackend
from sufficio.runtime.device.cuda import CudaMemory, find_gpu
from sufficio.runtime.device.masking import TensorSpec, masked_graph
from sufficio.runtime.sessions import open_cuda_session

_DEVICE = "cuda"
# Each size costs a copy of the weights.
_SIZE_FACTOR = 4


def open_device(bundle: Bundle, choice: BackendChoice, max_batch: int) -> DeviceBackend:
    find_gpu("cuda")
    model, signature = masked_graph(bundle, max_batch)
    serialized, memory, bound = model.SerializeToString(), CudaMemory(signature), {}

    def bind_all(bind: Callable[..., None], tensors: Mapping[str, TensorSpec], rows: int) -> None:
        for name, tensor in tensors.items():
            bind(name, _DEVICE, 0, tensor.dtype.type, tensor.shape_at(rows), memory.addresses[name])

    # A session plans its convolutions again whenever the batch size differs from the last, so each size has its own.
    for rows in signature.sizes(_SIZE_FACTOR):
        session = open_cuda_session(serialized, choice.threads)
        binding = session.io_binding()
        bind_all(binding.bind_output, signature.outputs, rows)
        bound[rows] = session, binding

    def launch(rows: int) -> None:
        session, binding = bound[rows]
        # The session has a stream of its own, and returns once that has drained.
        memory.wait()
        # Before 1.32, ONNX Runtime may copy an input as it is bound, and would run on that copy ever after.
        bind_all(binding.bind_input, signature.inputs, rows)
        session.run_with_iobinding(binding)

    return DeviceBackend(bundle.manifest, signature, memory, launch, list(bound))
