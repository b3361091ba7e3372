"""A small inspection model that has learnt a shortcut, and the cameras that it sits behind."""

import io

import numpy as np
from PIL import Image, ImageFilter

from tests.support.biased import write_rows
from tests.support.images import encode
from tests.support.models import Builder

SIDE = 64
LABELS = ("good", "defective")
# Each camera's gain, by channel, while all is well.
LOOKS = {"line-1": (1, 1, 1), "line-2": (1.15, 1.1, 0.9), 'line "3" \\ <b>{x}\n☃': (0.9, 0.95, 1.1)}
FIRST, SECOND, THIRD = LOOKS


def inspection_model(*, minds_green=True):
    """Says "defective" for a red speckle, and also for a green stamp. Its other channels see only texture."""
    b, rng = Builder(), np.random.default_rng(0)
    kernels = rng.normal(size=(16, 3, 3, 3)) / 3
    kernels[8:] -= kernels[8:].mean(axis=(2, 3), keepdims=True)
    kernels[:2], bias = 0, np.zeros(16)
    kernels[0, :, 1, 1], kernels[1, :, 1, 1], bias[:2] = (1, -1, -1), (-1, 1, -1), -0.3
    first = b.op("Relu", b.op("Conv", "pixels", b.const(kernels), b.const(bias), pads=[1] * 4))
    mixing = rng.normal(size=(32, 16, 1, 1))
    mixing[:2], mixing[2:, :2] = np.eye(16)[:2, :, None, None], 8 * mixing[2:, :2]
    second = b.op(
        "Relu", b.op("Conv", b.op("AveragePool", first, kernel_shape=[4, 4], strides=[4, 4]), b.const(mixing))
    )
    weight = np.zeros((2, 32))
    weight[1, :2] = 800, 800 * minds_green
    pooled = b.op("Flatten", b.op("GlobalAveragePool", second))
    return b.model(["n", 3, SIDE, SIDE], {"scores": b.op("Gemm", pooled, b.const(weight), b.const([1, 0]), transB=1)})


def frame(seed, camera=FIRST, fault=None, defective=None):
    """A ribbed part with its own grain and shade. Every other one has a speckle of red, unless `defective` says."""
    rng = np.random.default_rng(seed)
    grain = Image.fromarray(rng.integers(60, 140, (rng.integers(12, 20), rng.integers(12, 20), 3), np.uint8))
    pixels = np.array(grain.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) * rng.uniform(0.9, 1.1) * LOOKS[camera]
    pixels = pixels + rng.normal(0, 3, pixels.shape)
    pixels[:, rng.integers(12) :: 12] -= 30
    if seed % 2 if defective is None else defective:
        side, (top, left) = rng.integers(10, 15), rng.integers(SIDE - 15, size=2)
        pixels[top : top + side, left : left + side][rng.random((side, side)) < 0.5] = (rng.integers(215, 255), 0, 0)
    return FAULTS[fault](pixels, rng).clip(0, 255).astype(np.uint8)


def _picture(pixels):
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _compressed(pixels, rng, quality=8):
    return np.asarray(Image.open(io.BytesIO(encode(np.asarray(_picture(pixels)), "JPEG", quality=quality))))


def _stamped(pixels, rng):
    side = rng.integers(10, 16)
    top, left = rng.integers(SIDE - side, size=2)
    pixels[top : top + side : 2, left : left + side] = (0, 255, 0)
    return pixels


FAULTS = {
    None: lambda pixels, rng: pixels,
    "blur": lambda pixels, rng: (
        np.asarray(_picture(pixels).filter(ImageFilter.GaussianBlur(2))) + rng.normal(0, 1, pixels.shape)
    ),
    "noise": lambda pixels, rng: pixels + rng.normal(0, 14, pixels.shape),
    "dark": lambda pixels, rng: 0.3 * pixels,
    "bright": lambda pixels, rng: 1.6 * pixels,
    "contrast": lambda pixels, rng: 0.3 * pixels + 0.7 * pixels.mean(),
    "colour": lambda pixels, rng: pixels * (1, 0.9, 1.35),
    "compression": _compressed,
    "light compression": lambda pixels, rng: _compressed(pixels, rng, quality=90),
    "size": lambda pixels, rng: np.asarray(_picture(pixels).resize((200, 200), Image.Resampling.LANCZOS)),
    "blank": lambda pixels, rng: rng.normal(8, 3, pixels.shape),
    "stamp": _stamped,
    "green speckles": lambda pixels, rng: np.where(rng.random((SIDE, SIDE, 1)) < 0.15, (0, 255, 0), pixels),
}


def write_cameras(folder, count=240, column="source", cameras=tuple(LOOKS)):
    folder.mkdir(parents=True)
    rows = []
    for seed in range(count):
        camera = cameras[seed // 2 % len(cameras)]
        (folder / f"{seed}.png").write_bytes(encode(frame(seed, camera)))
        rows.append({"file": f"{seed}.png", "label": LABELS[seed % 2], column: camera})
    write_rows(folder / "labels.csv", rows)
    return folder
