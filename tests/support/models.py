"""Small ONNX classifiers whose right answers are known, in the forms that users' files take."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CELL = 4
LABELS = ("nothing", "red", "blue")


class Builder:
    def __init__(self, dtype=np.float32):
        self.nodes, self.weights, self.dtype = [], [], dtype

    def const(self, value, dtype=None):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype or self.dtype), name))
        return name

    def ints(self, value):
        return self.const(value, np.int64)

    def op(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self, shape, outputs, opset=17, input_type=TensorProto.FLOAT):
        for name, tensor in outputs.items():
            self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        inputs = [helper.make_tensor_value_info("pixels", input_type, shape)]
        graph = helper.make_graph(self.nodes, "g", inputs, [onnx.ValueInfoProto(name=n) for n in outputs], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def colour_features(b, x, channels=3):
    """Two maps, which fire on cells of pure red and pure blue (or, for grey input, white and nothing)."""
    mix = [[1, -1, -1], [-1, -1, 1]] if channels == 3 else [[1], [0]]
    kernel = np.broadcast_to(np.reshape(mix, (2, channels, 1, 1)), (2, channels, CELL, CELL)) / CELL**2
    return b.op("Relu", b.op("Conv", x, b.const(kernel), b.const([-0.6, -0.6]), strides=[CELL, CELL]))


def colour_model(
    *, size=(48, 48), channels=3, layout="nchw", batch="n", binary=False, tail=None, dtype=np.float32, opset=17,
    head="gemm",
):  # fmt: skip
    """Says "red" or "blue" once more than four cells have that colour, and otherwise "nothing"."""
    b = Builder(np.float32 if dtype == np.uint8 else dtype)
    x = "pixels"
    if dtype == np.uint8:
        x = b.op("Div", b.op("Cast", x, to=TensorProto.FLOAT), b.const(255))
    if layout == "nhwc":
        x = b.op("Transpose", x, perm=[0, 3, 1, 2])
    if layout == "nhw":
        x = b.op("Reshape", x, b.ints([-1, 1, *size]))
    pooled = b.op("GlobalAveragePool", colour_features(b, x, channels))
    gain = size[0] * size[1] / CELL**2 / 0.4 / 4
    weight, bias = (np.array([[gain, 0]]), [-1.0]) if binary else (np.array([[0, 0], [gain, 0], [0, gain]]), [1, 0, 0])
    if head == "conv":
        scores = b.op("Conv", pooled, b.const(weight[:, :, None, None]), b.const(bias))
    else:
        flat = b.op("Flatten", pooled) if batch == "n" else b.op("Reshape", pooled, b.ints([batch, -1]))
        if head == "gemm":
            scores = b.op("Gemm", flat, b.const(weight), b.const(bias), transB=1)
        else:
            scores = b.op("Add", b.op("MatMul", flat, b.const(weight.T)), b.const(bias))
    if isinstance(tail, str):
        scores = b.op(tail, scores, **({"axis": 1} if "Softmax" in tail else {}))
    elif tail:
        scores = tail(b, scores)
    shape = {"nchw": [batch, channels, *size], "nhwc": [batch, *size, channels], "nhw": [batch, *size]}[layout]
    outputs = scores if isinstance(scores, dict) else {"scores": scores}
    return b.model(shape, outputs, opset, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def colour_segmenter(size=(32, 32), form="scores"):
    """Labels each cell 0, 1 (red) or 2 (blue)."""
    b = Builder()
    scores = b.op("Conv", colour_features(b, "pixels"), b.const(np.eye(3)[:, 1:, None, None]), b.const([0.1, 0, 0]))
    if form.endswith("labels"):
        scores = b.op("ArgMax", scores, axis=1, keepdims=0)
    if form == "float labels":
        scores = b.op("Cast", scores, to=TensorProto.FLOAT)
    if form == "nhwc":
        scores = b.op("Transpose", scores, perm=[0, 2, 3, 1])
    return b.model([1, 3, *size], {"segments": scores})
