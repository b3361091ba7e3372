"""Seeded stand-ins for what a search shows a model, so that an export needs no photos and always comes out the same."""

from collections.abc import Iterator
from itertools import cycle, product

import numpy as np
from PIL import Image, ImageDraw

from sufficio.audit.probes import Floats, Mask, expand, search_grid
from sufficio.audit.searches.v1 import Peaks
from sufficio.bundle.manifest import Preprocessing
from sufficio.inputs.tensors import to_tensor

_SIDE = 448
_COLOURS = 6


def masked_scenes(preprocessing: Preprocessing, count: int, seed: int) -> Iterator[Floats]:
    """Batches of one masked input, showing from 2% of the image to all of it."""
    rng = np.random.default_rng(seed)
    for area in np.geomspace(0.02, 1, count):
        yield to_tensor(_fallen_leaves(rng), preprocessing)[None] * blob(preprocessing.size, area, rng)


def patches(preprocessing: Preprocessing, seed: int) -> Iterator[Floats]:
    """Batches of one input that shows a square, as a search's later masks do: in the corners, at the edges, within."""
    rng, (height, width) = np.random.default_rng(seed), preprocessing.size
    for (down, across), area in zip(product((0, 0.4, 1), repeat=2), cycle((0.005, 0.02, 0.05, 0.1))):
        rows, columns = (max(1, round(side * area**0.5)) for side in (height, width))
        top, left = round(down * (height - rows)), round(across * (width - columns))
        keep = np.zeros((height, width), bool)
        keep[top : top + rows, left : left + columns] = True
        yield to_tensor(_fallen_leaves(rng), preprocessing)[None] * keep


def blob(shape: tuple[int, int], area: float, rng: np.random.Generator) -> Mask:
    return expand(Peaks(rng.standard_normal((5, 5), np.float32), search_grid(shape)).top(area), shape)


def _fallen_leaves(rng: np.random.Generator) -> Image.Image:
    """A random picture of overlapping ellipses of every size, which has the edges and the spectrum of a photo."""
    picture = Image.new("RGB", (_SIDE, _SIDE), "grey")
    pen, palette = ImageDraw.Draw(picture), rng.normal(115, 55, (_COLOURS, 1)) + rng.normal(0, 25, (_COLOURS, 3))
    radii = np.sort(2 / np.sqrt(rng.uniform(1e-5, 1, 30_000)))[::-1]
    for radius in radii[: rng.choice([150, 1000, 4000])]:
        (x, y), stretch = rng.uniform(0, _SIDE, 2), np.exp(rng.normal(0, 0.6))
        colour = (palette[rng.integers(_COLOURS)] + rng.normal(0, 25)).clip(0, 255)
        across, down = radius * stretch, radius / stretch
        pen.ellipse((x - across, y - down, x + across, y + down), fill=tuple(map(int, colour)))
    return picture
