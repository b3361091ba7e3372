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
from sufficio.offline.cache import Cache, key_of
from sufficio.offline.runs import Skipped
from sufficio.progress import track
from sufficio.studies.compare.measure import Disjoint, Explained, Variation, count_disjoint, explain, variations

MAIN = "main"


@dataclass(frozen=True)
class Audited:
    key: bytes
    file: Path
    label: int | None


class Audits:
    """`images` are in the order of their hashes, so the first few are a sample whatever the data set's order."""

    def __init__(self, models: Sequence[LoadedModel], cache: Cache) -> None:
        self.models, self._cache = models, cache
        self.names = [loaded.name for loaded in models]
        self.variations = [{MAIN: Variation(each.default_search), **variations(each)} for each in models]
        self.class_maps = [_class_map(loaded, models[0]) for loaded in models]
        self.images: list[Audited] = []
        self.varied: list[Audited] = []
        self.skipped, self.repeats = Skipped(), 0
        if not all(loaded.default_search.budget for loaded in models):
            raise InvalidInputError("a budget of 0 finds no MPS to compare; give --budget 1 or more")

    def run(self, rows: Sequence[Row], sensitivity: int) -> None:
        labels = dict(zip(rows, class_indices(rows, self.models[0].manifest.labels), strict=True))
        found: dict[bytes, Audited] = {}
        for row, key in self.skipped.over(track(rows, "Auditing"), self._audit):
            self.repeats += key in found
            if key not in found or found[key].label is None:
                found[key] = Audited(key, row.file, labels[row])
        self.images = [found[key] for key in sorted(found)]
        self.varied = [image for image in self.images if self.has_areas(image)][:sensitivity]
        for image in track(self.varied, "Varying the search") if self.varied else ():
            self._vary(image)

    def read(self, image: Audited, model: int, variation: str = MAIN) -> Explained:
        return self._cache.read(self._key(image.key, model, variation), Explained)

    def across_models(self, image: Audited, variation: str = MAIN) -> Iterator[Explained]:
        return (self.read(image, model, variation) for model in range(len(self.models)))

    def has_areas(self, image: Audited, variation: str = MAIN) -> bool:
        """Where the baseline alone gives a model's answer, its area says nothing about the image."""
        return all(each.status is not MpsStatus.BASELINE_SUFFICES for each in self.across_models(image, variation))

    def disjoint(self, image: Audited, model: int) -> int:
        return self._cache.read(key_of("disjoint", self._key(image.key, model, MAIN)), Disjoint).count

    def _audit(self, row: Row) -> bytes:
        data = read_image_file(row.file)
        key = key_of(data)
        for model in range(len(self.models)):
            self._explain(data, key, model, MAIN)
        return key

    def _vary(self, image: Audited) -> None:
        data = read_image_file(image.file)
        for model, loaded in enumerate(self.models):
            for variation in self.variations[model].keys() - {MAIN}:
                self._explain(data, image.key, model, variation)
            count = partial(count_disjoint, loaded, data, self.read(image, model))
            self._cache.fill(key_of("disjoint", self._key(image.key, model, MAIN)), Disjoint, count)

    def _explain(self, data: bytes, key: bytes, model: int, variation: str) -> None:
        measure = partial(explain, self.models[model], data, self.variations[model][variation])
        self._cache.fill(self._key(key, model, variation), Explained, measure)

    def _key(self, image_key: bytes, model: int, variation: str) -> bytes:
        chosen = self.variations[model][variation]
        return key_of("compare", self.models[model].version, chosen.search.search_id, chosen.reseed, image_key)


def _class_map(loaded: LoadedModel, first: LoadedModel) -> list[int]:
    """Each class's index in the first model: by name if both have the same names, and otherwise its own."""
    if len(loaded.manifest.labels) != len(first.manifest.labels):
        raise InvalidInputError(
            f"{first.name} has {len(first.manifest.labels):,} classes and {loaded.name} has "
            f"{len(loaded.manifest.labels):,}; compare models of one task"
        )
    own, theirs = ([fold(label) for label in each.manifest.labels] for each in (loaded, first))
    if sorted(own) != sorted(theirs):
        return list(range(len(own)))
    indices = np.empty(len(own), int)
    indices[np.argsort(own, kind="stable")] = np.argsort(theirs, kind="stable")
    return indices.tolist()
