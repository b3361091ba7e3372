"""Appends a backward pass to an ONNX graph, so that a gradient needs neither torch nor a second run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import onnx

from sufficio_export.graph.editor import GraphEditor, attribute
from sufficio_export.graph.feature_layer import NoGradCamError
from sufficio_export.graph.trace import ShapeTrace


@dataclass(frozen=True)
class GradientStep:
    """What a gradient rule needs to carry the gradient `g` from a node's output `y` to its input `x`."""

    graph: GraphEditor
    trace: ShapeTrace
    node: onnx.NodeProto
    input_index: int
    output_index: int
    g: str

    @property
    def x(self) -> str:
        return self.node.input[self.input_index]

    @property
    def y(self) -> str:
        return self.node.output[self.output_index]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.trace.shapes[self.x]

    def op(self, op: str, *operands: str | float | list[int], **attributes: Any) -> str:
        """Adds a node. A float operand becomes a constant of the input's type, and a list one of int64."""
        names = [self._name(operand) for operand in operands]
        return self.graph.add(op, *names, **attributes)

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def operand(self, index: int) -> str | None:
        return (self.node.input[index] or None) if index < len(self.node.input) else None

    def integers(self, index: int) -> list[int] | None:
        name = self.operand(index)
        self.require(name is None or name in self.trace.integers)
        return self.trace.integers[name] if name else None

    def mean(self, tensor: str, axes: Iterable[int], count: int) -> str:
        # ReduceMean takes its axes differently from one opset to another; ReduceSum does not.
        return self.op("Div", self.op("ReduceSum", tensor, list(axes)), float(count))

    def require(self, supported: object) -> None:
        if not supported:
            raise NoGradCamError(f"this use of {self.node.op_type} in its head has no gradient rule")

    def _name(self, operand: str | float | list[int]) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, list):
            return self.graph.constant(operand)
        return self.graph.constant(operand, self.trace.dtypes[self.x])


GradientRule = Callable[[GradientStep], str]


def add_gradient(
    graph: GraphEditor, trace: ShapeTrace, rules: dict[str, GradientRule], output: str, seed: str, source: str
) -> str:
    """The gradient of Σ(seed × output) with respect to `source`."""
    flowing = graph.dependents(source, output)
    gradients = {output: seed}
    for node in reversed(graph.ancestors([output], stop_at=[source])):
        for output_index, y in enumerate(node.output):
            for input_index, x in enumerate(node.input if y in gradients else ()):
                if x not in flowing or (x in trace.dtypes and trace.dtypes[x].kind == "b"):
                    continue
                if node.op_type not in rules or node.domain not in ("", "ai.onnx"):
                    raise NoGradCamError(f"the operator {node.op_type} in its head has no gradient rule")
                if not all(name in trace.shapes for name in (*node.input, y) if name):
                    raise NoGradCamError("its head is too deep to trace")
                step = GradientStep(graph, trace, node, input_index, output_index, gradients[y])
                part = rules[node.op_type](step)
                gradients[x] = graph.add("Add", gradients[x], part) if x in gradients else part
    if source not in gradients:
        raise NoGradCamError("its logits have no gradient with respect to its features")
    return gradients[source]
