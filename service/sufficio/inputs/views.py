"""Pictures of what a model saw, and of the part of it that was enough."""

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from sufficio.audit.evidence_crops import crop_box
from sufficio.audit.probes import Mask
from sufficio.inputs.framing import Geometry

CROP_PIXELS = 96

_OUTLINE = "#ffd60a"


def model_view(picture: Image.Image, geometry: Geometry, long_side: int) -> Image.Image:
    """The model's crop, taken from the upright, full-size picture so that it is sharp."""
    zoom = long_side / max(geometry.input_width, geometry.input_height)
    size = (max(1, round(geometry.input_width * zoom)), max(1, round(geometry.input_height * zoom)))
    left, top = geometry.crop_left, geometry.crop_top
    box = (left, top, left + geometry.crop_width, top + geometry.crop_height)
    if left < 0 or top < 0 or box[2] > picture.width or box[3] > picture.height:
        return picture.transform(size, Image.Transform.EXTENT, box, Image.Resampling.BICUBIC).convert("RGB")
    return picture.resize(size, Image.Resampling.LANCZOS, box).convert("RGB")


def spotlight(view: Image.Image, mask: Image.Image | None, brightness: float = 0.25) -> Image.Image:
    """Dims all but the mask, and outlines it."""
    dimmed = view.convert("L").point(lambda level: 16 + int(level * brightness)).convert("RGB")
    if mask is None:
        return dimmed
    dimmed.paste(view, mask=mask.convert("L").resize(view.size, Image.Resampling.NEAREST))
    return outlined(dimmed, mask)


def outlined(view: Image.Image, mask: Image.Image) -> Image.Image:
    """A copy of the view, with a line just outside the mask."""
    inside, picture = mask.convert("L").resize(view.size, Image.Resampling.NEAREST), view.convert("RGB")
    picture.paste(_OUTLINE, mask=ImageChops.subtract(inside.filter(ImageFilter.MaxFilter(3)), inside))
    return picture


def evidence_crop(view: Image.Image, mask: Mask, peak: tuple[int, int]) -> Image.Image:
    """A square of the view, centred where the mask is densest, or for an empty one on the attribution's peak (x, y)."""
    left, top, right, bottom = (round(view.width / mask.shape[1] * edge) for edge in crop_box(mask, peak))
    # Beyond the view its edge is drawn out. A plain fill would make every crop at a border look alike.
    rows, columns = np.arange(top, max(bottom, top + 1)), np.arange(left, max(right, left + 1))
    square = Image.fromarray(np.asarray(view.convert("RGB")).take(rows, 0, mode="clip").take(columns, 1, mode="clip"))
    return square.resize((CROP_PIXELS, CROP_PIXELS), Image.Resampling.BICUBIC)
