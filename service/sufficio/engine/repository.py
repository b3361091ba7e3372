"""The models that a server holds, kept in step with their folders."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from sufficio.audit.input_features import EARLY_LAYERS
from sufficio.auditing.model import LoadedModel
from sufficio.bundle.backgrounds import INDEX_FILE
from sufficio.bundle.reading import EARLY_LAYERS_FILES, EXPORTED_FILES, MANIFEST_FILE, MODEL_FILE, open_bundle
from sufficio.bundle.references import reference_files
from sufficio.engine.settings import EngineSettings
from sufficio.errors import BundleError, InvalidInputError, SufficioError, UnavailableError, UnknownModelError
from sufficio.monitor.drift_monitor import DriftMonitor
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.metrics.traffic import BundleMetrics, ModelMetrics
from sufficio.monitor.sources.shortcuts import ShortcutDetector
from sufficio.monitor.sources.source_monitor import SourceMonitor
from sufficio.runtime.allocator import release_free_memory
from sufficio.runtime.batcher import MeteredBackend

_log = logging.getLogger(__name__)

_NEWEST_BATCH_WEIGHT = 0.1

# The inode, size and times of each of a bundle's files, which differ once any of them has changed.
Stamp = tuple[tuple[object, ...], ...]


class ServedModel:
    """A model in a server, with its metrics and its monitors. `earlier` is the one that it replaces."""

    def __init__(self, model: LoadedModel, settings: EngineSettings, earlier: "ServedModel | None") -> None:
        self.model, self.name, self.version = model, model.name, model.version
        self.search_id = model.default_search.search_id
        stored = model.manifest.audit
        self.mode = settings.search_mode or stored.mode
        self.sample_rate = stored.sample_rate if settings.sample_rate is None else settings.sample_rate
        self.input_bytes = 4 * model.manifest.preprocessing.channels * math.prod(model.manifest.preprocessing.size)
        self.pass_seconds = 0.0
        self.metered = MeteredBackend(model.backend, self._observe_batch)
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
        self.monitor.sample_rate.set(self.sample_rate if model.default_search.budget else 0)

    @classmethod
    def load(cls, folder: Path, settings: EngineSettings, earlier: "ServedModel | None" = None) -> Self:
        started, bundle = time.monotonic(), open_bundle(folder)
        model = LoadedModel(bundle, settings.model_options)
        model.warm_up()
        served = cls(model, settings, earlier)
        details = {"model": served.name, "version": served.version, "search_id": served.search_id}
        _log.info("loaded %s in %.1f s", served.name, time.monotonic() - started, extra=details)
        if model.reference is None:
            held = f", only for {', '.join(model.references)}" if model.references else ""
            advice = "so drift is not watched; run `sufficio calibrate` with this server's search flags"
            _log.warning("%s has no reference for %s%s, %s", served.name, served.search_id, held, advice, extra=details)
        normals = model.any_reference.inputs if model.any_reference else None
        if model.any_reference and not normals:
            advice = "so they are not watched; run `sufficio calibrate` again"
            _log.warning("%s has no normal for its inputs, %s", served.name, advice, extra=details)
        if normals and EARLY_LAYERS in normals.spaces and not model.has_early_layers:
            advice = "so only its images' properties are watched; copy the whole bundle"
            _log.warning("%s has no %s, %s", served.name, bundle.early_layers_file.name, advice, extra=details)
        return served

    @property
    def reference_id(self) -> str | None:
        return self.model.reference.id if self.model.reference else None

    @property
    def metric_sets(self) -> list[MetricSet]:
        return [self.metrics, self.sources, *self.monitor.metric_sets]

    def _observe_batch(self, size: int, seconds: float) -> None:
        self.metrics.observe_batch(size, seconds)
        weight = _NEWEST_BATCH_WEIGHT if self.pass_seconds else 1
        self.pass_seconds += weight * (seconds / size - self.pass_seconds)


class ModelRepository:
    """Loads the bundles at some paths, and again when they change. Each path is a bundle or a folder of them."""

    def __init__(self, paths: Sequence[Path], settings: EngineSettings, on_load: Callable[[ServedModel], None]) -> None:
        self._settings, self._on_load = settings, on_load
        absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - a link's own name is the model's
        self._parent_folders = [path for path in absolute if not _is_bundle(path) and _holds_bundles(path)]
        self._named = [path for path in absolute if path not in self._parent_folders]
        self.models: dict[str, ServedModel] = {}
        self._folders: dict[str, Path] = {}
        self._metrics: dict[str, BundleMetrics] = {}
        self._tried: dict[Path, Stamp] = {}
        self._last_seen: dict[Path, Stamp] = {}
        self._asked = asyncio.Event()
        for folder in self._bundle_folders():
            self._tried[folder] = _stamp(folder)
            self._install(folder, self._load(folder))

    @property
    def metric_sets(self) -> list[MetricSet]:
        return [*self._metrics.values(), *(each for served in self.models.values() for each in served.metric_sets)]

    def find(self, name: str) -> ServedModel | None:
        """The model of that name or, given no name, the only one."""
        return next(iter(self.models.values())) if not name and len(self.models) == 1 else self.models.get(name)

    def get(self, name: str) -> ServedModel:
        if served := self.find(name):
            return served
        if name or not self.models:
            raise UnknownModelError(f"no model is named {name[:100]!r}; choose from {', '.join(self.models) or 'none'}")
        raise InvalidInputError(f"several models are served, so name one of {', '.join(self.models)}")

    def reload_now(self) -> None:
        self._asked.set()

    async def follow(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), self._settings.reload_seconds or None)
            at_once = self._asked.is_set()
            self._asked.clear()
            try:
                await self._reload_changed(at_once)
            except OSError as error:
                _log.warning("cannot look for changed bundles: %s", error)

    async def _reload_changed(self, at_once: bool) -> None:
        before = self._last_seen
        self._last_seen = seen = await asyncio.to_thread(
            lambda: {folder: _stamp(folder) for folder in self._bundle_folders()}
        )
        for folder in [folder for folder in self._tried if folder not in seen and (at_once or folder not in before)]:
            self._unload(folder)
        for folder, stamp in seen.items():
            has_failed = folder.name in self._metrics and self._metrics[folder.name].has_failed
            # A bundle that is still being copied differs from one look to the next.
            if (stamp != self._tried.get(folder) and (at_once or stamp == before.get(folder))) or (
                at_once and has_failed
            ):
                await self._reload(folder, stamp)

    async def _reload(self, folder: Path, stamp: Stamp) -> None:
        metrics = self._metrics_of(folder.name)
        self._tried[folder] = stamp
        try:
            served = await asyncio.to_thread(self._load, folder)
        except Exception as error:
            if isinstance(error, UnavailableError):
                self._tried[folder] = ()
            if not metrics.has_failed or self._tried[folder]:
                cause = None if isinstance(error, SufficioError | OSError) else error
                _log.error("cannot load %s, so what was served stays: %s", folder, error, exc_info=cause)
            metrics.observe_reload(succeeded=False)
            return
        # If it changed meanwhile, its files may come from two bundles. The next look loads it again.
        if await asyncio.to_thread(_stamp, folder) == stamp:
            self._install(folder, served)
            metrics.observe_reload(succeeded=True)
        del served
        await asyncio.to_thread(release_free_memory)

    def _load(self, folder: Path) -> ServedModel:
        if self._folders.get(folder.name, folder) != folder:
            raise BundleError(f"two bundles are named {folder.name!r}; a model's name is its folder's, so rename one")
        return ServedModel.load(folder, self._settings, self.models.get(folder.name))

    def _install(self, folder: Path, served: ServedModel) -> None:
        self._on_load(served)
        self._metrics_of(served.name)
        self._folders[served.name] = folder
        # Replaced whole, since the metrics' thread reads it.
        self.models = dict(sorted({**self.models, served.name: served}.items()))

    def _unload(self, folder: Path) -> None:
        del self._tried[folder]
        if self._folders.get(folder.name, folder) == folder:
            self._folders.pop(folder.name, None)
            self.models = {name: served for name, served in self.models.items() if name != folder.name}
            self._metrics = {name: metrics for name, metrics in self._metrics.items() if name != folder.name}
            _log.info("unloaded %s, since its folder is gone", folder.name, extra={"model": folder.name})
        else:
            self._metrics[folder.name].has_failed = False

    def _metrics_of(self, name: str) -> BundleMetrics:
        if name not in self._metrics:
            self._metrics = self._metrics | {name: BundleMetrics(name)}
        return self._metrics[name]

    def _bundle_folders(self) -> list[Path]:
        """Lists the bundle folders to serve.

        A known one that has lost its files stays listed, and so do all if none is left, as when a mount is lost. They
        then count as broken, and their models go on serving.
        """
        children = (child for parent in self._parent_folders for child in _folders_in(parent))
        found = [*self._named, *(child for child in children if _is_bundle(child) or child in self._tried)]
        return list(dict.fromkeys(found or self._tried))


def _is_bundle(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (MANIFEST_FILE, MODEL_FILE))  # noqa: PTH110 - never raises


def _folders_in(parent: Path) -> list[Path]:
    return sorted(child for child in parent.iterdir() if not child.name.startswith(".") and child.is_dir())


def _holds_bundles(path: Path) -> bool:
    return path.is_dir() and any(map(_is_bundle, _folders_in(path)))


def _stamp(folder: Path) -> Stamp:
    stamps: list[tuple[object, ...]] = []
    fixed = (folder / name for name in (*EXPORTED_FILES, INDEX_FILE))
    for file in (*fixed, *sorted(folder.glob(EARLY_LAYERS_FILES)), *reference_files(folder)):
        try:
            status = file.stat()
        except OSError:
            stamps.append((file.name,))
        else:
            stamps.append((file.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(stamps)
