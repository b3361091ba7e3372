"""Every gradient rule, against finite differences."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, helper

from sufficio.bundle.reading import open_bundle
from sufficio_export.graph.backward import add_gradient
from sufficio_export.graph.editor import GraphEditor
from sufficio_export.graph.gradient_rules import RULES
from sufficio_export.graph.trace import trace_tail
from tests.support.models import Builder, colour_model

SHAPE = (2, 4, 3, 3)


def random(*shape):
    return np.random.default_rng(1).uniform(0.5, 1.5, shape)


def split(b, x):
    b.nodes.append(helper.make_node("Split", [x, b.ints([1, 3])], ["left", "right"], axis=1))
    return b.op("Mul", "left", "right")


def positive(b, x):
    return b.op("Add", x, b.const(5))


def row_means(b, x):
    return b.op("ReduceMean", x, b.ints([-1]))


PLAIN = "Identity Dropout Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Neg Relu Sigmoid Softmax Tanh Flatten"
PLAIN += " Abs LogSoftmax LpNormalization Mish Selu Softplus"
CASES = {
    **{op: lambda b, x, op=op: b.op(op, x) for op in f"{PLAIN} GlobalAveragePool GlobalMaxPool".split()},
    **{op: lambda b, x, op=op: b.op(op, positive(b, x)) for op in ("Log", "Sqrt", "Reciprocal")},
    **{
        op: lambda b, x, op=op: b.op(op, x, positive(b, row_means(b, x)))
        for op in ("Add", "Sub", "Mul", "Div", "Sum", "Mean")
    },
    **{op: lambda b, x, op=op: b.op(op, x, b.const(0.1)) for op in ("Max", "Min", "Clip")},
    **{op: lambda b, x, op=op: b.op(op, x, kernel_shape=[3, 3]) for op in ("AveragePool", "MaxPool")},
    **{
        op: lambda b, x, op=op: b.op(op, x, b.ints([1, -1]), keepdims=0)
        for op in ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2", "ReduceSumSquare")
    },
    "BatchNormalization": lambda b, x: b.op("BatchNormalization", x, *(b.const(random(4) + n) for n in range(4))),
    "Cast": lambda b, x: b.op("Cast", b.op("Cast", x, to=TensorProto.DOUBLE), to=TensorProto.FLOAT),
    "Concat": lambda b, x: b.op("Concat", row_means(b, x), x, axis=-1),
    "Conv": lambda b, x: b.op("Conv", x, b.const(random(6, 2, 2, 2)), group=2, pads=[1, 0, 0, 1]),
    "Expand": lambda b, x: b.op("Expand", row_means(b, x), b.ints([2, 2, 4, 3, 5])),
    "Gather": lambda b, x: b.op("Gather", x, b.ints(-2), axis=1),
    "Gemm": lambda b, x: b.op("Gemm", b.op("Flatten", x), b.const(random(36, 5)), alpha=0.5),
    "LayerNormalization": lambda b, x: b.op("LayerNormalization", x, b.const(random(3, 3)), axis=2),
    "MatMul": lambda b, x: b.op("MatMul", b.op("MatMul", x, b.op("Tanh", x)), b.const(random(3, 5))),
    "Pad": lambda b, x: b.op("Pad", x, b.ints([0, 1, 2, -1, 0, 0, 1, 1])),
    "PRelu": lambda b, x: b.op("PRelu", x, b.const(random(4, 1, 1))),
    "Pow": lambda b, x: b.op("Pow", x, b.const(3)),
    "Reshape": lambda b, x: b.op("Reshape", x, b.ints([-1, 6])),
    "Slice": lambda b, x: b.op("Slice", x, b.ints([1, -2]), b.ints([3, 2**62]), b.ints([1, -1])),
    "Split": split,
    "Squeeze": lambda b, x: b.op("Squeeze", row_means(b, x), b.ints([3])),
    "Transpose": lambda b, x: b.op("Transpose", x, perm=[2, 0, 3, 1]),
    "Unsqueeze": lambda b, x: b.op("Unsqueeze", x, b.ints([1])),
    "Where": lambda b, x: b.op("Where", b.op("Greater", x, b.const(0)), b.op("Exp", x), row_means(b, x)),
}


WINDOWS = [
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 2]},
    {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [1, 0, 1, 1]},
    {"kernel_shape": [2, 2], "strides": [1, 2], "dilations": [2, 1]},
    {"kernel_shape": [4, 5], "pads": [1, 0, 0, 0], "strides": [4, 4]},
    {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("window", WINDOWS, ids=range(len(WINDOWS)))
def test_windows_that_do_not_cover_the_map(window):
    forms = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
    for (op, more), ceil_mode in product(forms, (0,) if "auto_pad" in window else (0, 1)):
        check_gradient(lambda b, x: b.op(op, x, ceil_mode=ceil_mode, **window, **more), (2, 2, 4, 5))  # noqa: B023
    check_gradient(lambda b, x: b.op("Conv", x, b.const(random(3, 2, *window["kernel_shape"])), **window), (2, 2, 4, 5))


@pytest.mark.parametrize("op", sorted(RULES))
def test_rule(op):
    check_gradient(CASES[op], SHAPE)


def check_gradient(case, shape):
    b, rng = Builder(), np.random.default_rng(0)
    graph = GraphEditor(b.model(shape, {"y": case(b, "pixels")}, opset=20))
    # Evenly spaced, so that no value lies on a kink or ties with another.
    x = rng.permutation(np.linspace(-3.97, 3.9, np.prod(shape), dtype=np.float32)).reshape(shape)
    trace = trace_tail(graph, {"pixels": x}, "y")
    seed = rng.normal(size=trace.shapes["y"])
    output = add_gradient(graph, trace, RULES, "y", graph.constant(seed, np.float32), "pixels")
    (gradient,) = graph.evaluate({"pixels": x}, [output])
    assert gradient.shape == shape
    for _ in range(3):
        step = rng.uniform(-5e-3, 5e-3, shape).astype(np.float32)
        above, below = (graph.evaluate({"pixels": x + sign * step}, ["y"])[0] for sign in (1, -1))
        assert (gradient * step).sum() == pytest.approx(((above - below) * seed).sum() / 2, rel=0.01, abs=2e-5)


def test_the_export_notices_a_wrong_gradient(make_bundle, monkeypatch):
    monkeypatch.setitem(RULES, "Identity", lambda step: step.op("Mul", step.g, 2.0))
    assert open_bundle(make_bundle(colour_model())).manifest.graph.grad_cam is None
