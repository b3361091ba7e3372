"""Copies a quantised or fp16 head in float32, with no rounding, so that it can be differentiated.

Only the gradient comes from the copy: the served logits stay the model's own. An integer tensor's copy counts in the
same units as the integers, so every operator that only moves them is copied as it is.
"""

import numpy as np
import onnx

from sufficio_export.graph.editor import Array, GraphEditor, attribute
from sufficio_export.graph.feature_layer import NoGradCamError
from sufficio_export.graph.quantisation import MOVES, OUTPUT_SCALE_AT, Quantisation
from sufficio_export.graph.trace import ShapeTrace

_FLOAT = onnx.TensorProto.FLOAT
_POOLS = frozenset({"AveragePool", "GlobalAveragePool", "ReduceMean", "Concat"})
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Max", "Min", "Clip", "MatMul", "Where"})
_RELU6_TOP = 6.0


def needs_float_head(graph: GraphEditor, trace: ShapeTrace, layer: str, logits: str) -> bool:
    types = (trace.dtypes[name] for name in graph.dependents(layer, logits) if name in trace.dtypes)
    return _is_from_int8(graph, trace, layer) or any(dtype.kind in "iu" or dtype == np.float16 for dtype in types)


def add_float_head(graph: GraphEditor, trace: ShapeTrace, image: str, layer: str, logits: str) -> tuple[str, str]:
    """Adds the copy, and returns the names of its features and of its logits."""
    flowing, head = graph.dependents(layer, logits), _FloatHead(graph, trace, image, layer, logits)
    for node in graph.ancestors([logits], stop_at=[layer]):
        if flowing.intersection(node.output):
            if not all(name in trace.shapes for name in node.input if name):
                raise NoGradCamError("its head is too deep to trace")
            head.copy(node)
    return head.copies[layer], head.copies[logits]


def _is_from_int8(graph: GraphEditor, trace: ShapeTrace, layer: str) -> bool:
    node = graph.producers[layer]
    return node.op_type == "DequantizeLinear" and len(node.input) == 3 and trace.dtypes.get(node.input[0]) == np.int8


def _tap(graph: GraphEditor, trace: ShapeTrace, layer: str) -> str:
    """A tensor with the layer's values, which can be read without changing how the model runs.

    ONNX Runtime fuses the layers around a pair of int8 quantisers only if the pair has one reader, and unfused layers
    round differently. So the pair is doubled, and the values are read between the two.
    """
    node = graph.producers[layer]
    if not _is_from_int8(graph, trace, layer):
        return layer
    if sum(layer in each.input for each in graph.ancestors(list(graph.producers)) if each.op_type != "Shape") > 1:
        return layer
    axis, parameters = attribute(node, "axis"), node.input[1:]
    # The sum of one tensor changes nothing, and keeps the runtime from merging the pairs again.
    tap = graph.add("Sum", graph.add("DequantizeLinear", *node.input, axis=axis))
    again = graph.add("QuantizeLinear", tap, *parameters, axis=axis)
    graph.add("DequantizeLinear", again, *parameters, axis=axis, output=layer)
    return tap


class _FloatHead:
    def __init__(self, graph: GraphEditor, trace: ShapeTrace, image: str, layer: str, logits: str) -> None:
        self._scores = graph.upstream(logits, MOVES | {"DequantizeLinear"})
        self._graph, self._trace, self._image = graph, trace, image
        self.copies = {layer: graph.add("Cast", _tap(graph, trace, layer), to=_FLOAT)}

    def copy(self, node: onnx.NodeProto) -> None:
        op, result = node.op_type, node.output[0]
        if op in ("Cast", "CastLike", "Round", "Floor", "Ceil"):
            self.copies[result] = self._operand(node.input[0])
        elif op == "DynamicQuantizeLinear":
            # Without rounding, any range will do, so it gets a scale of 1 and a zero point of 0.
            neutral = (self._operand(node.input[0]), self._constant(1), self._constant(0))
            self.copies.update(zip(node.output, neutral, strict=True))
        elif op == "DequantizeLinear":
            self.copies[result] = self._real(node, 0, attribute(node, "axis", 1))
        elif op in ("ConvInteger", "MatMulInteger"):
            axes = (1, 0 if op == "ConvInteger" else -1)
            operands = [self._centred(node, index, axes[index]) for index in (0, 1)]
            self.copies[result] = self._like(node, op.removesuffix("Integer"), *operands)
        elif op in OUTPUT_SCALE_AT:
            self.copies[result] = self._in_steps(node, self._computed(node))
        else:
            outputs = [self._graph.fresh_name("sufficio_float") for _ in node.output]
            twin = onnx.helper.make_node(
                op, [self._operand(name, node) for name in node.input], outputs, domain=node.domain
            )
            twin.attribute.extend(node.attribute)
            self._graph.producers.update(dict.fromkeys(outputs, twin))
            self.copies.update(zip(node.output, outputs, strict=True))

    def _computed(self, node: onnx.NodeProto) -> str:
        """What a quantised operator works out, before it rounds."""
        op = node.op_type.removeprefix("QLinear")
        if op == "QuantizeLinear":
            return self._operand(node.input[0])
        if attribute(node, "channels_last"):
            raise NoGradCamError(
                f"its {node.op_type} was optimised for one processor; export the file from before that"
            )
        if op == "Concat":
            return self._like(node, op, *(self._real(node, index) for index in range(2, len(node.input), 3)))
        if OUTPUT_SCALE_AT[node.op_type] == 3:
            return self._like(node, op, self._real(node, 0))
        is_classes_first = op == "Conv" or attribute(node, "transB")
        operands = [self._real(node, 0), self._real(node, 3, 0 if is_classes_first else -1)]
        if bias := _input(node, {"Conv": 8, "QGemm": 6}.get(op, len(node.input))):
            step = self._value(node.input[1]) * self._value(node.input[4]) * attribute(node, "alpha", 1)
            operands.append(self._constant(self._value(bias) * step))
        return self._like(node, "Gemm" if op == "QGemm" else op, *operands)

    def _in_steps(self, node: onnx.NodeProto, real: str) -> str:
        graph, index = self._graph, OUTPUT_SCALE_AT[node.op_type]
        if not _input(node, index):
            return real
        if (steps := Quantisation.at(graph, node, index)) is None:
            raise NoGradCamError(f"its {node.op_type} has no fixed scale")
        dtype = self._trace.dtypes[node.output[0]]
        # A quantiser drops a ReLU or a ReLU6, and lets the ends of the integers' range do its work.
        if (steps.zero == np.iinfo(dtype).min).all() and self._may_hide_relu(node):
            real = graph.add("Relu", real)
            if np.allclose(steps.values(np.array(np.iinfo(dtype).max)), _RELU6_TOP, atol=steps.step):
                real = graph.add("Min", real, self._constant(_RELU6_TOP))
        along = node.output[0], attribute(node, "axis", 1)
        scale, zero = (self._constant(self._along(each, *along)) for each in (steps.scale, steps.zero))
        return graph.add("Add", graph.add("Div", real, scale), zero)

    def _may_hide_relu(self, node: onnx.NodeProto) -> bool:
        """False for the scores, and for what only pools or moves rounded values: there it would add a false kink."""
        if node.output[0] == self._scores:
            return False
        if node.op_type != "QuantizeLinear":
            return node.op_type.removeprefix("QLinear") not in _POOLS
        source = self._graph.producers.get(self._graph.upstream(node.input[0], (MOVES - {"Relu"}) | _POOLS))
        return source is not None and source.op_type not in ("DequantizeLinear", "Relu")

    def _real(self, node: onnx.NodeProto, index: int, axis: int = 1) -> str:
        """What the integers at this place among a node's inputs stand for. Their scale and zero point follow them."""
        name, zero_name = node.input[index], _input(node, index + 2)
        scale, zero = self._value(node.input[index + 1]), self._value(zero_name) if zero_name else np.zeros(1)
        scale, zero = self._along(scale, name, axis), self._along(zero, name, axis)
        if name not in self.copies and self._is_fixed(name):
            return self._constant((self._value(name) - zero) * scale)
        centred = self._graph.add("Sub", self._operand(name), self._constant(zero))
        return self._graph.add("Mul", centred, self._constant(scale))

    def _centred(self, node: onnx.NodeProto, index: int, axis: int) -> str:
        name, zero = node.input[index], _input(node, index + 2)
        if name not in self.copies and self._is_fixed(name):
            return self._constant(self._value(name) - (self._along(self._value(zero), name, axis) if zero else 0))
        return self._graph.add("Sub", self._operand(name), self._operand(zero)) if zero else self._operand(name)

    def _operand(self, name: str, reader: onnx.NodeProto | None = None) -> str:
        """A tensor's copy. The integers that a `reader` takes as a shape, an axis or an index stay as they are."""
        if not name or name in self.copies:
            return self.copies.get(name, name)
        dtype, source = self._trace.dtypes[name], self._graph.producers.get(name)
        if source and source.op_type == "DequantizeLinear" and self._is_fixed(name):
            return self._constant(self._value(name))
        is_position = dtype.kind == "i" and dtype.itemsize >= 4 and reader and reader.op_type not in _ARITHMETIC
        # A cast, and not a new constant, so that a repair of the head's weights reaches the copy too.
        return name if dtype in (np.float32, np.bool_) or is_position else self._graph.add("Cast", name, to=_FLOAT)

    def _like(self, node: onnx.NodeProto, op: str, *operands: str) -> str:
        result = self._graph.add(op, *operands)
        kept = (each for each in node.attribute if each.name not in ("opset", "channels_last"))
        self._graph.producers[result].attribute.extend(kept)
        return result

    def _is_fixed(self, name: str) -> bool:
        return not any(self._image in node.input for node in self._graph.ancestors([name]))

    def _value(self, name: str) -> Array:
        value = self._graph.value(name)
        if value is None and not self._is_fixed(name):
            raise NoGradCamError("its head works out a quantisation's scale in a form that is not recognised")
        return (self._graph.evaluate({}, [name])[0] if value is None else value).astype(np.float32)

    def _along(self, values: Array, tensor: str, axis: int) -> Array:
        """A value for each channel, shaped to broadcast along that axis of a tensor."""
        rank = len(self._trace.shapes[tensor])
        return values.reshape(-1, *[1] * (rank - 1 - axis % rank)) if values.size > 1 else values.reshape(())

    def _constant(self, value: object) -> str:
        return self._graph.constant(value, np.float32)


def _input(node: onnx.NodeProto, index: int) -> str:
    return str(node.input[index]) if index < len(node.input) else ""
