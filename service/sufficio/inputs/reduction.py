"""An opened image to a model's input, decoding no more of a large JPEG than that needs."""

from dataclasses import dataclass

from PIL import Image

from sufficio.audit.probes import Floats
from sufficio.bundle.manifest import Preprocessing
from sufficio.inputs.colour import to_eight_bit
from sufficio.inputs.decoding import ImageSource, OpenedImage, open_image
from sufficio.inputs.framing import Box, Frame
from sufficio.inputs.tensors import to_tensor

# From this many times the size that the model needs, shrinking in two steps gives all but the same input.
_LEAST_OVERSAMPLING = 3
# The EXIF orientations that move the file's right edge, or its bottom edge, to the left or the top.
_REVERSES_COLUMNS, _REVERSES_ROWS = (2, 3, 7, 8), (3, 4, 6, 7)
_SWAPS_SIDES = (5, 6, 7, 8)


@dataclass(frozen=True)
class Decoded:
    """An upright picture of an image of `size`. If it is a shrunken one, the image fills `extent` of it."""

    picture: Image.Image
    orientation: int
    size: tuple[int, int]
    extent: Box | None = None

    def frame(self, preprocessing: Preprocessing) -> Frame:
        return Frame.plan(self.size, preprocessing)

    def tensor(self, preprocessing: Preprocessing) -> Floats:
        return to_tensor(self.picture, preprocessing, self.frame(preprocessing), self.extent)


def decode_for(image: OpenedImage, preprocessing: Preprocessing, parser: Preprocessing | None = None) -> Decoded:
    width, height = image.picture.size
    factor = _shrink(image, [steps for steps in (preprocessing, parser) if steps])
    picture, orientation = image.decode()
    picture = to_eight_bit(picture)
    if factor == 1:
        return Decoded(picture, orientation, picture.size)
    # The decoder rounds its size up, so its last column and row lie partly outside the image.
    left = -width % factor / factor if orientation in _REVERSES_COLUMNS else 0
    top = -height % factor / factor if orientation in _REVERSES_ROWS else 0
    if orientation in _SWAPS_SIDES:
        width, height, left, top = height, width, top, left
    return Decoded(picture, orientation, (width, height), (left, top, left + width / factor, top + height / factor))


def upright(image: ImageSource) -> Image.Image:
    """The whole picture, at eight bits."""
    return to_eight_bit(open_image(image).decode()[0])


def upright_rgb(image: bytes) -> Image.Image:
    """For a model that has its own processor."""
    return upright(image).convert("RGB")


def _shrink(image: OpenedImage, readers: list[Preprocessing]) -> int:
    """Has the JPEG decoder leave out detail that no reader would see, and returns by what factor."""
    picture = image.picture
    # The nearest pixel is no average, so it would be another pixel.
    if not image.is_ours or picture.format not in ("JPEG", "MPO") or any(r.interpolation == "nearest" for r in readers):
        return 1
    # The longer side that any reader needs, since EXIF may yet turn the picture.
    needed = _LEAST_OVERSAMPLING * max(max(r.resize.size if r.resize else r.size) for r in readers)
    width = picture.width
    picture.draft(None, (needed, needed))
    return round(width / picture.width)
