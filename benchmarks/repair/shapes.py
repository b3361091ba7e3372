"""Small pictures of a circle or a square, on the left or on the right."""

import numpy as np
from PIL import Image, ImageDraw

SIDE = 32
CLASSES, PLACES = ["circle", "square"], ["left", "right"]
_FINER = 4


def draw(shape, place, rng, noise=0):
    """`shape` and `place` index CLASSES and PLACES."""
    picture = Image.new("RGB", (SIDE * _FINER,) * 2, tuple(rng.integers(10, 50, 3)))
    centre = np.array([rng.uniform(7, 10) + 15 * place, rng.uniform(8, 24)])
    # A square is drawn smaller, so that size does not give it away.
    radius = rng.uniform(4.5, 6.5) * (0.87 if shape else 1)
    box = [*(_FINER * (centre - radius)), *(_FINER * (centre + radius))]
    pen = ImageDraw.Draw(picture)
    (pen.rectangle if shape else pen.ellipse)(box, fill=tuple(rng.integers(140, 256, 3)))
    pixels = np.asarray(picture.reduce(_FINER)) + rng.normal(0, noise, (SIDE, SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def place_of(picture):
    """Which half is brighter."""
    left, right = (half.mean() for half in np.split(np.asarray(picture, float), 2, axis=1))
    return int(right > left)
