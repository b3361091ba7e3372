"""Converts every image mode to 8-bit RGB or grey, as a person would see it."""

import io

import numpy as np
from PIL import Image, ImageCms, TiffImagePlugin

from sufficio.errors import InvalidInputError

_ROWS_AT_ONCE = 256


def to_eight_bit(picture: Image.Image) -> Image.Image:
    """Converts a picture to mode `RGB` or `L`. What is transparent shows white."""
    if picture.mode in ("I", "F") or picture.mode.startswith("I;16"):
        return _reduce_depth(picture)
    if picture.has_transparency_data:
        return _on_white(picture)
    if picture.mode in ("RGB", "L"):
        return picture
    if picture.mode == "CMYK" and (converted := _through_profile(picture)):
        return converted
    return picture.convert("L" if picture.mode == "1" else "RGB")


def _on_white(picture: Image.Image) -> Image.Image:
    if picture.mode == "La":
        picture = picture.convert("LA")
    layer = picture if picture.mode == "RGBA" else picture.convert("RGBA")
    page = Image.new("RGB", picture.size, "white")
    page.paste(layer, mask=layer)
    return page


def _through_profile(picture: Image.Image) -> Image.Image | None:
    """Converts CMYK by its ICC profile. Inks are not the complements of RGB, so the plain formula leaves a cast."""
    if not (profile := picture.info.get("icc_profile")):
        return None
    try:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.profileToProfile(picture, inks, ImageCms.createProfile("sRGB"), outputMode="RGB")
    except (ImageCms.PyCMSError, OSError):
        return None


def _reduce_depth(picture: Image.Image) -> Image.Image:
    """Scales deeper samples to 8-bit grey. Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    samples = np.asarray(picture)
    tags = getattr(picture, "tag_v2", {})
    if picture.mode.startswith("I;16"):
        black, white = 0.0, 2.0 ** tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0] - 1
    else:
        black, white = _assumed_range(float(samples.min()), float(samples.max()), picture.mode)
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:
        black, white = white, black
    grey = np.empty(samples.shape, np.uint8)
    # In strips, since a float copy of a large image would take gigabytes.
    for top in range(0, len(samples), _ROWS_AT_ONCE):
        rows = slice(top, top + _ROWS_AT_ONCE)
        grey[rows] = np.rint((samples[rows].astype(np.float64) - black) * (255 / (white - black)))
    if (transparent := picture.info.get("transparency")) is not None:
        grey[samples == transparent] = 255
    return Image.fromarray(grey)


def _assumed_range(low: float, high: float, mode: str) -> tuple[float, float]:
    """Black and white for float, signed or 32-bit samples, which have none: the first usual range that holds them."""
    if not np.isfinite([low, high]).all():
        raise InvalidInputError("the image has NaN or infinite samples; replace them, or save it as 8-bit")
    for white in (1.0, 255.0, 65535.0) if mode == "F" else (255.0, 65535.0):
        if low >= 0 and high <= white:
            return 0.0, white
    return low, high if high > low else low + max(1, abs(low))
