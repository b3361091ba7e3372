"""Audits every image with every model, and reads the results back from the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sufficio.audit.results import MpsStatus
from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices
from sufficio.inputs.decoding import read_image_file
from sufficio.offline.cache import Cache, key_of
from sufficio.studies.compare.measure import Disjoint, Explained, Variation, count_disjoint, explain, variations
from sufficio.studies.subject import Progress, Skipped, Subject

MAIN = "main"


@dataclass(frozen=True)
class Audited:
    key: bytes
    file: Path
    label: int | None


class Audits:
    """`images` are in the order of their hashes, so the first few are a sample whatever the data set's order."""

    def __init__(self, subjects: Sequence[Subject], cache: Cache) -> None:
        self.subjects, self._cache = subjects, cache
        self.names = [subject.identity.name for subject in subjects]
        self.variations = [{MAIN: Variation(each.model.default_search), **variations(each)} for each in subjects]
        self.class_maps = [_class_map(subject, subjects[0]) for subject in subjects]
        self.images: list[Audited] = []
        self.varied: list[Audited] = []
        self.skipped, self.repeats = Skipped(), 0
        if not all(subject.model.default_search.budget for subject in subjects):
            raise InvalidInputError("a budget of 0 finds no MPS to compare; give --budget 1 or more")

    def run(self, rows: Sequence[Row], sensitivity: int, progress: Progress) -> None:
        labels = dict(zip(rows, class_indices(rows, self.subjects[0].labels), strict=True))
        found: dict[bytes, Audited] = {}
        for row, key in self.skipped.over(progress(rows, "Auditing"), self._audit):
            self.repeats += key in found
            if key not in found or found[key].label is None:
                found[key] = Audited(key, row.file, labels[row])
        self.images = [found[key] for key in sorted(found)]
        self.varied = [image for image in self.images if self.has_areas(image)][:sensitivity]
        for image in progress(self.varied, "Varying the search") if self.varied else ():
            self._vary(image)

    def read(self, image: Audited, model: int, variation: str = MAIN) -> Explained:
        return self._cache.read(self._key(image.key, model, variation), Explained)

    def across_models(self, image: Audited, variation: str = MAIN) -> Iterator[Explained]:
        return (self.read(image, model, variation) for model in range(len(self.subjects)))

    def has_areas(self, image: Audited, variation: str = MAIN) -> bool:
        """Where the baseline alone gives a model's answer, its area says nothing about the image."""
        return all(each.status is not MpsStatus.BASELINE_SUFFICES for each in self.across_models(image, variation))

    def disjoint(self, image: Audited, model: int) -> int:
        return self._cache.read(key_of("disjoint", self._key(image.key, model, MAIN)), Disjoint).count

    def _audit(self, row: Row) -> bytes:
        data = read_image_file(row.file)
        key = key_of(data)
        for model in range(len(self.subjects)):
            self._explain(data, key, model, MAIN)
        return key

    def _vary(self, image: Audited) -> None:
        data = read_image_file(image.file)
        for model, subject in enumerate(self.subjects):
            for variation in self.variations[model].keys() - {MAIN}:
                self._explain(data, image.key, model, variation)
            count = partial(count_disjoint, subject, data, self.read(image, model))
            self._cache.fill(key_of("disjoint", self._key(image.key, model, MAIN)), Disjoint, count)

    def _explain(self, data: bytes, key: bytes, model: int, variation: str) -> None:
        measure = partial(explain, self.subjects[model], data, self.variations[model][variation])
        self._cache.fill(self._key(key, model, variation), Explained, measure)

    def _key(self, image_key: bytes, model: int, variation: str) -> bytes:
        chosen = self.variations[model][variation]
        return key_of(
            "compare", self.subjects[model].identity.version, chosen.search.search_id, chosen.reseed, image_key
        )


def _class_map(subject: Subject, first: Subject) -> list[int]:
    """Each class's index in the first model: by name if both have the same names, and otherwise its own."""
    if len(subject.labels) != len(first.labels):
        raise InvalidInputError(
            f"{first.identity.name} has {len(first.labels):,} classes and {subject.identity.name} has "
            f"{len(subject.labels):,}; compare models of one task"
        )
    own, theirs = ([fold(label) for label in each.labels] for each in (subject, first))
    if sorted(own) != sorted(theirs):
        return list(range(len(own)))
    indices = np.empty(len(own), int)
    indices[np.argsort(own, kind="stable")] = np.argsort(theirs, kind="stable")
    return indices.tolist()
