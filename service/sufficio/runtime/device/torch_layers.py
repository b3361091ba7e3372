"""ONNX's neural network operators in torch: convolutions, pooling, norms, activations and quantisation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sufficio.runtime.device.torch_operators import Ints, Operator, torch_type


def _margins(
    x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints | None, auto_pad: str
) -> tuple[Ints, Ints]:
    """The padding before and after each spatial axis."""
    if not auto_pad.startswith("SAME"):
        pads = pads or [0] * 2 * len(kernel)
        return pads[: len(kernel)], pads[len(kernel) :]
    totals = [
        max(0, (math.ceil(size / stride) - 1) * stride + (side - 1) * dilation + 1 - size)
        for size, side, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _padded(x: Tensor, before: Ints, after: Ints, value: float = 0) -> Tensor:
    return functional.pad(x, [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair], value=value)


def _for_rank(name: str, x: Tensor) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(functional, f"{name}{x.ndim - 2}d")
    return function


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    transposed: bool,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    ones = [1] * (x.ndim - 2)
    strides, dilations = strides or ones, dilations or ones
    before, after = _margins(x, kernel_shape or list(weight.shape[2:]), strides, dilations, pads, auto_pad)
    options: dict[str, Any] = {"stride": strides, "dilation": dilations, "groups": group}
    if transposed:
        if auto_pad.startswith("SAME") and strides != ones:
            raise NotImplementedError("the torch backends lack a strided ConvTranspose with auto_pad")
        whole = _for_rank("conv_transpose", x)(x, weight, bias, **options)
        return _padded(whole, [-n for n in before], [-n for n in after])
    if before == after:
        return _for_rank("conv", x)(x, weight, bias, padding=before, **options)
    return _for_rank("conv", x)(_padded(x, before, after), weight, bias, **options)


def _pool(
    x: Tensor,
    *,
    maximum: bool,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Tensor:
    ones = [1] * len(kernel_shape)
    strides, dilations = strides or ones, dilations or ones
    before, after = _margins(x, kernel_shape, strides, dilations, pads, auto_pad)
    options: dict[str, Any] = {"kernel_size": kernel_shape, "stride": strides, "ceil_mode": bool(ceil_mode)}
    torch_can_pad = before == after and all(2 * n <= side for n, side in zip(before, kernel_shape, strict=True))
    if maximum:
        pool = partial(_for_rank("max_pool", x), dilation=dilations, **options)
        return pool(x, padding=before) if torch_can_pad else pool(_padded(x, before, after, -math.inf))
    if dilations != ones:
        raise NotImplementedError("the torch backends lack a dilated AveragePool")
    pool = partial(_for_rank("avg_pool", x), **options)
    if torch_can_pad:
        return pool(x, padding=before, count_include_pad=bool(count_include_pad))
    means = pool(_padded(x, before, after))
    return means if count_include_pad else means / pool(_padded(torch.ones_like(x[:1, :1]), before, after))


def _gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = x.shape[axis:]
    return functional.layer_norm(x, shape, scale.expand(shape), None if bias is None else bias.expand(shape), epsilon)


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A scale or zero point for each channel, shaped to broadcast."""
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if parameter.numel() > 1 else parameter.squeeze()


def _quantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, saturate: int = 1, output_dtype: int = 0
) -> Tensor:
    dtype = zero.dtype if zero is not None else torch_type(output_dtype) if output_dtype else torch.uint8
    steps = torch.round(x.float() / _along(scale, x, axis))
    steps = steps if zero is None else steps + _along(zero, x, axis)
    return steps.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def _dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    steps = x.float() if zero is None else x.float() - _along(zero, x, axis)
    return (steps * _along(scale, x, axis)).to(scale.dtype)


LAYERS: dict[str, Operator] = {
    "AveragePool": Operator(partial(_pool, maximum=False)),
    "BatchNormalization": Operator(_batch_norm),
    "Conv": Operator(partial(_convolve, transposed=False)),
    "ConvTranspose": Operator(partial(_convolve, transposed=True)),
    "DequantizeLinear": Operator(_dequantize),
    "Dropout": Operator(lambda x, ratio=None, training_mode=None, seed=0: x),
    "Elu": Operator(lambda x, alpha=1.0: functional.elu(x, alpha)),
    "Gelu": Operator(lambda x, approximate="none": functional.gelu(x, approximate=approximate)),
    "Gemm": Operator(_gemm),
    "GlobalAveragePool": Operator(lambda x: x.mean(list(range(2, x.ndim)), keepdim=True)),
    "GlobalMaxPool": Operator(lambda x: x.amax(list(range(2, x.ndim)), keepdim=True)),
    "HardSigmoid": Operator(lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1)),
    "HardSwish": Operator(lambda x: functional.hardswish(x)),
    "InstanceNormalization": Operator(
        lambda x, scale, bias, epsilon=1e-5: functional.group_norm(x, x.shape[1], scale, bias, epsilon)
    ),
    "LayerNormalization": Operator(_layer_norm),
    "LeakyRelu": Operator(lambda x, alpha=0.01: functional.leaky_relu(x, alpha)),
    "LogSoftmax": Operator(lambda x, axis=-1: x.log_softmax(axis)),
    "MaxPool": Operator(partial(_pool, maximum=True)),
    "PRelu": Operator(lambda x, slope: torch.where(x > 0, x, x * slope)),
    "QuantizeLinear": Operator(_quantize),
    "Relu": Operator(lambda x: x.relu()),
    "Sigmoid": Operator(lambda x: x.sigmoid()),
    "Softmax": Operator(lambda x, axis=-1: x.softmax(axis)),
    "Softplus": Operator(lambda x: functional.softplus(x)),
}
