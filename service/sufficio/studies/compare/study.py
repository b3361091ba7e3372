"""Turns the audits into the study's figures. `docs/studies.md` defines each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from sufficio.audit.results import MpsStatus
from sufficio.calibration.evaluation import Estimate
from sufficio.offline.runs import SkippedImages
from sufficio.studies.bootstrap import share_of
from sufficio.studies.compare import areas as tests
from sufficio.studies.compare.areas import AreaPair, AreaStatistics, MixedModel, RankTest, Table
from sufficio.studies.compare.audits import MAIN, AuditedImage, ComparisonAudits
from sufficio.studies.compare.gate import GateCheck, GateThresholds, checks
from sufficio.studies.compare.measure import MOST_DISJOINT
from sufficio.studies.compare.position import PositionPair, against_seeds, closeness, placeable

_CLEAR_P = 0.05


@dataclass(frozen=True)
class DisjointSets:
    mean: float
    images_by_count: dict[int, int]


@dataclass(frozen=True)
class ModelFigures:
    """One model's figures in a comparison. `changed` is the share of answers that differ from the first model's."""

    name: str
    version: str
    search_id: str
    accuracy: Estimate | None
    changed: Estimate
    statuses: dict[MpsStatus, int]
    area: AreaStatistics | None
    disjoint: DisjointSets | None


@dataclass(frozen=True)
class Sensitivity:
    """The models' areas and order under one variation of the search.

    `reversed` names the pairs that clearly differ under the main settings, and here lie the other way round.
    """

    variation: str
    search_ids: list[str]
    images: int
    geometric_mean_areas: list[float]
    order: list[str]
    same_order: bool
    reversed: list[tuple[str, str]]
    friedman_p: float


@dataclass(frozen=True)
class Comparison:
    images: int
    images_with_areas: int
    models: list[ModelFigures]
    kruskal_wallis: RankTest | None
    friedman: RankTest | None
    area_pairs: list[AreaPair]
    mixed_model: MixedModel | None
    why_no_mixed_model: str | None
    positions: list[PositionPair]
    sensitivity: list[Sensitivity]
    variations_with_no_areas: list[str]
    checks: list[GateCheck]
    passed: bool
    repeats: int
    skipped: SkippedImages

    def figures(self) -> dict[str, Any]:
        return {"format_version": 1, "study": "compare", **asdict(self)}


def area_table(audits: ComparisonAudits, images: Sequence[AuditedImage], variation: str = MAIN) -> Table:
    rows = [[each.area for each in audits.across_models(image, variation)] for image in images]
    return np.array(rows).reshape(-1, len(audits.names))


def compare(audits: ComparisonAudits, thresholds: GateThresholds) -> Comparison:
    names, images = audits.names, audits.images
    answers = np.array(
        [
            [to[each.predicted] for to, each in zip(audits.class_maps, audits.across_models(image), strict=True)]
            for image in images
        ]
    )
    labels = np.array([[image.label] for image in images], float)
    wrong = np.where(np.isnan(labels), np.nan, answers != labels)
    every_area = area_table(audits, images)
    has_areas = every_area.all(axis=1)
    areas = every_area[has_areas]
    models = [
        _model_figures(
            audits, model_index, wrong[:, model_index], answers[:, model_index] != answers[:, 0], areas[:, model_index]
        )
        for model_index in range(len(names))
    ]
    pairs = tests.area_pairs(areas, names) if len(areas) else []
    mixed = tests.mixed_model(areas, wrong[has_areas], names) if len(areas) else "no image has an area in every model"
    skipped = audits.skipped.count / (audits.skipped.count + len(images))
    made = [
        check
        for place, candidate in enumerate(models[1:], 1)
        for check in _checks(thresholds, models[0], candidate, every_area[:, [0, place]], skipped)
    ]
    varied = {name: _sensitivity(audits, name, pairs) for name in audits.variations[0] if audits.varied}
    return Comparison(
        images=len(images),
        images_with_areas=len(areas),
        models=models,
        kruskal_wallis=tests.kruskal_wallis(areas) if len(areas) else None,
        friedman=tests.friedman(areas) if len(areas) else None,
        area_pairs=pairs,
        mixed_model=None if isinstance(mixed, str) else mixed,
        why_no_mixed_model=mixed if isinstance(mixed, str) else None,
        positions=_positions(audits),
        sensitivity=[each for each in varied.values() if each],
        variations_with_no_areas=[name for name, each in varied.items() if not each],
        checks=made,
        passed=all(check.passed for check in made),
        repeats=audits.repeats,
        skipped=audits.skipped,
    )


def _model_figures(
    audits: ComparisonAudits, model_index: int, wrong: Table, changed: Table, areas: Table
) -> ModelFigures:
    right, counts = 1 - wrong[~np.isnan(wrong)], [audits.disjoint(image, model_index) for image in audits.varied]
    by_count = {count: counts.count(count) for count in range(1, MOST_DISJOINT + 1)}
    return ModelFigures(
        **asdict(audits.models[model_index].identity),
        accuracy=share_of(right) if len(right) else None,
        changed=share_of(changed),
        statuses=dict(Counter(audits.read(image, model_index).status for image in audits.images).items()),
        area=tests.spread(areas) if len(areas) else None,
        disjoint=DisjointSets(float(np.mean(counts)), by_count) if counts else None,
    )


def _checks(
    thresholds: GateThresholds, old: ModelFigures, new: ModelFigures, areas: Table, skipped: float
) -> list[GateCheck]:
    accuracy = new.accuracy.value if new.accuracy else None
    drop = old.accuracy.value - new.accuracy.value if old.accuracy and new.accuracy else None
    both = areas[areas.all(axis=1)]
    # Areas that vanish are the largest shift of all, so what is left of them cannot stand for the rest.
    is_measurable = len(both) > areas.any(axis=1).sum() / 2
    ratio = float(np.exp(np.log(both[:, 1] / both[:, 0]).mean())) if is_measurable else None
    return checks(thresholds, new.name, accuracy, drop, new.changed.value, ratio, skipped)


def _positions(audits: ComparisonAudits) -> list[PositionPair]:
    found = []
    for pair in combinations(range(len(audits.names)), 2):
        if figures := closeness(
            placeable([audits.read(image, model_index) for model_index in pair] for image in audits.images)
        ):
            fours = (
                [audits.read(image, model_index, seed) for seed in (MAIN, "seed") for model_index in pair]
                for image in audits.varied
            )
            first, second = (audits.names[model_index] for model_index in pair)
            found.append(PositionPair(first, second, *figures, against_seeds(placeable(fours))))
    if not found or any(each.dice.p is None for each in found):
        return found
    dice = tests.holm([each.dice.p or 1 for each in found])
    hausdorff = tests.holm([each.hausdorff.p or 1 for each in found])
    return [
        replace(each, dice=replace(each.dice, p=dice_p), hausdorff=replace(each.hausdorff, p=hausdorff_p))
        for each, dice_p, hausdorff_p in zip(found, dice, hausdorff, strict=True)
    ]


def _sensitivity(audits: ComparisonAudits, variation: str, pairs: list[AreaPair]) -> Sensitivity | None:
    images, names = [image for image in audits.varied if audits.has_areas(image, variation)], audits.names
    if not images:
        return None
    areas = area_table(audits, images, variation)
    main, varied = (np.exp(np.log(table).mean(axis=0)) for table in (area_table(audits, images), areas))
    turned = [
        (names[first], names[second])
        for (first, second), pair in zip(combinations(range(len(names)), 2), pairs, strict=True)
        if pair.wilcoxon_p < _CLEAR_P and (main[first] - main[second]) * (varied[first] - varied[second]) < 0
    ]
    return Sensitivity(
        variation=variation,
        search_ids=[each[variation].search.search_id for each in audits.variations],
        images=len(images),
        geometric_mean_areas=varied.tolist(),
        order=[names[model_index] for model_index in np.argsort(varied, kind="stable")],
        same_order=not turned,
        reversed=turned,
        friedman_p=tests.friedman(areas).p,
    )
