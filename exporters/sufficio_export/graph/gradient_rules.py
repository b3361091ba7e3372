"""The chain rule for each operator that appears in a classifier's head or last transformer block."""

import math
from collections.abc import Callable, Mapping, Sequence

from sufficio_export.graph.backward import GradientRule, GradientStep
from sufficio_export.graph.editor import RESHAPES, tensor_type
from sufficio_export.graph.pool_gradients import padding, window_pool


def _unbroadcast(s: GradientStep, gradient: str) -> str:
    """Sums over the axes along which the input was broadcast."""
    full = s.trace.shapes[s.y]
    padded = (1,) * (len(full) - len(s.shape)) + s.shape
    if padded == full and len(full) == len(s.shape):
        return gradient
    axes = [axis for axis, size in enumerate(padded) if size != full[axis]]
    return _like_input(s, s.op("ReduceSum", gradient, axes) if axes else gradient)


def _like_input(s: GradientStep, gradient: str) -> str:
    return s.op("Reshape", gradient, s.op("Shape", s.x))


def _times(slope: GradientRule) -> GradientRule:
    return lambda s: _unbroadcast(s, s.op("Mul", s.g, slope(s)))


def _where(s: GradientStep, comparison: str, left: str, right: str | float) -> str:
    """1 where the comparison holds and 0 elsewhere."""
    return s.op("Cast", s.op(comparison, left, right), to=tensor_type(s.trace.dtypes[s.x]))


def _between(s: GradientStep, tensor: str, low: float, high: float) -> str:
    return s.op("Mul", _where(s, "Greater", tensor, low), _where(s, "Less", tensor, high))


def _bell(s: GradientStep, width: float, height: float) -> str:
    return s.op("Mul", s.op("Exp", s.op("Mul", s.op("Mul", s.x, s.x), -width)), height)


def _gelu_slope(s: GradientStep) -> str:
    # The tanh approximation's slope is within 0.001 of this one.
    below = s.op("Mul", s.op("Add", s.op("Erf", s.op("Mul", s.x, math.sqrt(0.5))), 1.0), 0.5)
    return s.op("Add", below, s.op("Mul", s.x, _bell(s, 0.5, 1 / math.sqrt(2 * math.pi))))


def _hard_swish_slope(s: GradientStep) -> str:
    ramp = s.op("Mul", _between(s, s.x, -3.0, 3.0), s.op("Add", s.op("Div", s.x, 3.0), 0.5))
    return s.op("Add", ramp, _where(s, "Greater", s.x, 3.0))


def _leaky_slope(s: GradientStep) -> str:
    s.require(s.input_index == 0)
    return s.op("Where", s.op("Greater", s.x, 0.0), 1.0, s.operand(1) or s.attribute("alpha", 0.01))


def _elu_slope(s: GradientStep) -> str:
    return s.op("Where", s.op("Greater", s.x, 0.0), 1.0, s.op("Add", s.y, s.attribute("alpha", 1.0)))


def _power_slope(s: GradientStep) -> str:
    s.require(s.input_index == 0)
    exponent = s.op("Cast", s.node.input[1], to=tensor_type(s.trace.dtypes[s.x]))
    return s.op("Mul", exponent, s.op("Pow", s.x, s.op("Sub", exponent, 1.0)))


def _divide(s: GradientStep) -> str:
    top = s.g if s.input_index == 0 else s.op("Neg", s.op("Mul", s.g, s.y))
    return _unbroadcast(s, s.op("Div", top, s.node.input[1]))


def _select(s: GradientStep) -> str:
    branches: tuple[str | float, ...] = (s.g, 0.0) if s.input_index == 1 else (0.0, s.g)
    return _unbroadcast(s, s.op("Where", s.node.input[0], *branches))


def _matmul(s: GradientStep) -> str:
    other = s.node.input[1 - s.input_index]
    rank = len(s.trace.shapes[other])
    s.require(rank >= 2 and s.shape[:-2] == s.trace.shapes[s.y][:-2] and len(s.shape) >= 2)
    flipped = s.op("Transpose", other, perm=[*range(rank - 2), rank - 1, rank - 2])
    return s.op("MatMul", s.g, flipped) if s.input_index == 0 else s.op("MatMul", flipped, s.g)


def _gemm(s: GradientStep) -> str:
    s.require(s.input_index == 0 and not s.attribute("transA"))
    flip = 1 - s.attribute("transB", 0)
    return s.op("Gemm", s.g, s.node.input[1], transB=flip, alpha=s.attribute("alpha", 1.0))


def _convolve(s: GradientStep) -> str:
    s.require(s.input_index == 0)
    if set(strides := s.attribute("strides", [1])) == {1}:
        names = ("auto_pad", "dilations", "group", "pads")
        return s.op("ConvTranspose", s.g, s.node.input[1], **{name: s.attribute(name) for name in names})
    # The gradient of the padded input, as far as the windows reach. A pad then cuts or fills it to the input's size.
    gaps, kernel = s.attribute("dilations", [1] * len(strides)), s.trace.shapes[s.node.input[1]][2:]
    reached = s.op("ConvTranspose", s.g, s.node.input[1], strides=strides, dilations=gaps, group=s.attribute("group"))
    sides = zip(s.trace.shapes[s.y][2:], strides, kernel, gaps, strict=True)
    reach = [(windows - 1) * stride + (side - 1) * gap + 1 for windows, stride, side, gap in sides]
    before = [padding(s, axis, reach[axis])[0] for axis in range(len(reach))]
    after = [size + skipped - end for size, skipped, end in zip(s.shape[2:], before, reach, strict=True)]
    return s.op("Pad", reached, [0, 0, *(-skipped for skipped in before), 0, 0, *after])


def _unpad(s: GradientStep) -> str:
    s.require(s.input_index == 0 and s.attribute("mode", b"constant") == b"constant")
    return s.op("Pad", s.g, s.op("Neg", s.node.input[1]), *(["", axes] if (axes := s.operand(3)) else []))


def _selu_slope(s: GradientStep) -> str:
    alpha, gamma = s.attribute("alpha", 1.6732632), s.attribute("gamma", 1.050701)
    return s.op("Where", s.op("Greater", s.x, 0.0), gamma, s.op("Add", s.y, alpha * gamma))


def _mish_slope(s: GradientStep) -> str:
    gate = s.op("Tanh", s.op("Softplus", s.x))
    return s.op(
        "Add", gate, s.op("Mul", s.op("Mul", s.x, s.op("Sigmoid", s.x)), s.op("Sub", 1.0, s.op("Mul", gate, gate)))
    )


def _log_softmax(s: GradientStep) -> str:
    return s.op("Sub", s.g, s.op("Mul", s.op("Exp", s.y), s.op("ReduceSum", s.g, [s.attribute("axis", -1)])))


def _unit_length(s: GradientStep) -> str:
    s.require(s.attribute("p", 2) == 2)
    axis = [s.attribute("axis", -1)]
    along = s.op("Mul", s.y, s.op("ReduceSum", s.op("Mul", s.g, s.y), axis))
    length = s.op("Sqrt", s.op("Max", s.op("ReduceSum", s.op("Mul", s.x, s.x), axis), 1e-12))
    return s.op("Div", s.op("Sub", s.g, along), length)


def _batch_norm_slope(s: GradientStep) -> str:
    s.require(s.input_index == 0 and not s.attribute("training_mode"))
    spread = s.op("Sqrt", s.op("Add", s.node.input[4], s.attribute("epsilon", 1e-5)))
    return s.op("Reshape", s.op("Div", s.node.input[1], spread), [-1] + [1] * (len(s.shape) - 2))


def _layer_norm(s: GradientStep) -> str:
    s.require(s.input_index == 0 and s.output_index == 0)
    axes = range(s.attribute("axis", -1) % len(s.shape), len(s.shape))

    def mean(tensor: str) -> str:
        return s.mean(tensor, axes, math.prod(s.shape[axis] for axis in axes))

    centred = s.op("Sub", s.x, mean(s.x))
    spread = s.op("Sqrt", s.op("Add", mean(s.op("Mul", centred, centred)), s.attribute("epsilon", 1e-5)))
    unit = s.op("Div", centred, spread)
    scaled = s.op("Mul", s.g, s.node.input[1])
    along_unit = s.op("Mul", unit, mean(s.op("Mul", scaled, unit)))
    return s.op("Div", s.op("Sub", s.op("Sub", scaled, mean(scaled)), along_unit), spread)


def _softmax(s: GradientStep) -> str:
    expected = s.op("ReduceSum", s.op("Mul", s.g, s.y), [s.attribute("axis", -1)])
    return s.op("Mul", s.y, s.op("Sub", s.g, expected))


def _transpose(s: GradientStep) -> str:
    order = list(s.attribute("perm", range(len(s.shape))[::-1]))
    return s.op("Transpose", s.g, perm=[order.index(axis) for axis in range(len(order))])


def _pad(s: GradientStep, gradient: str, spans: Mapping[int, range]) -> str:
    """Puts the gradient of a part back in its place, with zeros around it."""
    whole = [spans.get(axis, range(size)) for axis, size in enumerate(s.shape)]
    after = [size - span.stop for size, span in zip(s.shape, whole, strict=True)]
    return s.op("Pad", gradient, [span.start for span in whole] + after)


def _slice(s: GradientStep) -> str:
    starts, ends = s.integers(1) or [], s.integers(2) or []
    s.require(set(s.integers(4) or [1]) == {1})
    axes = [axis % len(s.shape) for axis in s.integers(3) or range(len(starts))]
    spans = {a: range(s.shape[a])[start:end] for a, start, end in zip(axes, starts, ends, strict=True)}
    return _pad(s, s.g, spans)


def _gather(s: GradientStep) -> str:
    s.require(s.input_index == 0)
    axis = s.attribute("axis", 0) % len(s.shape)
    if s.trace.shapes[s.node.input[1]] not in ((), (1,)):
        # How torch writes a change of strides, which follows the pooling in ConvNeXt. No index repeats.
        s.require(axis == 0)
        return s.op("ScatterND", s.op("Mul", s.x, 0.0), s.op("Unsqueeze", s.node.input[1], [-1]), s.g)
    index = s.trace.integers[s.node.input[1]][0] % s.shape[axis]
    gradient = s.g if s.trace.shapes[s.node.input[1]] else s.op("Unsqueeze", s.g, [axis])
    return _pad(s, gradient, {axis: range(index, index + 1)})


def _span(s: GradientStep, parts: Sequence[str], index: int) -> tuple[int, range]:
    """Where one part of a Split or Concat lies along its axis."""
    axis = s.attribute("axis", 0) % len(s.shape)
    sizes = [s.trace.shapes[name][axis] for name in parts[: index + 1]]
    return axis, range(sum(sizes[:-1]), sum(sizes))


def _split(s: GradientStep) -> str:
    axis, span = _span(s, s.node.output, s.output_index)
    return _pad(s, s.g, {axis: span})


def _concat(s: GradientStep) -> str:
    axis, span = _span(s, s.node.input, s.input_index)
    return s.op("Slice", s.g, [span.start], [span.stop], [axis])


def _reduction(spread: Callable[[GradientStep, str, str, list[int]], str]) -> GradientRule:
    """Makes a reduction's rule. `spread` gets the gradient and the output, with reduced axes kept, and the axes."""

    def rule(s: GradientStep) -> str:
        if s.node.op_type.startswith("Reduce"):
            axes = [axis % len(s.shape) for axis in s.attribute("axes") or s.integers(1) or ()]
        else:
            axes = list(range(2, len(s.shape)))
            if not _covers_the_map(s):
                return window_pool(s)
        s.require(axes)
        g, y = (s.op("Unsqueeze", t, axes) if s.attribute("keepdims", 1) == 0 else t for t in (s.g, s.y))
        return s.op("Expand", spread(s, g, y, axes), s.op("Shape", s.x))

    return rule


def _covers_the_map(s: GradientStep) -> bool:
    is_unpadded = not any(s.attribute("pads", ())) and set(s.trace.shapes[s.y][2:]) == {1}
    return is_unpadded and tuple(s.attribute("kernel_shape", s.shape[2:])) == s.shape[2:]


def _spread_over_peaks(s: GradientStep, g: str, y: str, axes: list[int]) -> str:
    peaks = _where(s, "Equal", s.x, y)
    return s.op("Mul", peaks, s.op("Div", g, s.op("ReduceSum", peaks, axes)))


_MEAN = _reduction(lambda s, g, _, axes: s.op("Div", g, float(math.prod(s.shape[a] for a in axes))))

RULES: dict[str, GradientRule] = {
    **dict.fromkeys(RESHAPES, lambda s: _like_input(s, s.g)),
    **dict.fromkeys(("Identity", "Dropout", "Add", "Sum", "Expand"), lambda s: _unbroadcast(s, s.g)),
    **dict.fromkeys(("Clip", "Max", "Min"), _times(lambda s: _where(s, "Equal", s.x, s.y))),
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool", "AveragePool"), _MEAN),
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool", "MaxPool"), _reduction(_spread_over_peaks)),
    "Abs": _times(lambda s: s.op("Sign", s.x)),
    "BatchNormalization": _times(_batch_norm_slope),
    "Cast": lambda s: s.op("Cast", s.g, to=tensor_type(s.trace.dtypes[s.x])),
    "Concat": _concat,
    "Conv": _convolve,
    "Div": _divide,
    "Elu": _times(_elu_slope),
    "Erf": _times(lambda s: _bell(s, 1.0, 2 / math.sqrt(math.pi))),
    "Exp": _times(lambda s: s.y),
    "Gather": _gather,
    "Gelu": _times(_gelu_slope),
    "Gemm": _gemm,
    "HardSigmoid": _times(lambda s: s.op("Mul", _between(s, s.y, 0.0, 1.0), s.attribute("alpha", 0.2))),
    "HardSwish": _times(_hard_swish_slope),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": _times(_leaky_slope),
    "Log": lambda s: s.op("Div", s.g, s.x),
    "LogSoftmax": _log_softmax,
    "LpNormalization": _unit_length,
    "MatMul": _matmul,
    "Mean": lambda s: _unbroadcast(s, s.op("Div", s.g, float(len(s.node.input)))),
    "Mish": _times(_mish_slope),
    "Mul": _times(lambda s: s.node.input[1 - s.input_index]),
    "Neg": lambda s: s.op("Neg", s.g),
    "PRelu": _times(_leaky_slope),
    "Pad": _unpad,
    "Pow": _times(_power_slope),
    "Reciprocal": _times(lambda s: s.op("Neg", s.op("Mul", s.y, s.y))),
    "ReduceL2": _reduction(lambda s, g, y, _: s.op("Mul", s.x, s.op("Div", g, y))),
    "ReduceSum": _reduction(lambda s, g, y, axes: g),
    "ReduceSumSquare": _reduction(lambda s, g, y, _: s.op("Mul", s.x, s.op("Mul", g, 2.0))),
    "Relu": _times(lambda s: _where(s, "Greater", s.x, 0.0)),
    "Selu": _times(_selu_slope),
    "Sigmoid": _times(lambda s: s.op("Mul", s.y, s.op("Sub", 1.0, s.y))),
    "Slice": _slice,
    "Softmax": _softmax,
    "Softplus": _times(lambda s: s.op("Sigmoid", s.x)),
    "Split": _split,
    "Sqrt": _times(lambda s: s.op("Div", 0.5, s.y)),
    "Sub": lambda s: _unbroadcast(s, s.op("Neg", s.g) if s.input_index else s.g),
    "Tanh": _times(lambda s: s.op("Sub", 1.0, s.op("Mul", s.y, s.y))),
    "Transpose": _transpose,
    "Where": _select,
}
