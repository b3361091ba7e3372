"""Adds an output to a bundle's model: the mean of each channel in its first layers, where a camera's fault shows first.

The nodes go in a file of their own, so the model's file and version stay as they are. Two ONNX files laid end to end
read as one graph, so a server appends this one without parsing either.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sufficio.bundle.reading import EARLY_LAYERS_FILES, MODEL_FILE, Bundle
from sufficio.errors import BundleError, ModelError
from sufficio.files import write_atomically
from sufficio.runtime.backend import EARLY_LAYERS_OUTPUT
from sufficio.runtime.sessions import open_session

_LAYERS, _MOST_CHANNELS = 3, 128
# Enough to reach the third resolution of any common network, without holding every activation of a large one.
_CANDIDATES = 48
_CONVOLUTIONS = ("Conv", "QLinearConv", "ConvInteger")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
_OPSET_OF_AXES_AS_INPUT = 18


@dataclass(frozen=True)
class _Layer:
    name: str
    shape: tuple[int, ...]
    channel_axis: int

    @property
    def channels(self) -> int:
        return self.shape[self.channel_axis]

    @property
    def place_axes(self) -> list[int]:
        return [axis for axis in range(1, len(self.shape)) if axis != self.channel_axis]

    @property
    def places(self) -> int:
        return int(np.prod([self.shape[axis] for axis in self.place_axes]))


def write_early_layers(bundle: Bundle) -> None:
    """Writes the bundle's file of early layers. A black box, or a graph with no such layer, gets none."""
    content, file = _early_layers_graph(bundle), bundle.early_layers_file
    try:
        if content and not (file.is_file() and file.read_bytes() == content):
            write_atomically(file, content)
        for other in bundle.folder.glob(EARLY_LAYERS_FILES):
            if other != file or not content:
                other.unlink()
    except OSError as error:
        raise BundleError(f"cannot write {file}: {error.strerror}. Calibrate a writable copy of the bundle") from error


def _early_layers_graph(bundle: Bundle) -> bytes:
    if not bundle.manifest.graph.grad_cam:
        return b""
    try:
        model = onnx.load(bundle.folder / MODEL_FILE, load_external_data=False)
        layers = _choose(_candidates(model, bundle))
    except Exception as error:
        raise ModelError(f"cannot read the layers of {bundle.folder / MODEL_FILE}: {error}") from error
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    return bytes(onnx.ModelProto(graph=_channel_means(layers, opset)).SerializeToString()) if layers else b""


def _candidates(model: onnx.ModelProto, bundle: Bundle) -> list[_Layer]:
    """The tensors that one layer hands to the next. They come after an activation, and no runtime fuses them away."""
    image = bundle.manifest.graph.input
    from_image, after_a_layer, channels_first = {image}, set[str](), dict[str, bool]()
    for node in model.graph.node:
        if node.op_type == "Shape" or from_image.isdisjoint(node.input):
            continue
        is_linear = node.op_type == "MatMul" and node.input[1] not in from_image
        is_layer = is_linear or node.op_type in _CONVOLUTIONS
        if (is_layer or node.op_type in _POOLS) and node.input[0] in after_a_layer:
            channels_first.setdefault(node.input[0], not is_linear)
        from_image.update(node.output)
        if is_layer or not after_a_layer.isdisjoint(node.input):
            after_a_layer.update(node.output)
    unreadable = _fused_only_if_unread(model)
    # An fp16 head has a float twin for Grad-CAM, which reads a cast of the same tensor.
    casts = (node for node in model.graph.node if node.op_type == "Cast")
    copies = {node.output[0] for node in casts if node.input[0] in channels_first}
    names = [name for name in channels_first if name not in unreadable and name not in copies][:_CANDIDATES]
    if not names:
        return []
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    rows, preprocessing = bundle.manifest.graph.fixed_batch or 2, bundle.manifest.preprocessing
    feeds = {image: np.zeros((rows, preprocessing.channels, *preprocessing.size), np.float32)}
    if grad_cam := bundle.manifest.graph.grad_cam:
        feeds[grad_cam.offsets_input] = np.zeros((rows, len(bundle.manifest.labels)), np.float32)
        feeds[grad_cam.contrast_input] = np.zeros((rows, 1), np.float32)
    values = open_session(model.SerializeToString(), threads=1, optimise=False).run(names, feeds)
    layers = [
        _Layer(name, value.shape, 1 if channels_first[name] else value.ndim - 1)
        for name, value in zip(names, values, strict=True)
        if value.ndim in (3, 4) and len(value) == rows
    ]
    return [layer for layer in layers if layer.places > 1]


def _fused_only_if_unread(model: onnx.ModelProto) -> set[str]:
    """The signed tensors of a model that came quantised, whose logits must stay its own.

    A second reader stops ONNX Runtime fusing the layers around one, and they then round differently. A trunk that the
    export quantised has no other run to agree with.
    """
    signed = {tensor.name for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    readers = (node for node in model.graph.node if node.op_type == "DequantizeLinear")
    return {n.output[0] for n in readers if signed.intersection(n.input[2:]) and not n.input[0].startswith("trunk_")}


def _choose(layers: list[_Layer]) -> list[_Layer]:
    """The last of the widest layers at each of the first resolutions. A ViT has one, and gives its first widest."""
    widest: dict[int, list[_Layer]] = {}
    for places in list(dict.fromkeys(layer.places for layer in layers))[:_LAYERS]:
        alike = [layer for layer in layers if layer.places == places]
        widest[places] = [layer for layer in alike if layer.channels == max(each.channels for each in alike)]
    if len(widest) == 1:
        return next(iter(widest.values()))[:_LAYERS]
    return [alike[-1] for alike in widest.values()]


def _channel_means(layers: list[_Layer], opset: int) -> onnx.GraphProto:
    graph = onnx.GraphProto()

    def add(op: str, *inputs: str, output: str = "", **attributes: object) -> str:
        output = output or f"{EARLY_LAYERS_OUTPUT}/{op}_{len(graph.node)}"
        graph.node.append(helper.make_node(op, inputs, [output], name=output, **attributes))  # type: ignore[arg-type]
        return output

    def constant(values: object) -> str:
        name = f"{EARLY_LAYERS_OUTPUT}/constant_{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.int64), name))
        return name

    means = []
    for layer in layers:
        values = add("Cast", layer.name, to=onnx.TensorProto.FLOAT)
        if layer.channel_axis == 1:
            mean = add("Flatten", add("GlobalAveragePool", values))
        elif opset < _OPSET_OF_AXES_AS_INPUT:
            mean = add("ReduceMean", values, axes=layer.place_axes, keepdims=0)
        else:
            mean = add("ReduceMean", values, constant(layer.place_axes), keepdims=0)
        if layer.channels > _MOST_CHANNELS:
            mean = add("Gather", mean, constant(np.arange(_MOST_CHANNELS) * layer.channels // _MOST_CHANNELS), axis=1)
        means.append(mean)
    add("Concat", *means, axis=1, output=EARLY_LAYERS_OUTPUT)
    width = sum(min(layer.channels, _MOST_CHANNELS) for layer in layers)
    graph.output.append(helper.make_tensor_value_info(EARLY_LAYERS_OUTPUT, onnx.TensorProto.FLOAT, [None, width]))
    return graph
