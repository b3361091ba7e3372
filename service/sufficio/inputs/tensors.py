"""Turns an opened image into a model's input tensor and back, decoding no more of a large JPEG than that needs."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sufficio.audit.image_properties import ImageProperties, measure_properties, middle_of
from sufficio.audit.probes import Floats, Pixels
from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import InvalidInputError
from sufficio.inputs.colour import to_eight_bit
from sufficio.inputs.decoding import ImageSource, OpenedImage, open_image
from sufficio.inputs.framing import Box, Frame

# From this many times the size that the model needs, shrinking in two steps gives all but the same input.
_LEAST_OVERSAMPLING = 3
# The EXIF orientations that move the file's right edge, or its bottom edge, to the left or the top.
_REVERSES_COLUMNS, _REVERSES_ROWS = (2, 3, 7, 8), (3, 4, 6, 7)
_SWAPS_SIDES = (5, 6, 7, 8)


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
    """The model's input, channels × height × width, from an upright picture in mode `RGB` or `L`.

    A shrunken picture needs the frame of the full-size image, and its extent.
    """
    if preprocessing.channels == 1 and picture.mode != "L":
        picture = picture.convert("L")
    framed = (frame or Frame.plan(picture.size, preprocessing)).apply(picture, preprocessing.interpolation, extent)
    return normalise(np.asarray(framed), preprocessing)


def normalise(pixels: Pixels, preprocessing: Preprocessing) -> Floats:
    """The model's input, from a picture that already has its size and its number of channels."""
    mean, std = _mean_and_std(preprocessing)
    tensor = np.empty((preprocessing.channels, *preprocessing.size), np.float32)
    tensor[...] = np.atleast_3d(pixels).transpose(2, 0, 1)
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


def properties_of(
    tensor: Floats, preprocessing: Preprocessing, middle: Image.Image, size: tuple[int, int]
) -> ImageProperties:
    """Measures an image from the model's input, `middle_of` its decoded picture, and its full size."""
    offset, gain = _mean_and_std(preprocessing) / np.float32(preprocessing.scale)
    in_rgb_order = tensor[::-1] if preprocessing.bgr else tensor
    return measure_properties(in_rgb_order, gain, offset, middle, math.sqrt(math.prod(size)))


def _mean_and_std(preprocessing: Preprocessing) -> Floats:
    return np.array([preprocessing.mean, preprocessing.std], np.float32)[:, :, None, None]


@dataclass(frozen=True)
class DecodedImage:
    """A decoded, upright image whose full size is `size`. If `picture` is shrunken, the image fills its `extent`."""

    picture: Image.Image
    orientation: int
    size: tuple[int, int]
    extent: Box | None = None

    def frame(self, preprocessing: Preprocessing) -> Frame:
        return Frame.plan(self.size, preprocessing)

    def tensor(self, preprocessing: Preprocessing) -> Floats:
        return to_tensor(self.picture, preprocessing, self.frame(preprocessing), self.extent)

    def properties(self, tensor: Floats, preprocessing: Preprocessing) -> ImageProperties:
        """`tensor` is this image as the model's input."""
        return properties_of(tensor, preprocessing, middle_of(self.picture), self.size)


def decode_for(image: OpenedImage, preprocessing: Preprocessing, parser: Preprocessing | None = None) -> DecodedImage:
    width, height = image.picture.size
    factor = _shrink(image, [steps for steps in (preprocessing, parser) if steps])
    picture, orientation = image.decode()
    picture = to_eight_bit(picture)
    if factor == 1:
        return DecodedImage(picture, orientation, picture.size)
    # The decoder rounds its size up, so its last column and row lie partly outside the image.
    left = -width % factor / factor if orientation in _REVERSES_COLUMNS else 0
    top = -height % factor / factor if orientation in _REVERSES_ROWS else 0
    if orientation in _SWAPS_SIDES:
        width, height, left, top = height, width, top, left
    return DecodedImage(
        picture, orientation, (width, height), (left, top, left + width / factor, top + height / factor)
    )


def upright(image: ImageSource) -> Image.Image:
    """Decodes a whole image, turned upright and at eight bits."""
    return to_eight_bit(open_image(image).decode()[0])


def upright_rgb(image: bytes) -> Image.Image:
    """Decodes a whole image as upright RGB, for a model that has its own processor."""
    return upright(image).convert("RGB")


def _shrink(image: OpenedImage, readers: list[Preprocessing]) -> int:
    """Has the JPEG decoder leave out detail that no reader would see, and returns by what factor."""
    picture = image.picture
    # The nearest pixel is no average, so it would be another pixel.
    if not image.is_ours or picture.format not in ("JPEG", "MPO") or any(r.interpolation == "nearest" for r in readers):
        return 1
    # The longer side that any reader needs, since EXIF may yet turn the picture.
    needed = _LEAST_OVERSAMPLING * max(max(r.resize.size if r.resize else r.size) for r in readers)
    if min(picture.size) < 2 * needed:
        return 1
    width = picture.width
    picture.draft(None, (needed, needed))
    return round(width / picture.width)
