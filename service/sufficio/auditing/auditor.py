"""Audits images in this process."""

import os
from collections.abc import Sequence
from typing import Self

from sufficio.audit.results import Prediction
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import DEFAULT_TOP_K, Audit, AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.inputs.decoding import ImageSource
from sufficio.stores.bundles import local_bundle


class Auditor:
    """One bundle, ready to audit. Make it with `Auditor.load`. It is safe to share between threads."""

    def __init__(self, model: LoadedModel) -> None:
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
        """Opens a bundle's folder or URL. By default the model uses every core that the process may.

        `width` is the masks tried in a round of a search: by default 1 on a CPU and 8 on a GPU.
        """
        options = ModelOptions(backend=backend, width=width, threads=threads)
        return cls(LoadedModel(open_bundle(local_bundle(bundle)), options))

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
        target: str | int | None = None,
        return_evidence: bool = False,
    ) -> Audit:
        """Audits a file's bytes, a path, a uint8 array or a Pillow image. `docs/api.md` has the options."""
        regions = region_mask, region_names or (), region_mask_upright
        label = None if target is None else str(target)
        return self._model.audit(AuditRequest(image, top_k, budget, baseline, search, *regions, label, return_evidence))

    def predict(self, image: ImageSource) -> Prediction:
        """The prediction alone, in one pass."""
        return self._model.classifier.ranked(self._model.prepare(AuditRequest(image)).logits(), 1)[0]
