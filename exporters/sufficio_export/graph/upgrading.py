"""Brings a graph up to a modern opset, and writes out the operators that ONNX has dropped or keeps in other domains."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, inliner, version_converter

from sufficio_export.graph.editor import MODERN_OPSET, GraphEditor, attribute, opset_of

# ONNX's converter stops at an operator that it does not know, but passes over those of other domains.
_HIDDEN = "sufficio.hidden"
_REMOVED = frozenset({"Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"})
_OLDEST_RUNNABLE_OPSET, _OPSET_OF_REMOVAL = 7, 10
_END = np.iinfo(np.int64).max

# Adds modern nodes that do a node's work, and returns their result. None leaves the node as it is.
Rewrite = Callable[[GraphEditor, onnx.NodeProto], str | None]


def upgraded(model: onnx.ModelProto) -> GraphEditor:
    """An editor on the model, at `MODERN_OPSET` or later. One that cannot be converted keeps its opset."""
    if opset_of(model) < MODERN_OPSET:
        with suppress(Exception):
            model = _converted(model)
    graph = GraphEditor(model)
    for node in graph.ancestors(list(graph.producers)) if graph.opset >= MODERN_OPSET else ():
        domain = _HIDDEN if _is_removed(node) else node.domain
        rewrite = {_HIDDEN: _DROPPED, "ai.onnx.ml": _CLASSICAL}.get(domain, {}).get(node.op_type)
        # A classifier's scores come after its label.
        if rewrite and (result := rewrite(graph, node)):
            graph.add("Identity", result, output=node.output[-1])
    return graph


def is_too_old_to_run(model: onnx.ModelProto) -> bool:
    """Whether ONNX Runtime lacks the model's opset, or has dropped one of its operators from that opset."""
    opset = opset_of(model)
    return opset < _OLDEST_RUNNABLE_OPSET or (opset >= _OPSET_OF_REMOVAL and any(map(_is_removed, model.graph.node)))


def _is_removed(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx") and node.op_type in _REMOVED


def _converted(model: onnx.ModelProto) -> onnx.ModelProto:
    model = inliner.inline_local_functions(model) if model.functions else deepcopy(model)
    hidden = [node for node in model.graph.node if node.domain in ("", "ai.onnx") and _is_dropped(node)]
    for node in hidden:
        node.domain = _HIDDEN
    if hidden:
        model.opset_import.append(helper.make_opsetid(_HIDDEN, 1))
    model = version_converter.convert_version(model, MODERN_OPSET)
    if hidden:
        model.opset_import.remove(next(entry for entry in model.opset_import if entry.domain == _HIDDEN))
    return model


def _is_dropped(node: onnx.NodeProto) -> bool:
    if node.op_type == "BatchNormalization":
        return not attribute(node, "spatial", 1)
    if node.op_type == "Resize":
        # The converter gives opset 10's form other coordinates than it had.
        return len(node.input) == 2
    return node.op_type in _DROPPED


def _like(graph: GraphEditor, value: object, tensor: str) -> str:
    """A constant in a float tensor's type, which is that of the nearest cast, weight or input before it."""
    declared = {each.name: each.type.tensor_type.elem_type for each in graph.inputs}
    while (node := graph.producers.get(tensor)) and node.input and node.op_type not in ("Cast", "DequantizeLinear"):
        tensor = node.input[node.op_type == "Where"]
    if node:
        kind = attribute(node, "to", onnx.TensorProto.FLOAT)
    else:
        kind = graph.constants[tensor].data_type if tensor in graph.constants else declared[tensor]
    return graph.constant(value, helper.tensor_dtype_to_np_dtype(kind))


def _scaled(graph: GraphEditor, x: str, factor: object, shift: object = 0) -> str:
    product = graph.add("Mul", x, _like(graph, factor, x))
    return graph.add("Add", product, _like(graph, shift, x)) if np.any(np.asarray(shift)) else product


def _image_scaler(graph: GraphEditor, node: onnx.NodeProto) -> str:
    bias = np.reshape(attribute(node, "bias", [0]), (-1, 1, 1))
    return _scaled(graph, node.input[0], attribute(node, "scale", 1), bias)


def _stretched(op: str) -> Rewrite:
    """The rewrite for alpha × op(beta × x)."""

    def rewrite(graph: GraphEditor, node: onnx.NodeProto) -> str:
        inner = graph.add(op, _scaled(graph, node.input[0], attribute(node, "beta", 1)))
        return _scaled(graph, inner, attribute(node, "alpha", 1))

    return rewrite


def _crop(graph: GraphEditor, node: onnx.NodeProto) -> str:
    left, top, right, bottom = attribute(node, "border")
    size = attribute(node, "scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or _END, -right or _END]
    return graph.add("Slice", node.input[0], *map(graph.constant, ([top, left], ends, [2, 3])))


def _thresholded(graph: GraphEditor, node: onnx.NodeProto) -> str:
    x = node.input[0]
    return graph.add(
        "Where", graph.add("Greater", x, _like(graph, attribute(node, "alpha", 1), x)), x, _like(graph, 0, x)
    )


def _standardised(graph: GraphEditor, node: onnx.NodeProto) -> str:
    if attribute(node, "across_channels") is None and attribute(node, "normalize_variance") is None:
        axes = attribute(node, "axes", [0, 2, 3])
    else:
        axes = [1, 2, 3] if attribute(node, "across_channels") else [2, 3]
    centred = graph.add("Sub", node.input[0], graph.add("ReduceMean", node.input[0], axes=axes))
    if not attribute(node, "normalize_variance", 1):
        return centred
    spread = graph.add("Sqrt", graph.add("ReduceMean", graph.add("Mul", centred, centred), axes=axes))
    return graph.add("Div", centred, spread)


def _batch_norm(graph: GraphEditor, node: onnx.NodeProto) -> str:
    """The form with statistics for each place, which MXNet also wrote for those of each channel."""
    x, *statistics = node.input
    stored = graph.value(statistics[0])
    if stored is None or stored.ndim == 1:
        return graph.add("BatchNormalization", *node.input, epsilon=attribute(node, "epsilon", 1e-5))
    scale, bias, mean, variance = statistics
    spread = graph.add("Sqrt", graph.add("Add", variance, _like(graph, attribute(node, "epsilon", 1e-5), x)))
    return graph.add("Add", graph.add("Mul", graph.add("Sub", x, mean), graph.add("Div", scale, spread)), bias)


def _resized(graph: GraphEditor, node: onnx.NodeProto) -> str:
    scales = node.input[1] if len(node.input) > 1 else graph.constant(attribute(node, "scales"), np.float32)
    form = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    mode = "nearest" if attribute(node, "mode", b"nearest") == b"nearest" else "linear"
    return graph.add("Resize", node.input[0], "", scales, mode=mode, **form)


def _as_floats(graph: GraphEditor, node: onnx.NodeProto) -> str:
    return graph.add("Cast", node.input[0], to=onnx.TensorProto.FLOAT)


def _scaler(graph: GraphEditor, node: onnx.NodeProto) -> str:
    centred = graph.add("Sub", _as_floats(graph, node), graph.constant(attribute(node, "offset", 0), np.float32))
    return graph.add("Mul", centred, graph.constant(attribute(node, "scale", 1), np.float32))


def _linear_classifier(graph: GraphEditor, node: onnx.NodeProto) -> str | None:
    bias, transform = np.array(attribute(node, "intercepts", [])), attribute(node, "post_transform", b"NONE")
    if len(bias) < 2 or transform not in (b"NONE", b"SOFTMAX", b"LOGISTIC"):
        return None
    weight = np.reshape(attribute(node, "coefficients"), (len(bias), -1))
    if transform == b"LOGISTIC" and len(bias) == 2 and not weight.sum(axis=0).any():
        # A binary model is stored as the sigmoids of −z and z, which are no two labels, but a softmax of their halves.
        weight, bias, transform = weight / 2, bias / 2, b"SOFTMAX"
    weights = (graph.constant(each, np.float32) for each in (weight, bias))
    logits = graph.add("Gemm", _as_floats(graph, node), *weights, transB=1)
    return logits if transform == b"NONE" else graph.add("Softmax" if transform == b"SOFTMAX" else "Sigmoid", logits)


def _normaliser(graph: GraphEditor, node: onnx.NodeProto) -> str | None:
    norm, source = attribute(node, "norm"), graph.producers.get(graph.upstream(node.input[0], {"Identity", "Cast"}))
    if norm == b"L1" and source and source.op_type == "Softmax":
        return node.input[0]
    if norm not in (b"L1", b"L2"):
        return None
    x, rows = _as_floats(graph, node), graph.constant([-1])
    total = graph.add("ReduceSum", graph.add("Abs", x) if norm == b"L1" else graph.add("Mul", x, x), rows)
    total = graph.add("Max", total, graph.constant(1e-30, np.float32))
    return graph.add("Div", x, total if norm == b"L1" else graph.add("Sqrt", total))


_DROPPED: dict[str, Rewrite] = {
    "Affine": lambda graph, n: _scaled(graph, n.input[0], attribute(n, "alpha", 1), attribute(n, "beta", 0)),
    "BatchNormalization": _batch_norm,
    "Crop": _crop,
    "DynamicSlice": lambda graph, node: graph.add("Slice", *node.input),
    "ImageScaler": _image_scaler,
    "MeanVarianceNormalization": _standardised,
    "ParametricSoftplus": _stretched("Softplus"),
    "Resize": _resized,
    "Scale": lambda graph, node: _scaled(graph, node.input[0], attribute(node, "scale", 1)),
    "ScaledTanh": _stretched("Tanh"),
    "ThresholdedRelu": _thresholded,
    "Upsample": _resized,
}
_CLASSICAL: dict[str, Rewrite] = {"LinearClassifier": _linear_classifier, "Normalizer": _normaliser, "Scaler": _scaler}
