"""Describes what an MPS shows, whatever its place and size, so that the same content is known when it comes back."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageFilter

from sufficio.audit.input_features import Vector, fold
from sufficio.audit.input_normals import Numbers, stored
from sufficio.audit.probes import Floats, Mask, MaskableImage, Probe, Steps

# Small masks all get crops of this share of the input's side, so that a watermark is the same size in each.
_LEAST_CROP = 0.28
_MOST_FEATURES = 1024
_TEXTURE_SIDE, _TEXTURE_BIN = 48, 4
# Stored features are in these steps of a standard deviation, to fit a byte.
_STEPS = 12
# Directions with over this share of the variance are damped, so that no one kind of content decides likeness.
_DAMPED_SHARE = 0.025


def crop_box(mask: Mask, peak: tuple[int, int] = (0, 0)) -> tuple[float, float, float, float]:
    """A square's left, top, right and bottom, centred where the mask is densest or, for an empty one, on `peak`."""
    root, (column, row) = math.sqrt(np.count_nonzero(mask)), peak
    if root:
        blurred = np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.GaussianBlur(root / 2)))
        densest = np.argwhere(blurred == blurred.max() if blurred.any() else mask)
        # The one nearest to their centre, which itself may lie between two parts.
        row, column = densest[np.abs(densest - densest.mean(axis=0)).sum(axis=1).argmin()]
    half = min(max(_LEAST_CROP * min(mask.shape), 1.4 * root), max(mask.shape)) / 2
    return column - half, row - half, column + half, row + half


def describe_crop(image: Floats, mask: Mask, *, has_embedding: bool) -> Steps[list[Floats]]:
    """Describes the mask's crop in two views: the model's embedding of it enlarged to fill the input, and tiled.

    A pretrained trunk tells shapes apart best in the first. A fine-tuned one knows a mark only at its own size. A black
    box has one view, which is the crop's texture.
    """
    left, top, right, bottom = map(round, crop_box(mask))
    # Beyond the image its edge is drawn out. A plain fill would make every crop at a border look alike.
    square = image.take(range(top, max(bottom, top + 1)), 1, mode="clip")
    square = square.take(range(left, max(right, left + 1)), 2, mode="clip")
    if not has_embedding:
        return [_texture(_resized(square, (_TEXTURE_SIDE, _TEXTURE_SIDE)))]
    _, height, width = image.shape
    square = square[:, :height, :width]
    tiled = np.pad(square, ((0, 0), (0, height - square.shape[1]), (0, width - square.shape[2])), mode="symmetric")
    views = _resized(square, (width, height)), tiled
    outcomes = yield [Probe(embedding=True, image=MaskableImage(view, view)) for view in views]
    return [fold(np.nan_to_num(each.embedding), _MOST_FEATURES) for each in outcomes if each.embedding is not None]


def _resized(channels: Floats, size: tuple[int, int]) -> Floats:
    return np.stack([np.asarray(Image.fromarray(each).resize(size, Image.Resampling.BILINEAR)) for each in channels])


def _texture(crop: Floats) -> Floats:
    """The strength of each frequency and direction, which does not depend on where in the crop a pattern lies."""
    grey, window, bins = crop.mean(axis=0), np.hanning(_TEXTURE_SIDE), _TEXTURE_SIDE // _TEXTURE_BIN
    spectrum = np.abs(np.fft.rfft2((grey - grey.mean()) * np.outer(window, window)))[:, :-1]
    binned = spectrum.reshape(bins, _TEXTURE_BIN, -1, _TEXTURE_BIN).mean(axis=(1, 3))
    colours = (crop - grey).reshape(len(crop), -1)
    return np.concatenate([np.sqrt(binned).ravel(), colours.mean(axis=1), colours.std(axis=1)]).astype(np.float32)


@dataclass(frozen=True)
class KnownEvidence:
    """One view of the reference's crops: evidence that is no news. `rows` are standardised bytes, in base64."""

    mean: Numbers
    spread: Numbers
    rows: str

    def __post_init__(self) -> None:
        size = len(base64.b64decode(self.rows, validate=True))
        if not size or len(self.mean) != len(self.spread) or min(self.spread, default=0) <= 0 or size % len(self.mean):
            raise ValueError("the known evidence's rows, mean and spread do not match")

    @classmethod
    def of(cls, descriptions: Sequence[Vector]) -> "KnownEvidence":
        values = np.array(descriptions)
        mean, spread = values.mean(axis=0), values.std(axis=0)
        spread += 0.1 * spread.mean() + 1e-6
        steps = np.rint(_STEPS * (values - mean) / spread).clip(-127, 127).astype(np.int8)
        return cls(stored(mean), stored(spread), base64.b64encode(steps.tobytes()).decode())

    def direction(self, description: Floats) -> Floats:
        """A unit vector, such that the product of two says how alike their crops are, from −1 to 1."""
        mean, spread, _ = self._standard
        return self._whitened(((description - mean) / spread)[None]).ravel()

    @cached_property
    def directions(self) -> Floats:
        return self._whitened(self._standard[2])

    @cached_property
    def _standard(self) -> tuple[Vector, Vector, Vector]:
        steps = np.frombuffer(base64.b64decode(self.rows), np.int8).reshape(-1, len(self.mean))
        return np.array(self.mean), np.array(self.spread), steps / _STEPS

    @cached_property
    def _damping(self) -> tuple[Floats, Floats]:
        _, lengths, axes = np.linalg.svd(self._standard[2].astype(np.float32), full_matrices=False)
        shares = lengths**2 / (np.square(lengths).sum() + 1e-9)
        return axes, 1 - np.sqrt(_DAMPED_SHARE / (shares + _DAMPED_SHARE))

    def _whitened(self, standard: Vector) -> Floats:
        axes, damping = self._damping
        rows = standard.astype(np.float32)
        # One row goes round BLAS, which would wake threads that then spin on the model's cores.
        along = np.einsum("ij,kj->ik", rows, axes, optimize=len(rows) > 1)
        rows -= np.einsum("ik,kj->ij", along * damping, axes, optimize=len(rows) > 1)
        return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9), np.float32)
