"""A caller's label map, brought to the model's input along with its image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sufficio.audit.regions import MAX_REGIONS, RegionMap
from sufficio.audit.results import RegionSource
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import ImageSource, OpenedImage, open_image, turn
from sufficio.inputs.framing import Frame

_MAX_NAME_LENGTH = 256
_ROLE = "region mask"


@dataclass(frozen=True)
class RegionMask:
    labels: OpenedImage
    names: tuple[str, ...]
    upright: bool

    def to_regions(self, frame: Frame, image_orientation: int) -> RegionMap:
        picture, own_orientation = self.labels.decode()
        if own_orientation == 1 and not self.upright:
            picture = turn(picture, image_orientation)
        _check_proportions(picture.size, frame.image, image_orientation)
        return name_regions(frame.sample(_label_values(picture)), self.names, RegionSource.MASK)


def open_region_mask(source: ImageSource, names: Sequence[str], *, upright: bool) -> RegionMask:
    if len(names) > MAX_REGIONS or not all(0 < len(name) <= _MAX_NAME_LENGTH for name in names):
        raise InvalidInputError(f"give at most {MAX_REGIONS} region names, each of 1 to {_MAX_NAME_LENGTH} characters")
    if len(set(names)) < len(names):
        raise InvalidInputError("two regions have the same name; give each its own")
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.dtype.kind in "biu":
        # Label maps usually come from an argmax, as int64.
        source = Image.fromarray(source.astype(np.int32))
    labels = open_image(source, _ROLE)
    if labels.picture.format in ("JPEG", "MPO"):
        raise InvalidInputError(f"the {_ROLE} is a JPEG, which blurs its labels into others; save it as PNG")
    return RegionMask(labels, tuple(names), upright)


def name_regions(labels: NDArray[np.intp], names: Sequence[str], source: RegionSource) -> RegionMap:
    """Pairs a label map with its regions' names. `labels` is at the input's size, with -1 for no region."""
    values = np.unique(labels[labels >= 0])
    if not names:
        if len(values) > MAX_REGIONS:
            raise InvalidInputError(f"the {_ROLE} has {len(values)} values, and the limit is {MAX_REGIONS}")
        names, labels_in_order = [f"region_{value}" for value in values], np.searchsorted(values, labels)
    elif len(names) == 2 and set(values.tolist()) <= {0, 255}:
        # A two-part mask is usually saved in black and white.
        labels_in_order = np.minimum(labels, 1)
    elif len(values) and values[-1] >= len(names):
        raise InvalidInputError(
            f"the {_ROLE} has the value {values[-1]}, but the {len(names)} region names cover only 0 to "
            f"{len(names) - 1}; give a name for each value from 0 up"
        )
    else:
        labels_in_order = labels
    return RegionMap(np.where(labels < 0, len(names), labels_in_order), tuple(names), source)


def _label_values(picture: Image.Image) -> NDArray[np.integer]:
    values = np.asarray(picture)
    if picture.mode in ("LA", "PA") or (picture.mode in ("RGB", "RGBA") and _is_grey(values)):
        values = values[:, :, 0]
    if values.ndim != 2 or values.dtype.kind == "f":
        raise InvalidInputError(
            f"the {_ROLE} is a colour or float image (mode {picture.mode}); save each region's index in a "
            "grey or palette PNG"
        )
    return np.not_equal(values.view(np.uint8), 0).view(np.uint8) if picture.mode == "1" else values


def _is_grey(values: NDArray[np.uint8]) -> bool:
    return all(np.array_equal(values[:, :, 0], values[:, :, channel]) for channel in (1, 2))


def _check_proportions(mask: tuple[int, int], image: tuple[int, int], orientation: int) -> None:
    # Allow for a pixel of rounding in whichever was scaled down.
    if abs(mask[0] * image[1] - mask[1] * image[0]) > max(*mask, *image):
        fix = "send the mask of this image, at any scale"
        if orientation > 4:
            fix = "the image has an EXIF rotation, so mark the mask as upright if, and only if, it was drawn so"
        raise InvalidInputError(
            f"once upright the {_ROLE} is {mask[0]}×{mask[1]} and the image is {image[0]}×{image[1]}, "
            f"which are not the same proportions; {fix}"
        )
