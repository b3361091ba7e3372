"""A loaded bundle under the name that it answers to."""

import copy
import logging
import math
import random
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Self

from sufficio.audit.input_features import EARLY_LAYERS
from sufficio.auditing.model import LoadedModel
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.engine.search_sampler import SearchDraw, SearchSampler
from sufficio.engine.settings import EngineSettings
from sufficio.monitor.drift_monitor import DriftMonitor
from sufficio.monitor.metrics.search_chances import SearchChanceMetrics
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.metrics.traffic import ModelMetrics
from sufficio.monitor.sources.shortcuts import ShortcutDetector
from sufficio.monitor.sources.source_monitor import SourceMonitor
from sufficio.runtime.batcher import MeteredBackend

_log = logging.getLogger(__name__)

_NEWEST_BATCH_WEIGHT = 0.1

# Has the worker processes load a bundle.
LoadInWorkers = Callable[[Bundle], LoadedModel]


class ServedModel:
    """A model in a server, with its metrics and its monitors.

    `name` is the one that it answers to, if not its bundle's. `earlier` is the model that it replaces. The engine
    gives it the `sampler` that all models share, if searches have a share of the CPU.
    """

    def __init__(
        self, loaded: LoadedModel, settings: EngineSettings, name: str = "", earlier: "ServedModel | None" = None
    ) -> None:
        # One loaded bundle may answer to several names, and an audit gives the one that was called.
        model = copy.copy(loaded)
        model.name = name or loaded.name
        self.loaded, self.model, self.name, self.version = loaded, model, model.name, model.version
        self.search_id = model.default_search.search_id
        stored = model.manifest.audit
        self.mode = settings.search_mode or stored.mode
        self._fixed_rate = stored.sample_rate if settings.sample_rate is None else settings.sample_rate
        self.sampler: SearchSampler | None = None
        normals = model.any_reference.inputs if model.any_reference else None
        self._known_sources = normals.sources if normals else {}
        self.input_bytes = 4 * model.manifest.preprocessing.channels * math.prod(model.manifest.preprocessing.size)
        self.pass_seconds = 0.0
        self.metered = MeteredBackend(
            model.backend, self._observe_batch, 1 if model.manifest.remote else settings.threads
        )
        # Counters go on, and alarms stay raised, unless what they measure has changed.
        same_version = earlier if earlier and earlier.version == self.version else None
        self.metrics: ModelMetrics = same_version.metrics if same_version else ModelMetrics(self.name, self.version)
        if same_version and (same_version.search_id, same_version.reference_id) == (self.search_id, self.reference_id):
            self.monitor: DriftMonitor = same_version.monitor
        else:
            reference = model.reference.reference if model.reference else None
            self.monitor = DriftMonitor(
                self.name, self.version, self.search_id, reference, settings.repeat_window, model.classifier.labels
            )
        if same_version and same_version.model.any_reference_id == model.any_reference_id:
            self.sources: SourceMonitor = same_version.sources
            self.shortcuts: ShortcutDetector | None = same_version.shortcuts
        else:
            limits = settings.max_sources, settings.harm_threshold
            self.sources = SourceMonitor(self.name, self.version, model.any_reference, *limits)
            self.shortcuts = None
            if model.any_reference and (known := model.any_reference.evidence):
                level_steps = model.manifest.preprocessing.level_steps
                self.shortcuts = ShortcutDetector(known, model.classifier, level_steps, model.has_embedding)
        self.monitor.sample_rate.set_function(lambda: self.sample_rate if model.default_search.budget else 0)

    @classmethod
    def load(cls, folder: Path, settings: EngineSettings, in_workers: LoadInWorkers | None) -> Self:
        return cls(_load_model(folder, settings, in_workers), settings)

    @property
    def reference_id(self) -> str | None:
        return self.model.reference.id if self.model.reference else None

    @property
    def metric_sets(self) -> list[MetricSet]:
        chances = SearchChanceMetrics(self.name, self.version, self.sampler.chances(self.name) if self.sampler else {})
        return [self.metrics, self.sources, chances, *self.monitor.metric_sets]

    @property
    def sample_rate(self) -> float:
        """The share of requests that now get a search by default."""
        return self.sampler.mean_chance(self.name) if self.sampler else self._fixed_rate

    def draw_search(self, source: str, asked: float | None) -> SearchDraw:
        """Decides on a request's search, before its image is seen. `asked` is its own sample rate."""
        if self.sampler:
            return self.sampler.draw(self.name, source, asked, self._known_sources)
        return SearchDraw(random.random(), self._fixed_rate, self._fixed_rate, asked)

    def count_draw(self, source: str, draw: SearchDraw, has_changed: bool | None) -> None:
        """Takes a request that has its prediction and a budget. `has_changed` is its source's input alarm."""
        if self.model.default_search.budget:
            self.monitor.expected_searches.inc(draw.chance)
        if self.sampler:
            self.sampler.count(self.name, source, draw, has_changed, self._known_sources)

    def charge(self, source: str, cpu_seconds: float, searches: int = 1) -> None:
        if self.sampler:
            self.sampler.charge(self.name, source, cpu_seconds, searches)

    @cached_property
    def uncounted(self) -> Self:
        """This model with the same monitors, for work that its traffic's metrics must not show."""
        other = copy.copy(self)
        other.metrics = ModelMetrics(self.name, self.version)
        other.metered = MeteredBackend(self.model.backend, other.metrics.observe_batch)
        return other

    def _observe_batch(self, size: int, seconds: float) -> None:
        self.metrics.observe_batch(size, seconds)
        weight = _NEWEST_BATCH_WEIGHT if self.pass_seconds else 1
        self.pass_seconds += weight * (seconds / size - self.pass_seconds)


def _load_model(folder: Path, settings: EngineSettings, in_workers: LoadInWorkers | None) -> LoadedModel:
    """Loads and warms up a bundle, and warns of what it lacks."""
    started, bundle = time.monotonic(), open_bundle(folder)
    # A remote model stays in this process, so that one limit on its passes holds for the whole server.
    if in_workers and not bundle.manifest.remote:
        model = in_workers(bundle)
    else:
        model = LoadedModel(bundle, settings.model_options)
        model.warm_up()
    search_id = model.default_search.search_id
    details = {"model": model.name, "version": model.version, "search_id": search_id}
    _log.info("loaded %s in %.1f s", model.name, time.monotonic() - started, extra=details)
    if model.reference is None:
        held = f", only for {', '.join(model.references)}" if model.references else ""
        advice = "so drift is not watched; run `sufficio calibrate` with this server's search flags"
        _log.warning("%s has no reference for %s%s, %s", model.name, search_id, held, advice, extra=details)
    normals = model.any_reference.inputs if model.any_reference else None
    if model.any_reference and not normals:
        advice = "so they are not watched; run `sufficio calibrate` again"
        _log.warning("%s has no normal for its inputs, %s", model.name, advice, extra=details)
    if normals and EARLY_LAYERS in normals.spaces and not model.has_early_layers:
        advice = "so only its images' properties are watched; copy the whole bundle"
        _log.warning("%s has no %s, %s", model.name, bundle.early_layers_file.name, advice, extra=details)
    return model
