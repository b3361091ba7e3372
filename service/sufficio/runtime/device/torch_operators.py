"""ONNX's arithmetic and shape operators in torch, from opset 13 on. Parameters carry ONNX's names."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from onnx import helper
from torch import Tensor
from torch.nn import functional

Ints = list[int]


@dataclass(frozen=True)
class Operator:
    """An ONNX operator as a torch function. Inputs at the positions in `on_host` come as Python numbers or lists."""

    function: Callable[..., Any]
    on_host: tuple[int, ...] = ()


@cache
def torch_type(onnx_type: int) -> torch.dtype:
    return torch.from_numpy(np.empty(0, helper.tensor_dtype_to_np_dtype(onnx_type))).dtype


def _plain(function: Callable[..., Tensor]) -> Operator:
    return Operator(lambda *inputs: function(*inputs))


def _chained(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    return Operator(lambda *inputs: reduce(function, inputs))


def _reduction(function: Callable[..., Tensor]) -> Operator:
    def run(x: Tensor, axes: Ints | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not axes and noop_with_empty_axes:
            return x
        return function(x, dim=axes or list(range(x.ndim)), keepdim=bool(keepdims)).to(x.dtype)

    return Operator(run, (1,))


def _product(x: Tensor, dim: Ints, keepdim: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in dim), reverse=True):
        x = x.prod(axis, keepdim)
    return x


def _argmax(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - x.flip(axis).argmax(axis, bool(keepdims))
    return x.argmax(axis, bool(keepdims))


def _constant(
    value: Tensor | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Tensor:
    if value is not None:
        return value
    if value_int is not None or value_ints is not None:
        return torch.tensor(value_ints if value_int is None else value_int, dtype=torch.int64)
    return torch.tensor(value_floats if value_float is None else value_float, dtype=torch.float32)


def _filled(shape: Ints, value: Tensor | None = None) -> Tensor:
    return torch.zeros(shape) if value is None else torch.full(shape, value.item(), dtype=value.dtype)


def _reshape(x: Tensor, shape: Ints, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


def _unsqueeze(x: Tensor, axes: Ints | int) -> Tensor:
    axes = [axes] if isinstance(axes, int) else axes
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps or [1] * len(ends), strict=True):
        span = range(x.shape[axis])[start:end:step]
        # torch has no negative strides.
        forward = span if step > 0 else span[::-1]
        x = x[(slice(None),) * (axis % x.ndim) + (slice(forward.start, forward.stop, forward.step),)]
        x = x if step > 0 else x.flip(axis)
    return x


def _split(x: Tensor, split: Ints | None = None, axis: int = 0, num_outputs: int = 1) -> tuple[Tensor, ...]:
    return tuple(torch.split(x, split or math.ceil(x.shape[axis] / num_outputs), axis))


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    # Flattened, since torch would read a scalar index on the host.
    taken = x[(slice(None),) * axis + (indices.reshape(-1),)]
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise NotImplementedError("the torch backends lack GatherND with batch_dims")
    return x[indices[None].unbind(-1)][0]


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    if reduction not in ("none", "add"):
        raise NotImplementedError(f"the torch backends lack ScatterND with the reduction {reduction}")
    return x.index_put(indices[None].unbind(-1), updates[None], accumulate=reduction == "add")


def _pad(x: Tensor, pads: Ints, value: Any = None, axes: Ints | None = None, mode: str = "constant") -> Tensor:
    chosen = [axis % x.ndim for axis in axes or range(x.ndim)]
    margins = {axis: (pads[index], pads[index + len(chosen)]) for index, axis in enumerate(chosen)}
    last_first = [margin for axis in reversed(range(x.ndim)) for margin in margins.get(axis, (0, 0))]
    if mode == "constant":
        return functional.pad(x, last_first, value=np.ravel(value or 0)[0].item())
    if any(last_first[-4:]):
        raise NotImplementedError(f"the torch backends cannot pad a batch's or channels' axis in the mode {mode}")
    return functional.pad(x, last_first[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), -1)


def _range(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return torch.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


_SAME_NAME = "Abs Add Ceil Cos Erf Exp Floor IsNaN Log MatMul Mul Neg Reciprocal Round Sign Sin Sqrt Sub Tanh Where"
_RENAMED: dict[str, Callable[..., Tensor]] = {
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Not": torch.logical_not,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
}

OPERATORS: dict[str, Operator] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME.split()},
    **{name: _plain(function) for name, function in _RENAMED.items()},
    "ArgMax": Operator(_argmax),
    "Cast": Operator(lambda x, to, saturate=1: x.to(torch_type(to))),
    "CastLike": Operator(lambda x, like, saturate=1: x.to(like.dtype)),
    "Clip": Operator(lambda x, low=None, high=None: x if low is None and high is None else x.clamp(low, high)),
    "Concat": Operator(lambda *parts, axis: torch.cat(parts, axis)),
    "Constant": Operator(_constant),
    "ConstantOfShape": Operator(_filled, (0,)),
    "Div": Operator(lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")),
    "Expand": Operator(lambda x, shape: x.expand(np.broadcast_shapes(x.shape, tuple(shape))), (1,)),
    "Flatten": Operator(_flatten),
    "Gather": Operator(_gather),
    "GatherND": Operator(_gather_nd),
    "Identity": Operator(lambda x: x),
    "Max": _chained(torch.maximum),
    "Min": _chained(torch.minimum),
    "Mod": Operator(lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b)),
    "Pad": Operator(_pad, (1, 2, 3)),
    "Pow": Operator(lambda x, exponent: torch.pow(x, exponent).to(x.dtype)),
    "Range": Operator(_range),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(torch.sum),
    "Reshape": Operator(_reshape, (1,)),
    "ScatterND": Operator(_scatter_nd),
    "Shape": Operator(lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64)),
    "Slice": Operator(_slice, (1, 2, 3, 4)),
    "Split": Operator(_split, (1,)),
    "Squeeze": Operator(lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes), (1,)),
    "Sum": _chained(torch.add),
    "Tile": Operator(lambda x, repeats: x.repeat(repeats), (1,)),
    "Transpose": Operator(lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1])),
    "Unsqueeze": Operator(_unsqueeze, (1,)),
}
