"""The chain rule for a pool with any window, in operators that every backend has."""

import math
from functools import reduce

import numpy as np

from sufficio_export.graph.backward import GradientStep
from sufficio_export.graph.editor import Array, tensor_type

# Windows × places. A pool after the feature layer has few windows, since its output is no longer a map.
_MOST_PAIRS = 1 << 21


def window_pool(s: GradientStep) -> str:
    """Shares each window's gradient among its places: all of them for a mean, and its peaks for a maximum."""
    s.require(s.output_index == 0 and math.prod((*s.shape[2:], *s.trace.shapes[s.y][2:])) <= _MOST_PAIRS)
    dtype, axes = s.trace.dtypes[s.x], [_windows(s, axis) for axis in range(len(s.shape) - 2)]
    covers, counts = (reduce(np.kron, parts) for parts in zip(*axes, strict=True))
    if s.node.op_type == "AveragePool":
        flat = s.op("MatMul", s.op("Reshape", s.g, [0, 0, -1]), s.graph.constant(covers / counts, dtype))
    else:
        g, y = (s.op("Reshape", tensor, [0, 0, -1, 1]) for tensor in (s.g, s.y))
        equal = s.op("Cast", s.op("Equal", s.op("Reshape", s.x, [0, 0, 1, -1]), y), to=tensor_type(dtype))
        peaks = s.op("Mul", equal, s.graph.constant(covers, dtype))
        shares = s.op("Div", g, s.op("Max", s.op("ReduceSum", peaks, [3]), 1.0))
        flat = s.op("ReduceSum", s.op("Mul", peaks, shares), [2])
    return s.op("Reshape", flat, s.op("Shape", s.x))


def padding(s: GradientStep, axis: int, reach: int) -> tuple[int, int]:
    """The padding before and after a spatial axis of a pool or a convolution, whose windows span `reach` places."""
    rank, auto_pad = len(s.shape) - 2, s.attribute("auto_pad", b"")
    if not auto_pad.startswith(b"SAME"):
        before, after = s.attribute("pads", [0] * 2 * rank)[axis::rank]
        return before, after
    total = max(0, reach - s.shape[2 + axis])
    before = total // 2 if auto_pad == b"SAME_UPPER" else total - total // 2
    return before, total - before


def _windows(s: GradientStep, axis: int) -> tuple[Array, Array]:
    """Along one spatial axis: which places each window covers, and a column of what each one's mean divides by."""
    rank, size, windows = len(s.shape) - 2, s.shape[2 + axis], s.trace.shapes[s.y][2 + axis]
    side, stride, gap = (s.attribute(name, [1] * rank)[axis] for name in ("kernel_shape", "strides", "dilations"))
    before, after = padding(s, axis, (windows - 1) * stride + (side - 1) * gap + 1)
    places = np.arange(windows)[:, None] * stride + np.arange(side) * gap - before
    covers = (places[:, :, None] == np.arange(size)).sum(axis=1)
    counted = places < size + after if s.attribute("count_include_pad") else covers
    return covers, np.maximum(counted.sum(axis=1, keepdims=True), 1)
