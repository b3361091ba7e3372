"""Reads the size, crop and turns of a HEIC or AVIF file's main picture, which its decoders do not tell.

The file is a tree of boxes, each a length, a four-letter type and its contents (ISO/IEC 23008-12).
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from PIL import Image

_AVIF_BRANDS = (b"avif", b"avis")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs")
# These name only the container, and later brands say what is in it.
_GENERAL_BRANDS = (b"mif1", b"mif2", b"msf1")
_QUARTER_TURNS = {1: Image.Transpose.ROTATE_90, 2: Image.Transpose.ROTATE_180, 3: Image.Transpose.ROTATE_270}
_MIRRORS = (Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT)
_MOST_BOXES = 2**15


@dataclass(frozen=True)
class Crop:
    """A clean aperture: its size, and how far its centre lies from the picture's."""

    width: float
    height: float
    right: float
    down: float

    def apply(self, picture: Image.Image) -> Image.Image:
        """Viewers pass over a crop that does not lie within the picture."""
        left = int((picture.width - self.width) / 2 + self.right)
        top = int((picture.height - self.height) / 2 + self.down)
        box = left, top, left + round(self.width), top + round(self.height)
        return (
            picture.crop(box)
            if 0 <= left < box[2] <= picture.width and 0 <= top < box[3] <= picture.height
            else picture
        )


@dataclass(frozen=True)
class HeifLayout:
    """The size at which a picture is coded, and the steps that then show it, in order."""

    coded_size: tuple[int, int] = (0, 0)
    steps: tuple[Crop | Image.Transpose, ...] = ()

    @property
    def has_crop(self) -> bool:
        return any(isinstance(step, Crop) for step in self.steps)

    def apply(self, picture: Image.Image, *, crop: bool = True) -> Image.Image:
        for step in self.steps:
            if not isinstance(step, Crop):
                picture = picture.transpose(step)
            elif crop:
                picture = step.apply(picture)
        return picture


def is_heif_family(head: bytes) -> bool:
    """Whether a file is HEIC or AVIF, from its first twelve bytes."""
    return head[4:8] == b"ftyp" and head[8:12] in _AVIF_BRANDS + _HEIC_BRANDS + _GENERAL_BRANDS


def is_heic(data: bytes) -> bool:
    brands = {data[at : at + 4] for at in range(8, min(int.from_bytes(data[:4]), 256), 4)}
    return is_heif_family(data) and (data[8:12] in _HEIC_BRANDS or brands.isdisjoint(_AVIF_BRANDS))


def read_layout(data: bytes) -> HeifLayout:
    """A file with no main picture, such as a bare sequence, has no size and no steps."""
    size, steps = (0, 0), list[Crop | Image.Transpose]()
    try:
        for kind, body in _properties(memoryview(data)):
            if kind == b"ispe":
                size = struct.unpack_from(">II", body, 4)
            elif kind == b"irot" and body[0] & 3:
                steps.append(_QUARTER_TURNS[body[0] & 3])
            elif kind == b"imir":
                steps.append(_MIRRORS[body[0] & 1])
            elif kind == b"clap" and all((fractions := struct.unpack_from(">IIIIiIiI", body))[1::2]):
                steps.append(Crop(*(fractions[at] / fractions[at + 1] for at in range(0, 8, 2))))
    except (LookupError, struct.error):
        # The decoder has accepted the file, so what was read up to here stands.
        pass
    return HeifLayout(size, tuple(steps))


def _properties(file: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The main picture's property boxes."""
    # A full box starts with a version and three bytes of flags.
    meta = dict(_boxes(dict(_boxes(file))[b"meta"][4:]))
    main = int.from_bytes(meta[b"pitm"][4 : 8 if meta[b"pitm"][0] else 6])
    groups = list(_boxes(meta[b"iprp"]))
    properties = list(_boxes(dict(groups)[b"ipco"]))
    for links in (body for kind, body in groups if kind == b"ipma"):
        id_size, link_size, at = 4 if links[0] else 2, 2 if links[3] & 1 else 1, 8
        for _ in range(min(int.from_bytes(links[4:8]), _MOST_BOXES)):
            item, first = int.from_bytes(links[at : at + id_size]), at + id_size + 1
            at = first + links[first - 1] * link_size
            for link in range(first, at, link_size) if item == main else ():
                # The top bit marks the property as essential, and the rest counts from 1.
                if number := int.from_bytes(links[link : link + link_size]) % 2 ** (8 * link_size - 1):
                    yield properties[number - 1]


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    for _ in range(_MOST_BOXES):
        length, header = int.from_bytes(data[:4]) or len(data), 8
        if length == 1:
            length, header = int.from_bytes(data[8:16]), 16
        if not header <= length <= len(data):
            return
        yield bytes(data[4:8]), data[header:length]
        data = data[length:]
