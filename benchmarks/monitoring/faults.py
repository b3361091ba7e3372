"""What happens to a camera's pictures, at their own size. It shares no code with the degradations of `calibrate`."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from scipy import ndimage

from sufficio.inputs.tensors import upright_rgb

# Blurs are for a picture of this short side, and grow with it.
_SIDE = 224


def _from_levels(levels):
    return Image.fromarray(np.clip(levels, 0, 255).round().astype(np.uint8))


def blur(radius):
    return lambda picture, rng: picture.filter(ImageFilter.GaussianBlur(radius * min(picture.size) / _SIDE))


def noise(levels):
    return lambda picture, rng: _from_levels(np.asarray(picture) + rng.normal(0, levels, np.shape(picture)))


def jpeg(quality):
    def change(picture, rng):
        picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(buffer).convert("RGB")

    return change


def gain(*factors):
    return lambda picture, rng: _from_levels(np.asarray(picture) * np.array(factors))


def swapped(picture, rng):
    return Image.merge("RGB", picture.split()[::-1])


def turned(picture, rng):
    return picture.transpose(Image.Transpose.ROTATE_270)


def covered(picture, rng):
    """Something dark, out of focus, over the lens's lower left: about two fifths of the picture."""
    shape, (width, height) = Image.new("L", picture.size), picture.size
    ImageDraw.Draw(shape).ellipse((-0.7 * width, 0.3 * height, 0.7 * width, 1.7 * height), fill=255)
    return Image.composite(Image.new("RGB", picture.size, (24, 20, 18)), picture, shape.filter(ImageFilter.BoxBlur(4)))


def fog(picture, rng):
    patches = Image.fromarray(rng.uniform(0.35, 0.65, (4, 4)).astype(np.float32))
    density = np.asarray(patches.resize(picture.size, Image.Resampling.BICUBIC))[..., None]
    return _from_levels(np.asarray(picture) * (1 - density) + 215 * density)


def motion(picture, rng):
    length = round(13 * min(picture.size) / _SIDE)
    return _from_levels(ndimage.uniform_filter1d(np.asarray(picture, float), length, axis=1))


def sharpened(picture, rng):
    return ImageEnhance.Sharpness(picture).enhance(2)


def black(picture, rng):
    return _from_levels(rng.normal(6, 3, np.shape(picture)))


# Each with the family of `calibrate`'s degradations that is most like it, and the cause that should be named.
FAULTS = {
    "blur": (blur(2), "blur", "blur"),
    "noise": (noise(25), "noise", "noise"),
    "swapped": (swapped, "colour", "colour"),
    "jpeg-10": (jpeg(10), "compression", "compression"),
    "dark": (gain(0.3), "exposure", "dark"),
    "turned": (turned, "geometry", "content"),
    "covered": (covered, "cover", "blank"),
    "fog": (fog, "contrast", "contrast"),
    "motion": (motion, "blur", "blur"),
}
MILD_CHANGES = {
    "jpeg-60": (jpeg(60), "compression", "compression"),
    "sharpened": (sharpened, "sharpening", "content"),
    "warmer": (gain(1.07, 1, 0.93), "colour", "colour"),
    "brighter": (gain(1.25), "exposure", "bright"),
    "dimmer": (gain(0.7), "exposure", "dark"),
    "grainy": (noise(5), "noise", "noise"),
}
DAYLIGHT = {"daylight-low": gain(0.9), "daylight-high": gain(1.1)}
CHANGES = {name: row[0] for name, row in (FAULTS | MILD_CHANGES).items()} | DAYLIGHT | {"black": black}


def changed(file, name, seed):
    """The file's picture after a change. With a name that is no change, such as "clean", it is left as it is."""
    picture = upright_rgb(file.read_bytes())
    return CHANGES[name](picture, np.random.default_rng(seed)) if name in CHANGES else picture
