"""Finds a graph's class scores and recovers the logits behind them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx

from sufficio.errors import ExportError
from sufficio_export.graph.editor import COPIES, RESHAPES, Array, GraphEditor, tensor_type
from sufficio_export.graph.output_choice import choose_output

Activation = Literal["none", "softmax", "log_softmax", "sigmoid", "exp"]

_ACTIVATIONS: dict[str, Activation] = {
    "Softmax": "softmax",
    "QLinearSoftmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
    "QLinearSigmoid": "sigmoid",
}
_ROUNDINGS = frozenset({"QuantizeLinear", "DequantizeLinear", "Clip"})
_SELECTIONS = frozenset({"Gather", "Slice"})
_LINEAR = frozenset({"Gemm", "MatMul", "Conv", "QGemm", "QLinearMatMul", "QLinearConv", "MatMulInteger", "ConvInteger"})


@dataclass(frozen=True)
class ClassOutput:
    """The source graph's output of class scores (`name`), and the `logits` added for it: float32, batch × `width`.

    `rounded` says that the source quantises or clips its probabilities, so they match only roughly.
    """

    name: str
    logits: str
    width: int
    activation: Activation
    rounded: bool
    multi_label: bool

    def activate(self, logits: Array) -> Array:
        """What the source's own output should be, for these logits."""
        if self.activation in ("none", "exp"):
            return logits if self.activation == "none" else np.exp(logits)
        wide = logits.astype(np.float64)
        total = (
            np.logaddexp(0, wide) if self.activation == "sigmoid" else np.logaddexp.reduce(wide, axis=1, keepdims=True)
        )
        return np.asarray(wide - total if self.activation == "log_softmax" else np.exp(wide - total))


def find_class_output(
    graph: GraphEditor, outputs: Mapping[str, Array], batch: int, chosen: str | None, multi_label: bool
) -> ClassOutput:
    """Finds the class scores among the source's `outputs` for one batch, and adds their logits to the graph."""
    name = choose_output(graph, outputs, batch, chosen)
    scores = outputs[name].reshape(batch, -1)
    width = scores.shape[1]
    last, after = _last_real_step(graph, name)
    steps = {node.op_type for node in after}
    activation = _ACTIVATIONS.get(last.op_type, "none") if last else "none"
    if multi_label and activation in ("softmax", "log_softmax") and width > 1:
        raise ExportError("the model ends in a softmax, so its classes rule each other out; leave --multi-label out")
    # Part of a softmax depends on the logits that were left out, so that softmax has to stay.
    if last and (activation == "sigmoid" or (activation != "none" and not steps & _SELECTIONS)):
        if activation != "sigmoid" and width == 1:
            raise ExportError("the model ends in a softmax over one output, which is constant; use a sigmoid")
        tensor = _without_activation(graph, last, after)
    else:
        tensor, activation = graph.add("Cast", name, to=tensor_type(np.float32)), "none"
        if activation_behind := _activation_behind(graph, name, scores, multi_label):
            tensor, activation = _to_logits(graph, tensor, activation_behind), activation_behind
    if "logits" in graph.producers:
        graph.rename("logits", "source_logits")
    logits = graph.add("Reshape", tensor, graph.constant([-1, width]), output=graph.fresh_name("logits"))
    rounded = activation != "none" and bool(steps & _ROUNDINGS)
    return ClassOutput(name, logits, width, activation, rounded, width > 1 and (multi_label or activation == "sigmoid"))


def _last_real_step(graph: GraphEditor, name: str) -> tuple[onnx.NodeProto | None, list[onnx.NodeProto]]:
    """The last node that computes anything, and those after it that only move, pick or round its values."""
    after: list[onnx.NodeProto] = []
    while (node := graph.producers.get(name)) and node.op_type in COPIES | RESHAPES | _ROUNDINGS | _SELECTIONS:
        after.insert(0, node)
        name = node.input[0]
    return node, after


def _without_activation(graph: GraphEditor, activation: onnx.NodeProto, after: list[onnx.NodeProto]) -> str:
    tensor = activation.input[0]
    if activation.op_type.startswith("QLinear"):
        tensor = graph.add("DequantizeLinear", *activation.input[:3])
    if any(node.op_type in _SELECTIONS for node in after):
        for node in (node for node in after if node.op_type in RESHAPES | _SELECTIONS):
            tensor = graph.add(node.op_type, tensor, *node.input[1:])
            graph.producers[tensor].attribute.extend(node.attribute)
    return graph.add("Cast", tensor, to=tensor_type(np.float32))


def _activation_behind(graph: GraphEditor, name: str, scores: Array, multi_label: bool) -> Activation | None:
    """What made probabilities of the scores, if they are such, as from an ensemble's mean or a written-out softmax.

    The graph is checked too, since logits may lie in 0..1 by chance.
    """
    since_linear = graph.ancestors(
        [name], stop_at=[n for n, node in graph.producers.items() if node.op_type in _LINEAR]
    )
    squashed = {node.op_type for node in since_linear} & {"Softmax", "QLinearSoftmax", "Sigmoid", "HardSigmoid", "Exp"}
    if not squashed or scores.min() < 0 or scores.max() > 1 + 1e-3:
        return None
    totals = scores.sum(axis=1)
    if scores.shape[1] == 1 or multi_label or (squashed == {"Sigmoid"} and not np.allclose(totals, 1, atol=0.02)):
        return "sigmoid"
    return "exp" if (totals < 1.02).all() else None


def _to_logits(graph: GraphEditor, probabilities: str, activation: Activation) -> str:
    def log(tensor: str, floor: float) -> str:
        return graph.add("Log", graph.add("Max", tensor, graph.constant(floor, np.float32)))

    if activation == "exp":
        return log(probabilities, 1e-30)
    # Near 1, float32 cannot tell probabilities closer than this apart.
    return graph.add(
        "Sub", log(probabilities, 1e-7), log(graph.add("Sub", graph.constant(1, np.float32), probabilities), 1e-7)
    )
