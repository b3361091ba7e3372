"""Runs concurrent audits on several models, for any transport."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sufficio.bundle.reading import open_bundle
from sufficio.errors import BundleError, InvalidInputError, UnknownModelError
from sufficio.monitor.metrics import Metrics
from sufficio.pipeline.decoding_pool import DEFAULT_MEGAPIXELS, DecodingPool
from sufficio.pipeline.jobs import Audit, Job, SearchDefaults
from sufficio.pipeline.model import Model, Prepared
from sufficio.runtime.backend import Backend
from sufficio.runtime.batcher import Batcher
from sufficio.runtime.cpus import available_cpus
from sufficio.runtime.onnx_backend import DEFAULT_MAX_BATCH

DEFAULT_MAX_BUDGET = 256


@dataclass(frozen=True)
class EngineSettings:
    search: SearchDefaults = field(default_factory=lambda: SearchDefaults(max_budget=DEFAULT_MAX_BUDGET))
    threads: int = field(default_factory=available_cpus)
    max_batch: int = DEFAULT_MAX_BATCH
    decode_megapixels: int = DEFAULT_MEGAPIXELS


class Engine:
    """Loads and warms up its models as it is made. Use it from one event loop."""

    def __init__(self, bundles: Sequence[Path], settings: EngineSettings) -> None:
        self.metrics = Metrics(queued_passes=lambda: self._batcher.queued)
        self._batcher = Batcher(self._observe_batch)
        self._decoding = DecodingPool(settings.threads, settings.decode_megapixels * 10**6)
        self.models: dict[str, Model] = {}
        for bundle in sorted(map(open_bundle, bundles), key=lambda bundle: bundle.name):
            if bundle.name in self.models:
                raise BundleError(
                    f"two bundles are named {bundle.name!r}; a model's name is its folder's, so rename one"
                )
            model = Model(bundle, settings.search, settings.threads, settings.max_batch)
            model.warm_up()
            self.models[model.name] = model
            self.metrics.add_model(model.name, model.version, model.search_settings().search_id)

    def model(self, name: str) -> Model:
        if name in self.models:
            return self.models[name]
        if name:
            raise UnknownModelError(f"no model is named {name[:100]!r}; choose from {', '.join(self.models)}")
        if len(self.models) > 1:
            raise InvalidInputError(f"several models are served, so name one of {', '.join(self.models)}")
        return next(iter(self.models.values()))

    async def audit(self, model: Model, job: Job) -> Audit:
        prepared = await self._prepare(model, job)
        del job  # Its bytes would otherwise be held for the whole search.
        steps = model.steps(prepared)
        try:
            probes = next(steps)
            while True:
                probes = steps.send(await self._batcher.evaluate(model.backend, prepared.canvas, probes))
        except StopIteration as stop:
            audit: Audit = stop.value
        is_default = prepared.search == model.search_settings()
        self.metrics.observe_audit(model.name, model.version, audit, default_search=is_default)
        return audit

    async def close(self) -> None:
        await self._batcher.close()
        self._decoding.close()

    async def _prepare(self, model: Model, job: Job) -> Prepared:
        admitted = await self._decoding.run(lambda: model.admit(job))
        return await self._decoding.run(lambda: model.prepare(admitted), admitted.pixels)

    def _observe_batch(self, backend: Backend, size: int, seconds: float) -> None:
        model = next(model for model in self.models.values() if model.backend is backend)
        self.metrics.observe_batch(model.name, model.version, size, seconds)
