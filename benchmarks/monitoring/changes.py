"""What goes wrong with live traffic: four degradations, and a logo. Each takes a photo and gives a file's bytes."""

import io
import zlib

import numpy as np
from PIL import Image, ImageFilter

# About 32 pixels at ResNet-18's input, and inside its centre crop.
LOGO_SIDE, LOGO_INSET = 41, 8
_RESIZED_SIDE = 235


def _saved(picture, **options):
    buffer = io.BytesIO()
    picture.save(buffer, **options or {"format": "PNG"})
    return buffer.getvalue()


def _open(file, side=None):
    with Image.open(file) as picture:
        return picture.convert("RGB").resize((side, side) if side else picture.size, Image.Resampling.BICUBIC)


def blur(file):
    return _saved(_open(file).filter(ImageFilter.GaussianBlur(2)))


def noise(file, side=None):
    pixels = np.asarray(_open(file, side))
    noisy = pixels + np.random.default_rng(zlib.crc32(file.name.encode())).normal(0, 25, pixels.shape)
    return _saved(Image.fromarray(noisy.clip(0, 255).round().astype(np.uint8)))


def swapped(file):
    return _saved(Image.merge("RGB", _open(file).split()[::-1]))


def jpeg(file, side=None):
    return _saved(_open(file, side), format="JPEG", quality=10)


def logo(file):
    """A chequered square in the bottom right corner. Frozen features tell it apart better than a plain shape."""
    pixels, place = np.array(_open(file)), slice(-LOGO_INSET - LOGO_SIDE, -LOGO_INSET)
    pixels[place, place] = 255 * ((np.indices((LOGO_SIDE, LOGO_SIDE)) // 5).sum(axis=0) % 2)[..., None]
    return _saved(Image.fromarray(pixels))


def _at_input_size(change):
    """Shrinking a photo to the model's input softens whatever was done to it, so this shrinks it first."""
    return lambda file: change(file, side=_RESIZED_SIDE)


DEGRADATIONS = {
    "blur": blur,
    "noise": noise,
    "swapped": swapped,
    "jpeg": jpeg,
    "noise-at-input-size": _at_input_size(noise),
    "jpeg-at-input-size": _at_input_size(jpeg),
}
CHANGES = {"clean": lambda file: file.read_bytes(), **DEGRADATIONS, "logo": logo}
