"""Between 8-bit pictures and a model's input tensors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sufficio.audit.probes import Floats
from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import InvalidInputError
from sufficio.inputs.framing import Box, Frame


@dataclass(frozen=True)
class InputTensor:
    """One image that its sender has already resized and normalised, with its channels first or last."""

    values: NDArray[Any] = field(repr=False)

    def for_model(self, preprocessing: Preprocessing) -> Floats:
        channels, (height, width) = preprocessing.channels, preprocessing.size
        values = self.values[..., None] if self.values.ndim == 2 else self.values
        if values.shape != (channels, height, width):
            if values.shape != (height, width, channels):
                raise InvalidInputError(
                    f"the tensor's shape is {list(self.values.shape)}, and a normalised one must be "
                    f"{[channels, height, width]} or {[height, width, channels]}; send other sizes as UINT8 or as files"
                )
            values = values.transpose(2, 0, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            tensor = np.ascontiguousarray(values, np.float32)
        if not np.isfinite(tensor).all():
            raise InvalidInputError("the tensor holds NaN or infinite values; check the sender's preprocessing")
        return tensor


def to_tensor(
    picture: Image.Image, preprocessing: Preprocessing, frame: Frame | None = None, extent: Box | None = None
) -> Floats:
    """Channels × height × width, from an upright picture in mode `RGB` or `L`.

    A shrunken picture needs the frame of the full-size image, and its extent.
    """
    if preprocessing.channels == 1 and picture.mode != "L":
        picture = picture.convert("L")
    framed = (frame or Frame.plan(picture.size, preprocessing)).apply(picture, preprocessing.interpolation, extent)
    pixels = np.atleast_3d(np.asarray(framed)).transpose(2, 0, 1)
    mean, std = _mean_and_std(preprocessing)
    tensor = np.empty((preprocessing.channels, *preprocessing.size), np.float32)
    tensor[...] = pixels
    # Dividing by 255 rounds as torchvision does; multiplying by its inverse would not.
    tensor /= np.float32(1 / preprocessing.scale)
    tensor -= mean
    tensor /= std
    return np.ascontiguousarray(tensor[::-1]) if preprocessing.bgr else tensor


def to_picture(tensor: Floats, preprocessing: Preprocessing) -> Image.Image:
    """The model's input, with its normalisation undone."""
    mean, std = _mean_and_std(preprocessing)
    with np.errstate(over="ignore"):
        levels = ((tensor[::-1] if preprocessing.bgr else tensor) * std + mean) / preprocessing.scale
    pixels = levels.clip(0, 255).round().astype(np.uint8)
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def _mean_and_std(preprocessing: Preprocessing) -> tuple[Floats, Floats]:
    mean, std = (np.array(row, np.float32)[:, None, None] for row in (preprocessing.mean, preprocessing.std))
    return mean, std
