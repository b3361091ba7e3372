"""Draws the demo's data: steel washers on a belt, as five cameras see them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

Levels = NDArray[np.floating]

SIZE = 160
CLASSES = ("good", "cracked", "stained")

_CLASS_SHARES = (0.4, 0.35, 0.25)
_STEEL, _RUST, _BELT = np.array([[0.97, 0.99, 1.03], [0.62, 0.36, 0.17], [0.8, 1.0, 1.0]])
_ROWS, _COLUMNS = np.mgrid[:SIZE, :SIZE].astype(np.float32)
# Pillow draws lines with hard edges, so they are drawn larger and then reduced.
_OVERSAMPLING = 3


@dataclass(frozen=True)
class Camera:
    """Sound cameras differ a little. `blur` is in pixels, and `noise` in levels of 255."""

    name: str
    exposure: float
    warmth: float
    zoom: float
    blur: float
    noise: float


CAMERAS = (
    Camera("line-1", exposure=1.0, warmth=0.0, zoom=1.0, blur=0.3, noise=2.0),
    Camera("line-2", exposure=1.12, warmth=0.05, zoom=0.95, blur=0.4, noise=1.5),
    Camera("line-3", exposure=0.95, warmth=-0.03, zoom=1.04, blur=0.3, noise=2.0),
    Camera("line-4", exposure=0.85, warmth=0.02, zoom=0.98, blur=0.45, noise=3.0),
    Camera("line-5", exposure=1.05, warmth=-0.06, zoom=1.07, blur=0.35, noise=2.5),
)


@dataclass(frozen=True)
class _Ring:
    x: float
    y: float
    inner: float
    outer: float

    def point(self, angle: float, across: float) -> tuple[float, float]:
        """`across` is 0 at the hole and 1 at the rim."""
        radius = self.inner + across * (self.outer - self.inner)
        return self.x + radius * np.cos(angle), self.y + radius * np.sin(angle)

    def depth(self, offset: float = 0) -> Levels:
        """How far inside the metal each pixel is, were the ring moved down and to the right by `offset`."""
        radius = np.hypot(_COLUMNS - self.x - offset, _ROWS - self.y - offset)
        return np.asarray(np.minimum(radius - self.inner, self.outer - radius))


def frames(camera: Camera, rng: Generator) -> Iterator[tuple[Image.Image, str]]:
    """An endless stream of a camera's pictures, each with its true class."""
    while True:
        label = CLASSES[rng.choice(len(CLASSES), p=_CLASS_SHARES)]
        yield photograph(camera, label, rng), label


def photograph(camera: Camera, label: str, rng: Generator) -> Image.Image:
    """A new washer of that class, as the camera sees it. The sensor adds its noise after the lens has blurred."""
    gains = camera.exposure * np.array([1 + camera.warmth, 1, 1 - camera.warmth])
    focused = _picture(draw_washer(label, rng, camera.zoom) * gains).filter(ImageFilter.GaussianBlur(camera.blur))
    return _picture(np.asarray(focused) + camera.noise * rng.standard_normal((SIZE, SIZE, 3), np.float32))


def draw_washer(label: str, rng: Generator, zoom: float = 1) -> Levels:
    """The scene before any camera, as RGB levels of about 0 to 255."""
    outer, (x, y) = zoom * SIZE * rng.uniform(0.35, 0.38), SIZE * rng.uniform(0.43, 0.57, 2)
    ring = _Ring(x, y, 0.42 * outer, outer)
    steel = _steel(ring, rng)
    if label == "cracked":
        steel *= 1 - rng.uniform(0.25, 0.9) * _crack(ring, rng)[..., None]
    elif label == "stained":
        steel *= 1 + rng.uniform(0.25, 1) * _stain(ring, rng)[..., None] * (_RUST - 1)
    shadow = np.clip(ring.depth(offset=3) / 6 + 0.5, 0, 1)
    belt = (_belt(rng) * (1 - 0.55 * shadow))[..., None] * _BELT
    is_steel = np.clip(ring.depth() + 0.5, 0, 1)[..., None]
    light = rng.uniform(0.93, 1.07) + rng.uniform(-0.2, 0.2) * (_COLUMNS / SIZE - 0.5)
    return np.asarray((belt + is_steel * (steel - belt)) * light[..., None])


def _belt(rng: Generator) -> Levels:
    ribs = np.sin(_ROWS * 0.7 + rng.uniform(0, 2 * np.pi))
    return np.asarray(58 + 4 * ribs + 3 * _mottle(7, rng) + 3 * _mottle(80, rng))


def _steel(ring: _Ring, rng: Generator) -> Levels:
    right, down = _COLUMNS - ring.x, _ROWS - ring.y
    radius, angle = np.hypot(right, down), np.arctan2(down, right)
    tool_marks = np.interp(radius, np.arange(SIZE), rng.normal(0, 4, SIZE))
    sheen = rng.uniform(12, 28) * np.cos(2 * angle + rng.uniform(0, 2 * np.pi))
    faces_the_lamp = -np.cos(angle - np.pi / 4) * np.sign(radius - (ring.inner + ring.outer) / 2)
    bevel = np.clip(1.5 - ring.depth() / 2, 0, 1) * (50 * faces_the_lamp - 15)
    levels = rng.uniform(155, 180) + tool_marks + sheen + bevel + 3 * _mottle(12, rng) + 2 * _mottle(90, rng)
    # Good parts have scuffs too, so not every line is a crack.
    for start in rng.uniform(0, 2 * np.pi, rng.integers(3)):
        scuff = [ring.point(start + turn, rng.uniform(0.2, 0.8)) for turn in (0, rng.uniform(0.2, 0.5))]
        levels += rng.uniform(-20, 35) * _line(scuff, 2)
    return np.asarray(levels[..., None] * _STEEL)


def _crack(ring: _Ring, rng: Generator) -> Levels:
    angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(rng.uniform(-0.04, 0.04), 0.05, 9))
    path = map(ring.point, angles, np.linspace(1.05, rng.uniform(-0.2, 0.2), len(angles)))
    return _line(list(path), int(rng.integers(3, 7)))


def _stain(ring: _Ring, rng: Generator) -> Levels:
    x, y = ring.point(rng.uniform(0, 2 * np.pi), rng.uniform(0.35, 0.65))
    distance = np.hypot(_COLUMNS - x, _ROWS - y) / rng.uniform(10, 20)
    return np.asarray(np.clip(2 * (1 - distance) + 0.4 * _mottle(24, rng) + 0.15 * _mottle(80, rng), 0, 1))


def _line(points: list[tuple[float, float]], width: int) -> Levels:
    canvas = Image.new("L", (_OVERSAMPLING * SIZE,) * 2)
    ImageDraw.Draw(canvas).line([(_OVERSAMPLING * x, _OVERSAMPLING * y) for x, y in points], 255, width)
    return np.asarray(canvas.reduce(_OVERSAMPLING), np.float32) / 255


def _mottle(cells: int, rng: Generator) -> Levels:
    coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _picture(levels: Levels) -> Image.Image:
    return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
