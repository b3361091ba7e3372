"""Encodes whole pictures: for the log's sample, and for a person who labels them."""

import io

from PIL import Image

from sufficio.inputs.colour import to_eight_bit
from sufficio.inputs.decoding import ImageSource, open_image

# A picture of up to this size is stored exactly, and its blur, noise or compression with it.
_SMALL_BYTES = 128 * 2**10
_LEAST_SHORT_SIDE, _BROWSER_SHORT_SIDE = 384, 768
_BROWSER_FORMATS = ("JPEG", "PNG", "WEBP")


def encode(picture: Image.Image, file_format: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, file_format, quality=90, compress_level=1)
    return buffer.getvalue()


def for_the_sample(image: ImageSource, input_side: int) -> bytes:
    """The whole image. A large one is scaled down, to no less than one and a half times the model's input."""
    if isinstance(image, bytes):
        if len(image) <= _SMALL_BYTES:
            return image
    elif (opened := open_image(image)).pixels <= _SMALL_BYTES // 2:
        return encode(opened.picture, "PNG")
    return _scaled_jpeg(image, max(_LEAST_SHORT_SIDE, input_side * 3 // 2))


def for_a_browser(image: bytes) -> tuple[str, bytes]:
    """A media type that every browser shows, and a file of it that is small enough to embed."""
    file_format = open_image(image).picture.format or ""
    if file_format in _BROWSER_FORMATS and len(image) <= 2 * _SMALL_BYTES:
        return f"image/{file_format.lower()}", image
    return "image/jpeg", _scaled_jpeg(image, _BROWSER_SHORT_SIDE)


def _scaled_jpeg(image: ImageSource, short_side: int) -> bytes:
    opened = open_image(image)
    if opened.is_ours:
        # The JPEG decoder can leave out most of the detail that would be scaled away.
        opened.picture.draft(None, (short_side, short_side))
    picture = to_eight_bit(opened.decode()[0])
    # JPEG holds no longer side.
    scale = min(1, short_side / min(picture.size), 65_000 / max(picture.size))
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    buffer = io.BytesIO()
    picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=2).save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()
