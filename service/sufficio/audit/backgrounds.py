"""The `rival` baseline: real images of other classes, behind which a search hides pixels.

With few classes a blank picture is always one of them, which then needs no pixel at all. A real image of another class
is evidence against the prediction, so a mask must hold evidence for it (Goyal et al., 2019, arXiv 1904.07451).
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sufficio.audit.probes import Floats, MaskableImage, Outcome, Pixels

_THUMBNAIL_SIDE = 16


@dataclass(frozen=True)
class Background:
    """A picture at the model's input size, and the classes that the model firmly gives it."""

    id: str
    classes: tuple[int, ...]
    pixels: Pixels = field(repr=False, compare=False)


class Backgrounds:
    """A model's backgrounds. `normalise` makes pixels its input, in which one of their 255 levels is `level_steps`."""

    def __init__(
        self, backgrounds: Sequence[Background], normalise: Callable[[Pixels], Floats], level_steps: Floats
    ) -> None:
        self._by_id = {background.id: background for background in backgrounds}
        self._normalise, self._level_steps = normalise, level_steps
        # The model's outputs for a background's id and a class to map, once an audit has asked.
        self.bare_outcomes: dict[tuple[str, int], Outcome] = {}
        by_class: dict[int, dict[str, Floats]] = defaultdict(dict)
        for background in backgrounds:
            small = thumbnail(normalise(background.pixels))
            for index in background.classes:
                by_class[index][background.id] = small
        self._thumbnails = {index: (list(own), np.array(list(own.values()))) for index, own in by_class.items()}

    def nearest(self, image: Floats, rivals: Sequence[int]) -> tuple[int, str] | None:
        """The first of the `rivals` that has backgrounds, and the id of its one that looks most like the image.

        The more alike the two are, the less a mask's edge shows.
        """
        rival = next((index for index in rivals if index in self._thumbnails), None)
        if rival is None:
            return None
        ids, others = self._thumbnails[rival]
        return rival, ids[int(np.square(others - thumbnail(image)).sum(axis=1).argmin())]

    def without_class(self, index: int, count: int) -> list[Floats]:
        """Up to `count` of the backgrounds that lack a class, as the model's input."""
        lacking = [each for each in self._by_id.values() if index not in each.classes]
        return [self._normalise(each.pixels) for each in lacking[:count]]

    def behind(self, image: Floats, background_id: str) -> MaskableImage:
        return MaskableImage(image, self._normalise(self._by_id[background_id].pixels), self._level_steps)


def thumbnail(image: Floats) -> Floats:
    """An image's mean colours on a coarse grid, as one row."""
    for axis in (1, 2):
        size = image.shape[axis]
        starts = np.unique(np.arange(_THUMBNAIL_SIDE) * size // _THUMBNAIL_SIDE)
        image = np.add.reduceat(image, starts, axis) * np.float32(len(starts) / size)
    return image.ravel()
