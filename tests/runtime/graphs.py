"""Models with random weights, on which every pixel and every mask matters, and passes to run on them."""

import numpy as np
from onnx import TensorProto

from sufficio.audit.probes import MapRequest, MaskableImage, Probe
from tests.support.models import Builder

SIZE = (20, 28)


def random_model(*, channels=3, classes=5, batch="n", precision="fp32", seed=0):
    rng, b = np.random.default_rng(seed), Builder(np.float16 if precision == "fp16" else np.float32)

    def weights(*shape):
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        if precision != "int8" or len(shape) < 4:
            return b.const(values)
        scales = np.abs(values).max(axis=(1, 2, 3)) / 127
        steps = b.const(np.round(values / scales[:, None, None, None]), np.int8)
        return b.op("DequantizeLinear", steps, b.const(scales), b.const(np.zeros(shape[0]), np.int8), axis=0)

    def convolve(x, *shape):
        if precision == "int8":
            scale, zero = b.const(1 / 32), b.const(0, np.int8)
            x = b.op("DequantizeLinear", b.op("QuantizeLinear", x, scale, zero), scale, zero)
        return b.op("Relu", b.op("Conv", x, weights(*shape), strides=[2, 2], pads=[1] * 4))

    x = b.op("Cast", "pixels", to=TensorProto.FLOAT16) if precision == "fp16" else "pixels"
    pooled = b.op("GlobalAveragePool", convolve(convolve(x, 8, channels, 3, 3), 16, 8, 3, 3))
    # A fixed batch is added to, so that the exporter cannot free it.
    flat = b.op("Flatten", pooled)
    if batch != "n":
        flat = b.op("Add", flat, b.const(np.zeros((batch, 16))))
    scores = b.op("Gemm", flat, weights(classes, 16), b.const(np.zeros(classes)), transB=1)
    scores = b.op("Cast", scores, to=TensorProto.FLOAT) if precision == "fp16" else scores
    return b.model([batch, channels, *SIZE], {"scores": scores})


def random_image(shape, seed=0):
    image, baseline = np.random.default_rng(seed).standard_normal((2, *shape), np.float32)
    # A real baseline is often a view that repeats one colour.
    return MaskableImage(image, baseline if seed % 2 else np.broadcast_to(baseline[:, :1, :1], shape))


def mixed_passes(manifest, count, seed=0):
    """Several images, with masks of every kind, and every kind of request."""
    size, rng = manifest.preprocessing.size, np.random.default_rng(seed)
    maskable = [random_image((manifest.preprocessing.channels, *size), seed + n) for n in range(3)]
    grids = [(5, 7), None, size, (3, 11), (1, 1)]
    maps = [MapRequest(), MapRequest(1, 0.5), None, MapRequest(0)]
    # Transposed, since a mask need not be contiguous.
    masks = [grid and rng.random(grid[::-1]).T > 0.4 for grid in (grids[n % 5] for n in range(count))]
    return [(maskable[n % 3], Probe(mask, maps[n % 4], embedding=n % 2 == 0)) for n, mask in enumerate(masks)]


def assert_same(found, expected, tolerance=1e-4):
    """`tolerance` is a share of each output's largest value over all the passes."""
    assert len(found) == len(expected) > 0
    for field in ("logits", "map", "embedding", "early_layers"):
        ours, theirs = ([getattr(outcome, field) for outcome in each] for each in (found, expected))
        assert [value is None for value in ours] == [value is None for value in theirs], field
        if pairs := [pair for pair in zip(ours, theirs, strict=True) if pair[0] is not None]:
            ours, theirs = map(np.stack, zip(*pairs, strict=True))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), strict=True)
