"""Reads from a graph what the integers in a quantised tensor stand for."""

import math
from dataclasses import dataclass

import numpy as np
import onnx

from sufficio_export.graph.editor import COPIES, RESHAPES, Array, GraphEditor

# Where each operator has its output's scale among its inputs. The zero point follows it.
OUTPUT_SCALE_AT = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    "QGemm": 7,
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(
        ("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), 3
    ),
}
# These move or pick values, and make no new ones.
MOVES = COPIES | RESHAPES | {"Transpose", "Gather", "Slice", "MaxPool", "GlobalMaxPool", "ReduceMax", "Pad", "Relu"}
ROUNDINGS = frozenset({"Round", "Floor", "Ceil"})
_LIMITS = frozenset({"Clip", "Max", "Min"})


@dataclass(frozen=True)
class Quantisation:
    """An integer stands for (integer − zero) × scale. Each is one number, or one for each channel."""

    scale: Array
    zero: Array

    @classmethod
    def at(cls, graph: GraphEditor, node: onnx.NodeProto, index: int) -> "Quantisation | None":
        """Reads the scale at this place among a node's inputs, and the zero point after it, if they are constants."""
        scale_name, zero_name = [*node.input[index : index + 2], "", ""][:2]
        scale, zero = graph.value(scale_name), graph.value(zero_name) if zero_name else np.zeros(1)
        if scale is None or zero is None:
            return None
        return cls(scale.astype(np.float32).ravel(), zero.astype(np.float32).ravel())

    @property
    def step(self) -> float:
        return float(np.abs(self.scale).max())

    def values(self, integers: Array) -> Array:
        return np.asarray((integers.astype(np.float32) - self.zero) * self.scale)


def quantisation_of(graph: GraphEditor, name: str) -> Quantisation | None:
    """That of an integer tensor, if a quantised operator made it."""
    node = graph.producers.get(graph.upstream(name, MOVES))
    return (
        Quantisation.at(graph, node, OUTPUT_SCALE_AT[node.op_type])
        if node and node.op_type in OUTPUT_SCALE_AT
        else None
    )


def input_quantisation(graph: GraphEditor, name: str) -> Quantisation | None:
    """That of an integer input, as the first operator to compute with it reads it."""
    moved = {name}
    for node in graph.ancestors(list(graph.producers)):
        if node.input and node.input[0] in moved:
            if node.op_type in ("DequantizeLinear", "QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"):
                return Quantisation.at(graph, node, 1)
            if node.op_type in MOVES:
                moved.update(node.output)
    return None


def written_out_quantisation(graph: GraphEditor, name: str) -> tuple[Quantisation, str] | None:
    """Reads one that is spelt out, as in `Cast(Round(255 × x))`. Returns it with the tensor `x`."""
    zero = 0.0
    while node := graph.producers.get(graph.upstream(name, COPIES | RESHAPES | ROUNDINGS | _LIMITS)):
        if node.op_type not in ("Add", "Sub", "Mul", "Div"):
            break
        name, other = sorted(node.input, key=lambda each: each in graph.constants)
        value = graph.value(other)
        if value is None or value.size != 1 or (node.op_type in ("Sub", "Div") and name != node.input[0]):
            break
        number = float(value.item())
        if node.op_type in ("Add", "Sub"):
            zero += number if node.op_type == "Add" else -number
        elif number > 0:
            scale = 1 / number if node.op_type == "Mul" else number
            # A half that is added before a cast only rounds.
            return Quantisation(np.array([scale], np.float32), np.array([math.floor(zero)], np.float32)), name
        else:
            break
    return None
