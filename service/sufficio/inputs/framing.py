"""The resize and centre crop that take an upright image, or its region mask, to the model's input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sufficio.bundle.manifest import Preprocessing

# A thin strip of an image, scaled up by its short side, could take gigabytes.
_MAX_RESIZED_PIXELS = 20_000_000

# Left, top, right and bottom.
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Geometry:
    """The box of the upright image that the model sees."""

    image_width: int
    image_height: int
    orientation: int
    crop_left: float
    crop_top: float
    crop_width: float
    crop_height: float
    input_width: int
    input_height: int


@dataclass(frozen=True)
class Frame:
    """The resize and centre crop of one image: its size at each step and the crop's offset, each as (x, y)."""

    image: tuple[int, int]
    resized: tuple[int, int]
    offset: tuple[int, int]
    crop: tuple[int, int]

    @classmethod
    def plan(cls, image: tuple[int, int], preprocessing: Preprocessing) -> "Frame":
        crop = preprocessing.size[::-1]
        resize = preprocessing.resize
        if resize is None:
            return cls(image, crop, (0, 0), crop)
        width, height = image
        resized = resize.size[::-1]
        if resize.mode == "short_side":
            short = min(resized)
            resized = (short * width // min(image), short * height // min(image))
        elif resize.mode == "cover":
            ratio = min(width / resized[0], height / resized[1])
            resized = (round(width / ratio), round(height / ratio))

        def centred(spare: int) -> int:
            if spare < 0:
                return -(-spare // 2)
            return round(spare / 2) if resize.crop_rounding == "nearest" else spare // 2

        return cls(image, resized, (centred(resized[0] - crop[0]), centred(resized[1] - crop[1])), crop)

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The crop's left, top, width and height in the image's own pixels."""
        across, down = self.image[0] / self.resized[0], self.image[1] / self.resized[1]
        return self.offset[0] * across, self.offset[1] * down, self.crop[0] * across, self.crop[1] * down

    def geometry(self, orientation: int) -> Geometry:
        return Geometry(*self.image, orientation, *self.box, *self.crop)

    def apply(self, picture: Image.Image, interpolation: str, extent: Box | None = None) -> Image.Image:
        """Resizes and crops. `extent` is where the image lies in a shrunken picture, still larger than `resized`."""
        resampling = Image.Resampling[interpolation.upper()]
        if extent is None and self.resized[0] * self.resized[1] > _MAX_RESIZED_PIXELS:
            left, top, width, height = self.box
            box = (max(left, 0), max(top, 0), min(left + width, picture.width), min(top + height, picture.height))
            return picture.resize(self.crop, resampling, box)
        # Two steps, as the source libraries take them: one step rounds differently.
        left, top = self.offset
        resized = picture.resize(self.resized, resampling, extent)
        if self.resized == self.crop:
            return resized
        return resized.crop((left, top, left + self.crop[0], top + self.crop[1]))

    def sample(self, labels: NDArray[np.integer]) -> NDArray[np.intp]:
        """The label under each input pixel's centre, for a map of the whole image; -1 off its edge."""
        columns, rows = (
            (2 * (np.arange(crop) + offset) + 1) * size // (2 * resized)
            for crop, offset, resized, size in zip(
                self.crop, self.offset, self.resized, labels.shape[::-1], strict=True
            )
        )
        inside_rows, inside_columns = rows.clip(0, labels.shape[0] - 1), columns.clip(0, labels.shape[1] - 1)
        sampled: NDArray[np.intp] = labels[np.ix_(inside_rows, inside_columns)].astype(np.intp)
        sampled[rows != inside_rows] = -1
        sampled[:, columns != inside_columns] = -1
        return sampled
