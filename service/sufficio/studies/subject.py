"""A model under study, and the walk over a data set that both studies make."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from sufficio.audit.probes import MaskableImage, Outcome, Probe, Steps, drive
from sufficio.auditing.model import Model, Prepared
from sufficio.auditing.request import Job, ModelIdentity, SearchDefaults
from sufficio.bundle.reading import open_bundle
from sufficio.errors import InvalidInputError, ModelError
from sufficio.inputs.datasets import Row
from sufficio.inputs.tensors import to_picture
from sufficio.runtime.backends import BackendChoice

Result = TypeVar("Result")
Progress = Callable[[Sequence[Any], str], Iterable[Any]]

_FAILURES_NAMED = 20


class Subject:
    def __init__(self, folder: Path, defaults: SearchDefaults, choice: BackendChoice) -> None:
        self.folder, self.model = folder, Model(open_bundle(folder), {}, defaults, choice)
        self.identity = ModelIdentity(self.model.name, self.model.version, self.model.default_search.search_id)
        self.labels = self.model.manifest.labels

    def prepare(self, job: Job) -> Prepared:
        return self.model.prepare(self.model.admit(job))

    def run(self, steps: Steps[Result], maskable: MaskableImage) -> Result:
        with self._naming_errors():
            return drive(steps, lambda probes: self.model.backend.run([(maskable, probe) for probe in probes]))

    def evaluate(self, work: Sequence[tuple[MaskableImage, Probe]]) -> list[Outcome]:
        with self._naming_errors():
            return self.model.backend.run(work)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            raise ModelError(f"{self.identity.name}: {error}") from error

    def view(self, file: Path) -> Image.Image:
        """The image as the model sees it."""
        return to_picture(self.prepare(Job(file)).maskable.image, self.model.manifest.preprocessing).convert("RGB")


def open_subjects(folders: Sequence[Path], defaults: SearchDefaults, choice: BackendChoice) -> list[Subject]:
    """Bundles with one name, as two releases of a model have, are numbered."""
    subjects = [Subject(folder, defaults, choice) for folder in folders]
    names = [subject.identity.name for subject in subjects]
    for place, (subject, name) in enumerate(zip(subjects, names, strict=True), 1):
        if names.count(name) > 1:
            subject.identity = replace(subject.identity, name=f"{name} ({place})")
    return subjects


def sample_of(items: Sequence[Result], limit: int | None) -> list[Result]:
    """In their order. It is seeded, and a larger sample holds every smaller one."""
    return [items[place] for place in sorted(np.random.default_rng(0).permutation(len(items))[:limit])]


@dataclass
class Skipped:
    """Rows that a study could not use."""

    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, file: Path, error: Exception) -> None:
        self.count += 1
        if self.count <= _FAILURES_NAMED:
            self.first.append(f"{file}: {error}")

    def over(self, rows: Iterable[Row], measure: Callable[[Row], Result]) -> Iterator[tuple[Row, Result]]:
        done = 0
        for row in rows:
            try:
                result = measure(row)
            except (InvalidInputError, ModelError) as error:
                self.add(row.file, error)
                continue
            done += 1
            yield row, result
        if not done:
            raise InvalidInputError(f"none of the {self.count:,} images could be studied. {self.first[0]}")
