"""Audits images in this process."""

import os
from collections.abc import Sequence
from typing import Self

from sufficio.audit.probes import Outcome, Probe, drive
from sufficio.audit.procedure import rank_classes
from sufficio.audit.results import Prediction
from sufficio.audit.settings import MAX_WIDTH
from sufficio.auditing.model import Model
from sufficio.auditing.request import DEFAULT_TOP_K, Audit, Job, SearchDefaults, choose
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import references_for
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import ImageSource
from sufficio.runtime.backends import BackendChoice, BackendName
from sufficio.runtime.cpus import available_cpus


class Auditor:
    """One bundle, ready to audit. Make it with `Auditor.load`. It is safe to share between threads."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @classmethod
    def load(
        cls,
        bundle: str | os.PathLike[str],
        *,
        threads: int | None = None,
        backend: str = "cpu",
        width: int | None = None,
    ) -> Self:
        """Opens a bundle's folder. By default the model uses every core that the process may.

        `width` is the masks tried in a round of a search: by default 1 on a CPU and 8 on a GPU.
        """
        if threads is not None and threads < 1:
            raise InvalidInputError(f"threads is {threads}; give 1 or more, or leave it out")
        if width is not None and not 1 <= width <= MAX_WIDTH:
            raise InvalidInputError(f"width is {width}; give 1 to {MAX_WIDTH}, or leave it out")
        choice = BackendChoice(choose(BackendName, backend, "backend"), threads or available_cpus())
        opened = open_bundle(bundle)
        return cls(Model(opened, references_for(opened), SearchDefaults().on(choice.name, width), choice))

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names, by index."""
        return self._model.manifest.labels

    def audit(
        self,
        image: ImageSource,
        *,
        top_k: int = DEFAULT_TOP_K,
        budget: int | None = None,
        baseline: str | None = None,
        search: str | None = None,
        region_mask: ImageSource | None = None,
        region_names: Sequence[str] | None = None,
        region_mask_upright: bool = False,
    ) -> Audit:
        """Audits a file's bytes, a path, a uint8 array or a Pillow image. `docs/api.md` has the options."""
        job = Job(image, top_k, budget, baseline, search, region_mask, region_names or (), region_mask_upright)
        model = self._model
        prepared = model.prepare(model.admit(job))

        def evaluate(probes: Sequence[Probe]) -> list[Outcome]:
            return model.backend.run([(prepared.maskable, probe) for probe in probes])

        opening = drive(model.opening(prepared), evaluate)
        return model.conclude(prepared, drive(opening.search(), evaluate))

    def predict(self, image: ImageSource) -> Prediction:
        """The prediction alone, in one pass."""
        prepared = self._model.prepare(self._model.admit(Job(image)))
        (outcome,) = self._model.backend.run([(prepared.maskable, Probe())])
        return rank_classes(self._model.classifier, outcome.logits, 1)[0]
