"""Which part of the picture each image token stands for, in each family of models."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Left, top, right and bottom of each token, as shares of the picture's sides.
Boxes = NDArray[np.float64]

SMOL, CROPPED, TILED = ("idefics3", "smolvlm"), ("llava", "vipllava"), ("llava_next", "llava_onevision")
FAMILIES = (*SMOL, *CROPPED, *TILED)


def token_boxes(config: Any, processor: Any, size: tuple[int, int], tokens: int, row_ends: int) -> Boxes:
    """Each image token's box. `row_ends` counts a tiled model's marks after each row, which `tokens` leaves out."""
    if config.model_type in TILED:
        side = config.vision_config.image_size // config.vision_config.patch_size
        tiles = [_grid(row_ends, (tokens - side**2) // row_ends)] if tokens > side**2 else []
        return np.concatenate([_grid(side, side), *tiles])
    side = math.isqrt(tokens)
    seen = _seen_share(processor.to_dict(), size) if config.model_type in CROPPED else np.ones(2)
    # A class token, where one is kept, comes first and has no place.
    return np.concatenate([np.full((tokens - side**2, 4), 0.5), 0.5 + (_grid(side, side) - 0.5) * np.tile(seen, 2)])


def _grid(rows: int, columns: int) -> Boxes:
    top, left = np.indices((rows, columns)).reshape(2, -1)
    return np.stack([left / columns, top / rows, (left + 1) / columns, (top + 1) / rows], axis=1)


def _seen_share(settings: dict[str, Any], size: tuple[int, int]) -> NDArray[np.float64]:
    """How much of the picture's width and height the model's square covers. Padding makes it more than all."""
    sides, resize = np.array(size, float), dict(settings.get("size") or {})
    padded = np.full(2, sides.max()) if settings.get("do_pad") else sides
    if not settings.get("do_center_crop"):
        return np.asarray(padded / sides)
    short, crop = resize.get("shortest_edge"), dict(settings["crop_size"])
    resized = padded * short / padded.min() if short else np.array([resize["width"], resize["height"]])
    share: NDArray[np.float64] = np.array([crop["width"], crop["height"]]) / resized * padded / sides
    return share
