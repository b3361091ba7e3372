"""The models that a server holds, kept in step with their folders."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from sufficio.bundle.reading import EXPORTED_FILES, MANIFEST_FILE, MODEL_FILE
from sufficio.bundle.references import reference_files
from sufficio.engine.served import ServedModel
from sufficio.engine.settings import EngineSettings
from sufficio.errors import BundleError, InvalidInputError, SufficioError, UnavailableError, UnknownModelError
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.metrics.traffic import BundleMetrics
from sufficio.runtime.allocator import release_free_memory

_log = logging.getLogger(__name__)

Stamp = tuple[tuple[object, ...], ...]


class Repository:
    """Each path is a bundle or a folder of them. A call keeps the model that it began with."""

    def __init__(self, paths: Sequence[Path], settings: EngineSettings, on_load: Callable[[ServedModel], None]) -> None:
        self._settings, self._on_load = settings, on_load
        absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - a link's own name is the model's
        self._shelves = [path for path in absolute if not _is_bundle(path) and _bundles_on(path)]
        self._named = [path for path in absolute if path not in self._shelves]
        self.models: dict[str, ServedModel] = {}
        self._folders: dict[str, Path] = {}
        self._metrics: dict[str, BundleMetrics] = {}
        self._tried: dict[Path, Stamp] = {}
        self._last_seen: dict[Path, Stamp] = {}
        self._asked = asyncio.Event()
        for folder in self._find():
            self._tried[folder] = _stamp(folder)
            self._install(folder, self._load(folder))

    @property
    def metric_sets(self) -> list[MetricSet]:
        return [*self._metrics.values(), *(each for served in self.models.values() for each in served.metric_sets)]

    def get(self, name: str) -> ServedModel:
        if name in self.models:
            return self.models[name]
        if name or not self.models:
            raise UnknownModelError(f"no model is named {name[:100]!r}; choose from {', '.join(self.models) or 'none'}")
        if len(self.models) > 1:
            raise InvalidInputError(f"several models are served, so name one of {', '.join(self.models)}")
        return next(iter(self.models.values()))

    def reload_now(self) -> None:
        self._asked.set()

    async def follow(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), self._settings.reload_seconds or None)
            at_once = self._asked.is_set()
            self._asked.clear()
            try:
                await self._look(at_once)
            except OSError as error:
                _log.warning("cannot look for changed bundles: %s", error)

    async def _look(self, at_once: bool) -> None:
        before = self._last_seen
        self._last_seen = seen = await asyncio.to_thread(lambda: {folder: _stamp(folder) for folder in self._find()})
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

    def _find(self) -> list[Path]:
        """A served bundle that has lost its files is broken, not gone. So are all, if a mount is lost."""
        children = (child for shelf in self._shelves for child in _folders_in(shelf))
        found = [*self._named, *(child for child in children if _is_bundle(child) or child in self._tried)]
        return list(dict.fromkeys(found or self._tried))


def _is_bundle(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (MANIFEST_FILE, MODEL_FILE))  # noqa: PTH110 - never raises


def _folders_in(shelf: Path) -> list[Path]:
    return sorted(child for child in shelf.iterdir() if not child.name.startswith(".") and child.is_dir())


def _bundles_on(path: Path) -> bool:
    return path.is_dir() and any(map(_is_bundle, _folders_in(path)))


def _stamp(folder: Path) -> Stamp:
    stamps: list[tuple[object, ...]] = []
    for file in (*(folder / name for name in EXPORTED_FILES), *reference_files(folder)):
        try:
            status = file.stat()
        except OSError:
            stamps.append((file.name,))
        else:
            stamps.append((file.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(stamps)
