"""Audits every image with every model, and reads the results back from the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sufficio.audit.results import MpsStatus
from sufficio.auditing.model import LoadedModel
from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices
from sufficio.inputs.decoding import read_image_file
from sufficio.offline.cache import MeasurementCache, key_of
from sufficio.offline.runs import SkippedImages
from sufficio.progress import track
from sufficio.studies.compare.measure import (
    DisjointRecord,
    MpsRecord,
    SearchVariation,
    count_disjoint,
    explain,
    variations,
)

MAIN = "main"


@dataclass(frozen=True)
class AuditedImage:
    key: bytes
    file: Path
    label: int | None


class ComparisonAudits:
    """Every model's audit of every image, kept in the cache. `varied` are the images also audited under variations.

    `images` are in the order of their hashes, so the first few are a sample whatever the data set's order.
    """

    def __init__(self, models: Sequence[LoadedModel], cache: MeasurementCache) -> None:
        self.models, self._cache = models, cache
        self.names = [model.name for model in models]
        self.variations = [{MAIN: SearchVariation(each.default_search), **variations(each)} for each in models]
        self.class_maps = [_class_map(model, models[0]) for model in models]
        self.images: list[AuditedImage] = []
        self.varied: list[AuditedImage] = []
        self.skipped, self.repeats = SkippedImages(), 0
        if not all(model.default_search.budget for model in models):
            raise InvalidInputError("a budget of 0 finds no MPS to compare; give --budget 1 or more")

    def run(self, rows: Sequence[Row], sensitivity: int) -> None:
        labels = dict(zip(rows, class_indices(rows, self.models[0].manifest.labels), strict=True))
        found: dict[bytes, AuditedImage] = {}
        for row, key in self.skipped.over(track(rows, "Auditing"), self._audit):
            self.repeats += key in found
            if key not in found or found[key].label is None:
                found[key] = AuditedImage(key, row.file, labels[row])
        self.images = [found[key] for key in sorted(found)]
        self.varied = [image for image in self.images if self.has_areas(image)][:sensitivity]
        for image in track(self.varied, "Varying the search") if self.varied else ():
            self._vary(image)

    def read(self, image: AuditedImage, model_index: int, variation: str = MAIN) -> MpsRecord:
        return self._cache.read(self._key(image.key, model_index, variation), MpsRecord)

    def across_models(self, image: AuditedImage, variation: str = MAIN) -> Iterator[MpsRecord]:
        return (self.read(image, model_index, variation) for model_index in range(len(self.models)))

    def has_areas(self, image: AuditedImage, variation: str = MAIN) -> bool:
        """Whether every model needs some of the image. Where the baseline suffices, an area says nothing about it."""
        return all(each.status is not MpsStatus.BASELINE_SUFFICES for each in self.across_models(image, variation))

    def disjoint(self, image: AuditedImage, model_index: int) -> int:
        return self._cache.read(key_of("disjoint", self._key(image.key, model_index, MAIN)), DisjointRecord).count

    def _audit(self, row: Row) -> bytes:
        data = read_image_file(row.file)
        key = key_of(data)
        for model_index in range(len(self.models)):
            self._explain(data, key, model_index, MAIN)
        return key

    def _vary(self, image: AuditedImage) -> None:
        data = read_image_file(image.file)
        for model_index, model in enumerate(self.models):
            for variation in self.variations[model_index].keys() - {MAIN}:
                self._explain(data, image.key, model_index, variation)
            count = partial(count_disjoint, model, data, self.read(image, model_index))
            self._cache.fill(key_of("disjoint", self._key(image.key, model_index, MAIN)), DisjointRecord, count)

    def _explain(self, data: bytes, key: bytes, model_index: int, variation: str) -> None:
        measure = partial(explain, self.models[model_index], data, self.variations[model_index][variation])
        self._cache.fill(self._key(key, model_index, variation), MpsRecord, measure)

    def _key(self, image_key: bytes, model_index: int, variation: str) -> bytes:
        chosen = self.variations[model_index][variation]
        return key_of("compare", self.models[model_index].version, chosen.search.search_id, chosen.reseed, image_key)


def _class_map(model: LoadedModel, first: LoadedModel) -> list[int]:
    """Each class's index in the first model: by name if both have the same names, and otherwise its own."""
    if len(model.manifest.labels) != len(first.manifest.labels):
        raise InvalidInputError(
            f"{first.name} has {len(first.manifest.labels):,} classes and {model.name} has "
            f"{len(model.manifest.labels):,}; compare models of one task"
        )
    own, theirs = ([fold(label) for label in each.manifest.labels] for each in (model, first))
    if sorted(own) != sorted(theirs):
        return list(range(len(own)))
    indices = np.empty(len(own), int)
    indices[np.argsort(own, kind="stable")] = np.argsort(theirs, kind="stable")
    return indices.tolist()
