"""What a camera can do to a picture, from a harmless touch to a ruinous one. The harm estimate is fitted on these."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops, ImageEnhance, ImageFilter

Change = Callable[[Image.Image, float, np.random.Generator], Image.Image]


@dataclass(frozen=True)
class Degradation:
    """One change at one strength. Changes of one `family` look alike to a model."""

    family: str
    change: Change
    strength: float

    @property
    def name(self) -> str:
        return f"{self.change.__name__.lstrip('_')} {self.strength}"

    @property
    def has_an_axis(self) -> bool:
        """Whether the input signal looks for it in particular, since varied scenes hide it among their differences."""
        return (self.change, self.strength) in _WITH_AN_AXIS

    @property
    def copies(self) -> int:
        """How many times the usual number of copies it needs. A turn leaves the faintest trace."""
        return 3 if (self.change, self.strength) == (_turn, 90) else 1

    def apply(self, picture: Image.Image, seed: int) -> Image.Image:
        return self.change(picture.convert("RGB"), self.strength, np.random.default_rng(seed))


def _from_levels(levels: np.ndarray) -> Image.Image:
    return Image.fromarray((levels + 0.5).clip(0, 255).astype(np.uint8))


def _defocus(picture: Image.Image, share_of_side: float, rng: np.random.Generator) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(share_of_side * min(picture.size)))


def _shake(picture: Image.Image, share_of_side: float, rng: np.random.Generator) -> Image.Image:
    length = share_of_side * min(picture.size) / 2
    return picture.filter(ImageFilter.BoxBlur((length, 0) if rng.random() < 0.5 else (0, length)))


def _add_noise(picture: Image.Image, levels: float, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(picture)
    return _from_levels(pixels + levels * rng.standard_normal(pixels.shape, np.float32))


def _compress(picture: Image.Image, quality: float, rng: np.random.Generator) -> Image.Image:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=round(quality))
    return Image.open(buffer)


def _expose(picture: Image.Image, gain: float, rng: np.random.Generator) -> Image.Image:
    return picture.point(lambda level: min(255, round(gain * level)))


def _haze(picture: Image.Image, opacity: float, rng: np.random.Generator) -> Image.Image:
    return Image.blend(picture, Image.new("RGB", picture.size, (int(rng.integers(130, 230)),) * 3), opacity)


def _cast(picture: Image.Image, share: float, rng: np.random.Generator) -> Image.Image:
    return _from_levels(np.asarray(picture) * np.array([1 + share, 1, 1 - share], np.float32))


def _saturate(picture: Image.Image, factor: float, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Color(picture).enhance(factor)


def _swap_red_and_blue(picture: Image.Image, share: float, rng: np.random.Generator) -> Image.Image:
    return Image.blend(picture, Image.merge("RGB", picture.split()[::-1]), share)


def _cover(picture: Image.Image, share: float, rng: np.random.Generator) -> Image.Image:
    width, height = (round(side * share**0.5) for side in picture.size)
    left, top = int(rng.integers(picture.width - width + 1)), int(rng.integers(picture.height - height + 1))
    covered = picture.copy()
    covered.paste((int(rng.integers(90)),) * 3, (left, top, left + width, top + height))
    return covered


def _turn(picture: Image.Image, degrees: float, rng: np.random.Generator) -> Image.Image:
    degrees *= rng.choice((-1, 1))
    return picture.rotate(degrees, Image.Resampling.BILINEAR, fillcolor=picture.resize((1, 1)).getpixel((0, 0)))


def _slip(picture: Image.Image, share: float, rng: np.random.Generator) -> Image.Image:
    return ImageChops.offset(picture, round(share * picture.width), round(share * picture.height))


def _sharpen(picture: Image.Image, percent: float, rng: np.random.Generator) -> Image.Image:
    return picture.filter(ImageFilter.UnsharpMask(2, round(percent), threshold=0))


_STRENGTHS: dict[str, dict[Change, tuple[float, ...]]] = {
    "blur": {_defocus: (0.003, 0.007, 0.014, 0.03), _shake: (0.03, 0.09)},
    "noise": {_add_noise: (4, 10, 20, 45)},
    "compression": {_compress: (50, 18, 6)},
    "exposure": {_expose: (0.15, 0.4, 0.7, 1.4, 2.2)},
    "contrast": {_haze: (0.2, 0.5, 0.8)},
    "colour": {_cast: (0.08, -0.3), _saturate: (0, 1.8), _swap_red_and_blue: (1,)},
    "cover": {_cover: (0.08, 0.25, 0.55)},
    "geometry": {_turn: (10, 90, 180), _slip: (0.3,)},
    "sharpening": {_sharpen: (60, 300)},
}
_WITH_AN_AXIS = {
    (_turn, 90), (_turn, 180), (_swap_red_and_blue, 1), (_defocus, 0.007), (_shake, 0.03), (_add_noise, 10),
    (_expose, 0.4), (_haze, 0.5),
}  # fmt: skip
DEGRADATIONS = [
    Degradation(family, change, strength)
    for family, changes in _STRENGTHS.items()
    for change, strengths in changes.items()
    for strength in strengths
]
# Daylight does this to a sound camera, so the input signal is taught to overlook it.
TOLERATED = [Degradation("exposure", _expose, gain) for gain in (0.9, 1.1)]
