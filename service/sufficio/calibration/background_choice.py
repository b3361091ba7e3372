"""Chooses the rival baseline's backgrounds: varied images that the model firmly gives to each class.

A wide margin is not enough. A background must also keep its class when patches of its own class are pasted on it, or
else a mask could win by its edge alone. The constants were tuned on the reference splits of `benchmarks/tasks`.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans

from sufficio.audit.backgrounds import thumbnail
from sufficio.audit.probes import Mask, MaskableImage, Probe, search_grid
from sufficio.audit.searches.v1 import Peaks
from sufficio.bundle.backgrounds import MOST_BACKGROUNDS, StoredBackgrounds, background_of
from sufficio.calibration.survey import Survey, SurveyedImage
from sufficio.progress import track

_MOST_FOR_A_CLASS, _CANDIDATES_FOR_EACH = 12, 4
_PATCH_AREAS = np.geomspace(0.02, 0.3, 8)
_PEAK_AREA = 0.04
# Under its two most harmful patches, a firm background keeps this share of its class's median margin. Where too few
# do, the least share will serve.
_FIRM_SHARE, _LEAST_SHARE, _WORST_PATCHES = 0.6, 0.3, 2


def choose_backgrounds(survey: Survey) -> StoredBackgrounds | None:
    """None if the survey has no image. With too many classes for each to have one, the commonest do."""
    label_count, rule = len(survey.model.manifest.labels), survey.model.classifier.rule
    # A multi-label model's labels that are off come last: almost any background shows many of those.
    in_turn = sorted(survey.by_class, key=lambda index: (index > label_count, -len(survey.by_class[index]), index))
    classes = in_turn[:MOST_BACKGROUNDS]
    if not classes:
        return None
    count, chosen = min(_MOST_FOR_A_CLASS, MOST_BACKGROUNDS // len(classes)), defaultdict(list)
    for index in track(classes, "Choosing backgrounds"):
        for image in _varied(survey, _firm(survey, index, count), count):
            chosen[image].append(index)
    for index in in_turn[MOST_BACKGROUNDS:]:
        margins = {image: rule.margin(image.logits, index) for image in chosen}
        if margins[surest := max(margins, key=margins.__getitem__)] > 0:
            chosen[surest].append(index)
    pictures = (background_of(survey.pixels(image), indices) for image, indices in chosen.items())
    return StoredBackgrounds(survey.model.version, tuple(sorted(pictures, key=lambda each: (each.classes, each.id))))


def _firm(survey: Survey, index: int, count: int) -> list[SurveyedImage]:
    """Those of a class's surer half that withstand the patches, or else the few that come nearest to it."""
    model, images = survey.model, survey.by_class[index]
    rule, rng = model.classifier.rule, np.random.default_rng(index)
    margins = np.array([rule.margin(image.logits, index) for image in images])
    surer = np.argsort(margins, kind="stable")[len(images) // 2 :]
    candidates = surer[np.unique(np.linspace(0, len(surer) - 1, _CANDIDATES_FOR_EACH * count).astype(int))]
    grid = search_grid(model.manifest.preprocessing.size)
    patches = [(survey.tensor(images[rng.integers(len(images))]), _disc(grid, area, rng)) for area in _PATCH_AREAS]

    def margin_under_patches(image: SurveyedImage) -> float:
        background = survey.tensor(image)
        passes = [(MaskableImage(patch, background), Probe(keep)) for patch, keep in patches]
        # Random patches would miss a background's one small defect, which any mask could then cover.
        (plain,) = model.backend.run([(passes[0][0], Probe(np.zeros(grid, bool), rule.map_request(index, 1.0)))])
        if plain.map is not None:
            peak = Peaks(rule.map_sign(index) * plain.map, grid).top(_PEAK_AREA)
            passes += [(maskable, Probe(peak)) for maskable, _ in passes[:_WORST_PATCHES]]
        outcomes = model.backend.run(passes)
        left = [rule.margin(each.logits, index) if np.isfinite(each.logits).all() else 0 for each in outcomes]
        return float(np.sort(left)[:_WORST_PATCHES].mean())

    firmness = np.array([margin_under_patches(images[place]) for place in candidates])
    firm, unbroken = (np.count_nonzero(firmness > share * np.median(margins)) for share in (_FIRM_SHARE, _LEAST_SHARE))
    enough = max(firm, min(count, unbroken), math.ceil(count / 4))
    return [images[place] for place in candidates[np.argsort(-firmness, kind="stable")[:enough]]]


def _disc(grid: tuple[int, int], area: float, rng: np.random.Generator) -> Mask:
    rows, columns = np.ogrid[0 : 1 : grid[0] * 1j, 0 : 1 : grid[1] * 1j]
    row, column = rng.uniform(0.1, 0.9, 2)
    inside: Mask = (rows - row) ** 2 + (columns - column) ** 2 < area / np.pi
    return inside


def _varied(survey: Survey, images: Sequence[SurveyedImage], count: int) -> list[SurveyedImage]:
    """Up to `count` of the images, one from each group of look-alikes, so that most traffic has one near to it."""
    if len(images) <= count:
        return list(images)
    thumbnails = np.array([thumbnail(survey.tensor(image)) for image in images], np.float64)
    groups = KMeans(min(count, len(np.unique(thumbnails, axis=0))), n_init=2, random_state=0).fit(thumbnails)
    # Rounded, since the two members of a pair are equally near to its centre.
    return [images[place] for place in np.unique(groups.transform(thumbnails).round(4).argmin(axis=0))]
