"""Puts masking in front of a bundle's graph, so that a pass needs only its compact mask to be uploaded.

Every device backend runs this one graph. Masks of any grid share a batch, and only the batch axis varies in size,
which is what TensorRT's profiles and CUDA graphs need.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from sufficio.audit.probes import FEATHER_SHARE_OF_SHORT_SIDE, OPACITIES, Floats
from sufficio.bundle.manifest import Manifest
from sufficio.bundle.reading import MODEL_FILE, Bundle
from sufficio.errors import ModelError, SetupError, first_line
from sufficio.runtime.backend import FORCING_OFFSET
from sufficio.runtime.device.feather import BOXES, COARSE_ONE, BoxBlur

# Slots of an image and its baseline.
# Cached TensorRT engines are keyed by the graph, so a new spelling would rebuild them all.
IMAGE_SLOTS = "sufficio/canvases"
# A batch's masks, as opacities from 0 to 1, flattened and laid end to end.
CELLS = "sufficio/cells"
# For each pass: its slot, its mask's start in the cells, the mask's height and width, and the class to map, or -1.
LAYOUT = "sufficio/layout"
CONTRAST = "sufficio/contrast"
# For each pass, 1 if its mask is to be feathered. A graph without this input takes opacities that the host feathered.
FEATHERED = "sufficio/feathered"
LAYOUT_COLUMNS = 5

_LEAST_OPSET = 13
_MOST_SLOTS, _SLOT_MEMORY = 256, 256 * 2**20


@dataclass(frozen=True)
class TensorSpec:
    """The largest shape and the type of a graph's input or output. With `per_pass`, its first axis is the batch."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    per_pass: bool = True

    def shape_at(self, rows: int) -> tuple[int, ...]:
        return (rows, *self.shape[1:]) if self.per_pass else self.shape


@dataclass(frozen=True)
class GraphSignature:
    """A graph's inputs and outputs, and the batch sizes that it takes."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    min_batch: int
    max_batch: int

    @property
    def tensors(self) -> dict[str, TensorSpec]:
        return self.inputs | self.outputs

    def sizes(self, factor: int) -> list[int]:
        """Batch sizes that grow by `factor`, for a runtime that sets each one up."""
        powers = (factor**power for power in range(self.max_batch.bit_length()))
        return [*(size for size in powers if self.min_batch <= size < self.max_batch), self.max_batch]


def masked_graph(bundle: Bundle, max_batch: int) -> tuple[onnx.ModelProto, GraphSignature]:
    manifest = bundle.manifest
    max_batch, prefix = manifest.graph.fixed_batch or max_batch, _GraphPrefix()
    shape = (manifest.preprocessing.channels, *manifest.preprocessing.size)
    # Enough for a batch of different images, and for the audits that wait between two of their rounds.
    slots = max(max_batch, min(_MOST_SLOTS, _SLOT_MEMORY // (2 * 4 * int(np.prod(shape)))))
    inputs = {
        IMAGE_SLOTS: TensorSpec((slots, 2, *shape), np.dtype(np.float32), per_pass=False),
        CELLS: TensorSpec((max_batch * shape[1] * shape[2],), np.dtype(np.float32), per_pass=False),
        LAYOUT: TensorSpec((max_batch, LAYOUT_COLUMNS), np.dtype(np.int32)),
    }
    opacity = _expand(prefix, shape)
    # Every pass of a batch pays for the blur, so a bundle that cannot use the rival baseline goes without.
    if bundle.backgrounds is not None:
        inputs[FEATHERED] = TensorSpec((max_batch, 1), np.dtype(np.float32))
        opacity = _feather(prefix, opacity, shape)
    _paint(prefix, opacity, shape, manifest.preprocessing.level_steps, manifest.graph.input)
    if grad_cam := manifest.graph.grad_cam:
        inputs[CONTRAST] = TensorSpec((max_batch, 1), np.dtype(np.float32))
        classes = prefix.constant([range(len(manifest.labels))])
        is_target = prefix.add("Equal", prefix.column(4, rank=2), classes)
        offsets = prefix.constant(FORCING_OFFSET, np.float32), prefix.constant(_offsets(manifest), np.float32)
        prefix.add("Where", is_target, *offsets, output=grad_cam.offsets_input)
        prefix.add("Identity", CONTRAST, output=grad_cam.contrast_input)
    return _joined(bundle, prefix, inputs, max_batch, bundle.read_early_layers())


def plain_graph(bundle: Bundle, max_batch: int) -> tuple[onnx.ModelProto, GraphSignature]:
    """The model with the image as its only input. Its map is that of the predicted class."""
    manifest, prefix = bundle.manifest, _GraphPrefix()
    max_batch = manifest.graph.fixed_batch or max_batch
    if grad_cam := manifest.graph.grad_cam:
        prefix.add("Identity", prefix.constant(_offsets(manifest), np.float32), output=grad_cam.offsets_input)
        prefix.add("Identity", prefix.constant([[0]], np.float32), output=grad_cam.contrast_input)
    image = TensorSpec((max_batch, manifest.preprocessing.channels, *manifest.preprocessing.size), np.dtype(np.float32))
    return _joined(bundle, prefix, {manifest.graph.input: image}, max_batch)


class _GraphPrefix:
    """Collects the ONNX nodes and constants that go in front of a bundle's graph."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: object, dtype: type = np.int32) -> str:
        name = f"sufficio/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add(self, op: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"sufficio/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def reshape(self, tensor: str, *shape: int) -> str:
        return self.add("Reshape", tensor, self.constant(shape, np.int64))

    def column(self, index: int, rank: int) -> str:
        return self.reshape(self.add("Gather", LAYOUT, self.constant([index]), axis=1), -1, *[1] * (rank - 1))


def _expand(prefix: _GraphPrefix, shape: tuple[int, int, int]) -> str:
    """Each pass's mask at the input's size: `expand`, as operators."""
    add, constant = prefix.add, prefix.constant
    start, height, width = (prefix.column(index, rank=4) for index in (1, 2, 3))

    def cell_of(positions: np.ndarray[Any, Any], cells: str) -> str:
        return add("Div", add("Mul", constant(positions[None, None]), cells), constant(positions.size))

    rows, columns = np.ogrid[: shape[1], : shape[2]]
    row_starts = add("Add", start, add("Mul", cell_of(rows, height), width))
    return add("Gather", CELLS, add("Add", row_starts, cell_of(columns, width)), axis=0)


def _feather(prefix: _GraphPrefix, inside: str, shape: tuple[int, int, int]) -> str:
    """`MaskableImage.opacity`, as operators."""
    add, (_, height, width) = prefix.add, shape

    def floats(value: object) -> str:
        return prefix.constant(np.array(value, ndmin=4), np.float32)

    def blurred(levels: str, box: BoxBlur, *, along_rows: bool) -> str:
        matrices = [floats(each.T if along_rows else each) for each in (box.coarse, box.fine)]
        for _ in range(BOXES):
            coarse, fine = (add("MatMul", *((levels, each) if along_rows else (each, levels))) for each in matrices)
            total = add("Add", add("Add", coarse, add("Floor", fine)), floats(COARSE_ONE / 2))
            levels = add("Floor", add("Mul", total, floats(1 / COARSE_ONE)))
        return levels

    sigma = FEATHER_SHARE_OF_SHORT_SIDE * min(height, width)
    levels = blurred(add("Mul", inside, floats(255)), BoxBlur.of(sigma, width), along_rows=True)
    levels = add("Cast", blurred(levels, BoxBlur.of(sigma, height), along_rows=False), to=onnx.TensorProto.INT32)
    soft = add("Mul", add("Gather", prefix.constant(OPACITIES, np.float32), levels, axis=0), inside)
    return add("Where", add("Greater", prefix.reshape(FEATHERED, -1, 1, 1, 1), floats(0)), soft, inside)


def _paint(prefix: _GraphPrefix, opacity: str, shape: tuple[int, int, int], level_steps: Floats, output: str) -> None:
    """`MaskableImage.paint`, as operators."""
    add, constant = prefix.add, prefix.constant
    pictures, first = prefix.reshape(IMAGE_SLOTS, -1, *shape), add("Mul", prefix.column(0, rank=1), constant(2))
    image, baseline = (add("Gather", pictures, index, axis=0) for index in (first, add("Add", first, constant(1))))
    steps = constant(level_steps[None], np.float32)
    levels = add("Round", add("Mul", opacity, add("Div", add("Sub", image, baseline), steps)))
    blend = add("Add", add("Mul", levels, steps), baseline)
    add("Where", add("Less", opacity, constant([[[[1]]]], np.float32)), blend, image, output=output)


def _offsets(manifest: Manifest) -> object:
    return manifest.rule.offsets(len(manifest.labels))[None]


def _joined(
    bundle: Bundle, prefix: _GraphPrefix, inputs: dict[str, TensorSpec], max_batch: int, appended: bytes = b""
) -> tuple[onnx.ModelProto, GraphSignature]:
    model, fixed_batch = _load(bundle, appended), bundle.manifest.graph.fixed_batch
    graph, computed = model.graph, {node.output[0] for node in prefix.nodes}
    outputs = {value.name: TensorSpec((max_batch, *_shape(value)[1:]), np.dtype(np.float32)) for value in graph.output}
    for index in reversed([i for i, tensor in enumerate(graph.initializer) if tensor.name in computed]):
        del graph.initializer[index]
    graph.initializer.extend(prefix.constants)
    for index, node in enumerate(prefix.nodes):
        graph.node.insert(index, node)
    del graph.input[:]
    for name, tensor in inputs.items():
        shape = (fixed_batch or "batch", *tensor.shape[1:]) if tensor.per_pass else tensor.shape
        graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape))
    return model, GraphSignature(inputs, outputs, fixed_batch or 1, max_batch)


def _load(bundle: Bundle, appended: bytes) -> onnx.ModelProto:
    file, manifest = bundle.folder / MODEL_FILE, bundle.manifest
    try:
        model = onnx.load_model_from_string(file.read_bytes() + appended)
    except DecodeError as error:
        raise ModelError(f"cannot load {file}: {first_line(error)}.") from error
    # A device would read past the end of a buffer, where the CPU's runtime gives an error.
    names, cam, preprocessing = manifest.graph, manifest.graph.grad_cam, manifest.preprocessing
    shapes = {value.name: _shape(value)[1:] for value in (*model.graph.input, *model.graph.output)}
    outputs = [name for name in (names.logits, names.embedding, cam and cam.output) if name]
    if shapes.get(names.input) != (preprocessing.channels, *preprocessing.size) or not all(
        shapes.get(name) and all(shapes[name]) for name in outputs
    ):
        raise ModelError(f"the inputs and outputs of {file} are not those that its manifest describes.")
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset < _LEAST_OPSET:
        raise SetupError(f"{file} has opset {opset}, and this backend needs {_LEAST_OPSET} or more; use --backend cpu")
    return model


def _shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(dimension.dim_value for dimension in value.type.tensor_type.shape.dim)
