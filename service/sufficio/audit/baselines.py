"""What replaces hidden pixels."""

import hashlib

import numpy as np

from sufficio.audit.probes import Floats, MaskableImage
from sufficio.audit.settings import Baseline

_BLUR_SHARE_OF_SHORT_SIDE = 0.05


def seed_of(image: Floats) -> int:
    """A seed that depends on the model's input alone, so that one image always gets one audit."""
    return int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:8])


def make_maskable(image: Floats, baseline: Baseline) -> MaskableImage:
    return MaskableImage(image, np.broadcast_to(_fill(image, baseline), image.shape))


def _fill(image: Floats, baseline: Baseline) -> Floats:
    # The rival's background is chosen once the prediction is known, and zero is for a class that has none.
    if baseline in (Baseline.ZERO, Baseline.RIVAL):
        return np.zeros(1, np.float32)
    if baseline is Baseline.BLUR:
        _, height, width = image.shape
        sigma = _BLUR_SHARE_OF_SHORT_SIDE * min(height, width)
        return _gaussian_rows(height, sigma) @ image @ _gaussian_rows(width, sigma).T
    fill: Floats = image.mean(axis=(1, 2), keepdims=True)
    if baseline is Baseline.NOISE:
        noise = np.random.default_rng([seed_of(image), 1]).standard_normal(image.shape, np.float32)
        fill = fill + noise * image.std(axis=(1, 2), keepdims=True)
    return fill


def _gaussian_rows(size: int, sigma: float) -> Floats:
    """A blur along one axis, as a matrix. Each row sums to 1, so the edges do not darken."""
    positions = np.arange(size)
    weights = np.exp(-0.5 * ((positions[:, None] - positions) / sigma) ** 2)
    # The tails would hold denormal numbers, which are slow to multiply.
    weights[weights < 1e-8] = 0
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
