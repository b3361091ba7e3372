"""Runs the regions study on one bundle, or on two side by side."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.results import RegionSource
from sufficio.auditing.model import LoadedModel
from sufficio.bundle.names import class_index
from sufficio.bundle.reading import PARSER_FILE
from sufficio.calibration.evaluation import Estimate
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices
from sufficio.inputs.table_values import value_of
from sufficio.offline.cache import MeasurementCache, key_of
from sufficio.offline.runs import SkippedImages, sample_of
from sufficio.progress import track
from sufficio.studies.bootstrap import BootstrapMeans, estimate, weights_of
from sufficio.studies.models import naming_errors
from sufficio.studies.regions.measure import THUMBNAIL_SIDE, ImageRecord, measure_image, thumbnail
from sufficio.studies.regions.sources import MaskSource, mask_identity
from sufficio.studies.regions.summary import RegionSummary, RegionTally

MAX_GROUPS = 20
_NO_GROUP = "(none given)"


@dataclass(frozen=True)
class RegionOptions:
    class_name: str | None
    masks: MaskSource
    patches: int
    limit: int | None


class Patch(NamedTuple):
    score: float
    file: Path
    box: tuple[int, int, int, int]


class RegionFindings:
    """One bundle's tallies. `coverage` counts, for each region, the images that have it at each thumbnail pixel."""

    def __init__(self, model: LoadedModel, most_patches: int) -> None:
        self.model, self._most_patches = model, most_patches
        self.whole, self.groups = RegionTally(), defaultdict[str, RegionTally](RegionTally)
        self.sources: Counter[RegionSource] = Counter()
        self.patches: defaultdict[str, list[Patch]] = defaultdict(list)
        self.coverage = defaultdict[str, NDArray[np.int64]](lambda: np.zeros((THUMBNAIL_SIDE,) * 2, np.int64))
        self._heat = np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE))

    def preview(self, row: Row, record: ImageRecord) -> None:
        """The first pass over an image. All come here before any is added, since its null needs the others' maps."""
        self.sources[record.source] += 1
        self._heat += thumbnail(record.heat)
        for region in record.regions:
            self.coverage[region.name] += thumbnail(record.labels) == region.index
            if region.patch_score > 0:
                patches = [*self.patches[region.name], Patch(region.patch_score, row.file, region.patch)]
                self.patches[region.name] = heapq.nlargest(self._most_patches, patches)

    def add(self, record: ImageRecord, image_key: bytes, group: str | None) -> None:
        others = self.sources.total() - 1
        others_heat, weights = (self._heat - thumbnail(record.heat)) / others if others else None, weights_of(image_key)
        for tally in (self.whole, self.groups[group]) if group else (self.whole,):
            tally.add(record, others_heat, weights)

    def summaries(self) -> tuple[RegionSummary, dict[str, RegionSummary]]:
        return self.whole.summary(), {name: self.groups[name].summary() for name in sorted(self.groups)}


@dataclass(frozen=True)
class RegionStudy:
    class_name: str | None
    chosen_by: str
    findings: list[RegionFindings]
    without_masks: int
    repeats: int
    skipped: SkippedImages
    changes: dict[str, Estimate]

    def figures(self) -> dict[str, Any]:
        first, *second = map(_figures, self.findings)
        figures = {"format_version": 1, "study": "regions", "class": self.class_name, "chosen_by": self.chosen_by}
        figures |= first | {"without_masks": self.without_masks, "repeats": self.repeats}
        if second:
            changes = [{"name": name, **asdict(change)} for name, change in self.changes.items()]
            figures |= {"second": second[0], "ior_changes": changes}
        return figures | {"skipped": asdict(self.skipped)}


def _figures(findings: RegionFindings) -> dict[str, Any]:
    whole, groups = findings.summaries()
    return {
        "model": asdict(findings.model.identity),
        "region_sources": dict(findings.sources),
        **asdict(whole),
        "groups": {name: asdict(summary) for name, summary in groups.items()},
        "patches": {
            name: [{"file": str(patch.file), "box": patch.box, "score": patch.score} for patch in patches]
            for name, patches in findings.patches.items()
        },
    }


def study_regions(
    models: Sequence[LoadedModel], rows: Sequence[Row], options: RegionOptions, cache: MeasurementCache
) -> RegionStudy:
    name, labels = options.class_name, models[0].manifest.labels
    targets: Sequence[int | None] = [None] * len(models) if name is None else _targets(name, models)
    classes = [] if name is None else class_indices(rows, labels)
    if by_label := any(index is not None for index in classes):
        rows = [row for row, index in zip(rows, classes, strict=True) if index == targets[0]]
        if not rows:
            raise InvalidInputError(f"no row is labelled {name!r}; choose another --class or --label-column")
    usable = options.masks.usable(rows, [model.manifest.regions for model in models])
    chosen = sample_of(usable, options.limit)
    groups, skipped = _group_names(chosen), SkippedImages()
    settings = [_settings(model, target, by_label) for model, target in zip(models, targets, strict=True)]

    def measure(row: Row) -> tuple[bytes, list[bytes]]:
        request = options.masks.request(row)
        image_key = key_of(request.image)
        keys = [key_of(each, image_key, *mask_identity(request)) for each in settings]
        for model, target, key in zip(models, targets, keys, strict=True):
            with naming_errors(model):
                cache.fill(
                    key, ImageRecord, partial(measure_image, model, request, target, only_if_predicted=not by_label)
                )
        return image_key, keys

    findings = [RegionFindings(model, options.patches) for model in models]
    done: dict[bytes, tuple[Row, list[bytes]]] = {}
    for row, (image_key, keys) in skipped.over(track(chosen, "Studying regions"), measure):
        done.setdefault(image_key, (row, keys))
    for place, found in enumerate(findings):
        for is_preview in (True, False):
            for image_key, (row, keys) in done.items():
                if not (record := cache.read(keys[place], ImageRecord)).regions:
                    continue
                if is_preview:
                    found.preview(row, record)
                else:
                    found.add(record, image_key, groups.get(row.group))
        if not found.whole.images:
            raise InvalidInputError(
                f"{found.model.name} predicts {name!r} for none of the {len(done):,} images; give the data "
                "set labels to study that class on its own images, or choose another --class"
            )
    return RegionStudy(
        class_name=None if targets[0] is None else labels[targets[0]],
        chosen_by="label" if by_label else "prediction",
        findings=findings,
        without_masks=len(rows) - len(usable),
        repeats=len(chosen) - skipped.count - len(done),
        skipped=skipped,
        changes=_changes({image_key: keys for image_key, (_, keys) in done.items() if len(keys) > 1}, cache),
    )


def _targets(name: str, models: Sequence[LoadedModel]) -> list[int]:
    """The class's index in each model. An index is the first bundle's, and a second may have that class elsewhere."""
    first = class_index(name, models[0].manifest.labels)
    label = models[0].manifest.labels[first]
    return [
        class_index(
            label if model.manifest.labels != models[0].manifest.labels and label in model.manifest.labels else name,
            model.manifest.labels,
        )
        for model in models
    ]


def _changes(records: dict[bytes, list[bytes]], cache: MeasurementCache) -> dict[str, Estimate]:
    """The change in each region's IoR, from the first bundle to the second, over the images that both studied."""
    means = BootstrapMeans()
    for image_key, keys in records.items():
        before, after = ({region.name: region.ior for region in cache.read(key, ImageRecord).regions} for key in keys)
        weights = weights_of(image_key)
        for name in before.keys() & after.keys():
            means.add(name, after[name] - before[name], weights)
    changes = {str(name): change for name in means.counts if (change := estimate(means.of(name)))}
    return dict(sorted(changes.items(), key=lambda pair: (pair[1].value, pair[0])))


def _settings(model: LoadedModel, target: int | None, by_label: bool) -> bytes:
    scheme, identity = model.manifest.regions, model.identity
    parser = (model.bundle.folder / PARSER_FILE).read_bytes() if scheme.parser else None
    return key_of("regions", identity.version, identity.search_id, scheme.model_dump_json(), parser, target, by_label)


def _group_names(rows: Sequence[Row]) -> dict[str | None, str]:
    """Maps each group's value, as written, to the first spelling of that group."""
    if not any(row.group for row in rows):
        return {}
    spellings: dict[str, str] = {}
    names = {row.group: spellings.setdefault(value_of(row.group or ""), row.group or _NO_GROUP) for row in rows}
    if len(spellings) > MAX_GROUPS:
        raise InvalidInputError(f"--group-column has {len(spellings):,} values, and the limit is {MAX_GROUPS}")
    return names
