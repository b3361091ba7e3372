"""Pictures for tests, and the evaluation data where it is present."""

import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import skimage
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
PHOTOS = Path(skimage.__file__).parent / "data"
RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)

# What each EXIF orientation asks a viewer to undo.
STORED_AS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def evaluation_data(part):
    folder = Path(os.environ.get("SUFFICIO_EVALUATION_DATA", ROOT.parent / "shared" / "data")) / part
    if not folder.is_dir():
        pytest.skip(f"the evaluation data ({part}) is not present")
    return folder


def patch_image(colour=RED, top=0, left=32, side=16, size=(48, 48), seed=0):
    """Dull noise with one square of colour."""
    pixels = np.random.default_rng(seed).integers(60, 120, (*size, 3), np.uint8)
    if colour:
        pixels[top : top + side, left : left + side] = colour
    return pixels


def encode(pixels, file_format="PNG", orientation=None, **options):
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.ascontiguousarray(pixels))
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    stream = io.BytesIO()
    picture.save(stream, file_format, **options)
    return stream.getvalue()


def png_claiming(width, height):
    """A tiny PNG whose header says that it is huge: decoding it would fail in another way."""
    data = encode(np.zeros((1, 1), np.uint8))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
