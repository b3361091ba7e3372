"""A model in a server: loaded, warm and watched."""

import logging
import math
import time
from pathlib import Path
from typing import Self

from sufficio.auditing.model import Model
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.references import references_for
from sufficio.engine.settings import EngineSettings
from sufficio.monitor.drift_monitor import DriftMonitor
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.metrics.traffic import ModelMetrics
from sufficio.runtime.batcher import Runner

_log = logging.getLogger(__name__)

_NEWEST_BATCH_WEIGHT = 0.1


class ServedModel:
    def __init__(self, model: Model, settings: EngineSettings, earlier: "ServedModel | None") -> None:
        self.model, self.name, self.version = model, model.name, model.version
        self.search_id = model.default_search.search_id
        stored = model.manifest.audit
        self.mode = settings.search_mode or stored.mode
        self.sample_rate = stored.sample_rate if settings.sample_rate is None else settings.sample_rate
        self.input_bytes = 4 * model.manifest.preprocessing.channels * math.prod(model.manifest.preprocessing.size)
        self.pass_seconds = 0.0
        self.runner = Runner(model.backend, self._observe_batch)
        # Counters go on, and alarms stay raised, unless what they measure has changed.
        same_version = earlier if earlier and earlier.version == self.version else None
        self.metrics: ModelMetrics = same_version.metrics if same_version else ModelMetrics(self.name, self.version)
        if same_version and (same_version.search_id, same_version.reference_id) == (self.search_id, self.reference_id):
            self.watch: DriftMonitor = same_version.watch
        else:
            reference = model.reference.reference if model.reference else None
            self.watch = DriftMonitor(self.name, self.version, self.search_id, reference, settings.repeat_window)
        self.watch.sample_rate.set(self.sample_rate if model.default_search.budget else 0)

    @classmethod
    def load(cls, folder: Path, settings: EngineSettings, earlier: "ServedModel | None" = None) -> Self:
        started, bundle = time.monotonic(), open_bundle(folder)
        model = Model(bundle, references_for(bundle), settings.search_defaults, settings.backend_choice)
        model.warm_up()
        served = cls(model, settings, earlier)
        details = {"model": served.name, "version": served.version, "search_id": served.search_id}
        _log.info("loaded %s in %.1f s", served.name, time.monotonic() - started, extra=details)
        if model.reference is None:
            advice = "so drift is not watched; run `sufficio calibrate`"
            _log.warning("%s has no reference for this version and search, %s", served.name, advice, extra=details)
        return served

    @property
    def reference_id(self) -> str | None:
        return self.model.reference.id if self.model.reference else None

    @property
    def metric_sets(self) -> list[MetricSet]:
        return [self.metrics, *self.watch.metric_sets]

    def _observe_batch(self, size: int, seconds: float) -> None:
        self.metrics.observe_batch(size, seconds)
        weight = _NEWEST_BATCH_WEIGHT if self.pass_seconds else 1
        self.pass_seconds += weight * (seconds / size - self.pass_seconds)
