"""Opens and decodes images, refusing a bad or oversized one as early as possible."""

import io
import math
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pi_heif import HeifImageFile
from PIL import ExifTags, Image, UnidentifiedImageError

from sufficio.errors import InvalidInputError, first_line
from sufficio.inputs.heif import HeifLayout, is_heic, is_heif_family, read_layout

MAX_BYTES = 32 * 2**20
MAX_PIXELS = 100_000_000
# JPEG's own limit. Each row and column costs memory of its own, however thin the image.
MAX_SIDE = 65_535
# Those that Pillow opens. pi-heif opens HEIC, without being registered in the caller's Pillow.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF")

ImageSource = bytes | bytearray | memoryview | str | os.PathLike[str] | NDArray[Any] | Image.Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*", b"BM")

# Pillow warns from 89 megapixels on; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Python remembers each distinct warning, so damaged metadata would make a server grow.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


@dataclass(frozen=True)
class OpenedImage:
    """An image within the limits, of which only the header has been read.

    `role` names it in errors. A picture that is not ours is the caller's own object, which must not be changed.
    """

    picture: Image.Image
    role: str
    is_ours: bool
    layout: HeifLayout | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The size that must be decoded, which a HEIC file's crop may hide."""
        coded = self.layout.coded_size if self.layout else (0, 0)
        return max(self.picture.size, coded, key=math.prod)

    @property
    def pixels(self) -> int:
        return math.prod(self.size)

    def decode(self) -> tuple[Image.Image, int]:
        """The upright picture (the first frame, if there are several), and the turn applied, as EXIF numbers it."""
        picture = self.picture
        try:
            # Pillow turns a TIFF as it loads it, and then forgets the tag.
            applied = _orientation(picture) if picture.format == "TIFF" else None
            picture.load()
        except Exception as error:
            raise InvalidInputError(
                f"the {self.role} is a truncated or damaged {picture.format} file ({first_line(error)}); "
                "check that the whole file was sent"
            ) from error
        if applied:
            return picture, applied
        if self.layout and picture.format == "HEIF":
            # libheif has cropped and turned it. The file's EXIF only repeats that turn.
            return picture, _orientation_of(self.layout)
        if self.layout and self.layout.has_crop:
            # Pillow gives an AVIF's turn as EXIF, but leaves out its crop.
            return self.layout.apply(picture), _orientation_of(self.layout)
        orientation = _orientation(picture)
        return turn(picture, orientation), orientation


def turn(picture: Image.Image, orientation: int) -> Image.Image:
    return picture.transpose(_TURNS[orientation]) if orientation in _TURNS else picture


def open_image(source: ImageSource, role: str = "image") -> OpenedImage:
    if isinstance(source, str | os.PathLike):
        source = read_image_file(Path(source), role)
    layout = None
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
        picture = _open_bytes(data, role)
        layout = read_layout(data) if picture.format in ("HEIF", "AVIF") else None
    elif isinstance(source, np.ndarray):
        picture = _open_array(source, role)
    elif isinstance(source, Image.Image):
        picture = source
    else:
        raise InvalidInputError(
            f"the {role} is a {type(source).__name__}; pass bytes, a path, a uint8 array or a Pillow image"
        )
    opened = OpenedImage(picture, role, is_ours=picture is not source, layout=layout)
    if not 0 < opened.pixels <= MAX_PIXELS or max(opened.size) > MAX_SIDE:
        raise InvalidInputError(
            f"the {role} is {opened.size[0]}×{opened.size[1]} pixels, and the limit is from 1 pixel to "
            f"{MAX_PIXELS // 10**6} megapixels, with at most {MAX_SIDE:,} on a side; scale it first"
        )
    return opened


def read_image_file(path: Path, role: str = "image") -> bytes:
    try:
        _check_byte_count(path.stat().st_size, role)
        with path.open("rb") as stream:
            # A pipe has no size to check beforehand.
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"cannot read the {role} {path}: {error.strerror}") from error


def raw_pixels(data: bytes, width: int, height: int, channels: int, role: str) -> NDArray[np.uint8]:
    _check_byte_count(len(data), role)
    if not data or len(data) != width * height * channels:
        raise InvalidInputError(
            f"the {role} has {len(data)} bytes of raw pixels, but its width, height and channels are "
            f"{width}, {height} and {channels}; send one byte for each sample, and at least one"
        )
    return np.frombuffer(data, np.uint8).reshape(height, width, channels)


def has_image_signature(head: bytes) -> bool:
    return head.startswith(_SIGNATURES) or head[8:12] == b"WEBP" or is_heif_family(head)


def _check_byte_count(count: int, role: str) -> None:
    if count > MAX_BYTES:
        raise InvalidInputError(
            f"the {role} is {count:,} bytes, and the limit is {MAX_BYTES >> 20} MB ({MAX_BYTES:,} bytes); "
            "compress it or scale it down"
        )


def _open_bytes(data: bytes, role: str) -> Image.Image:
    _check_byte_count(len(data), role)
    if not data:
        raise InvalidInputError(f"the {role} is empty; send the bytes of an image file")
    try:
        stream = io.BytesIO(data)
        return HeifImageFile(stream) if is_heic(data) else Image.open(stream, formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise InvalidInputError(
            f"the {role} is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it first"
        ) from error
    except Exception as error:
        if has_image_signature(data[:12]) or not isinstance(error, UnidentifiedImageError):
            header = "HEIC header" if is_heic(data) else "header"
            problem = f"has a truncated, damaged or unsupported {header}; check that the whole file was sent"
        elif data[4:8] == b"ftyp":
            problem = "is a video or a camera's raw file; send one frame, as JPEG"
        else:
            problem = f"holds {data[:8]!r}..., which is not an image file; send one of {', '.join(FORMATS)}, HEIC"
        raise InvalidInputError(f"the {role} {problem}") from error


def _open_array(array: NDArray[Any], role: str) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.dtype != np.uint8 or not array.size or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InvalidInputError(
            f"the {role}'s pixels are {array.dtype} of shape {array.shape}; pass uint8 of shape "
            "(height, width, channels), with 1, 3 or 4 channels, not yet normalised"
        )
    return Image.fromarray(array)


def _orientation_of(layout: HeifLayout) -> int:
    """The one EXIF orientation that does what the file's turns and mirrors do together."""
    corners = Image.frombytes("L", (2, 2), b"abcd")
    turned = layout.apply(corners, crop=False).tobytes()
    return next((each for each in _TURNS if turn(corners, each).tobytes() == turned), 1)


def _orientation(picture: Image.Image) -> int:
    try:
        orientation = int(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        # Viewers show a picture with broken metadata as it is stored.
        return 1
    return orientation if orientation in _TURNS else 1
