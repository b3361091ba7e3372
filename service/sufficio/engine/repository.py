"""The models that a server holds, by name, kept in step with their bundles and their versions files."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from sufficio.bundle.version_changes import class_difference
from sufficio.engine.catalogue import Catalogue, CatalogueEntry
from sufficio.engine.default_model import original_of
from sufficio.engine.followed_stores import FollowedStores
from sufficio.engine.loaded_bundles import LoadedBundles, LoadFailure
from sufficio.engine.served_model import LoadInWorkers
from sufficio.engine.served_model import ServedModel as ServedModel
from sufficio.engine.settings import EngineSettings
from sufficio.engine.trial import Trial
from sufficio.errors import InvalidInputError, SufficioError, UnknownModelError
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.metrics.traffic import BundleMetrics
from sufficio.runtime.allocator import release_free_memory

_log = logging.getLogger(__name__)


class ModelRepository:
    """Gives each name its live model and its trial. `describe` tells the log of a model, before its first audit.

    Its dictionaries are replaced whole, since the metrics' thread reads them.
    """

    def __init__(
        self,
        paths: Sequence[Path | str],
        settings: EngineSettings,
        describe: Callable[[ServedModel], None],
        in_workers: LoadInWorkers | None = None,
    ) -> None:
        self._settings, self._describe = settings, describe
        self._stores = FollowedStores(paths, settings.reload_seconds)
        self._catalogue = Catalogue(self._stores.paths)
        # Through a `ServedModel`, so that a reference that its monitors refuse fails here and not at a promotion.
        self._bundles = LoadedBundles(lambda folder: ServedModel.load(folder, settings, in_workers).loaded)
        self._live: dict[str, ServedModel] = {}
        self.trials: dict[str, Trial] = {}
        self._metrics: dict[str, BundleMetrics] = {}
        self._failures: dict[str, set[LoadFailure | SufficioError]] = {}
        self._default: str | None = None
        self._unlisted: set[str] = set()
        self._in_use: set[str] = set()
        self._asked = asyncio.Event()
        spare = self._catalogue.versions_of_others
        needed = {entry.live for name, entry in self._catalogue.entries.items() if name not in spare}
        for folder in self._catalogue.folders:
            self._bundles.load_at_start(folder, is_needed=folder in needed)
        self._assign(at_start=True)

    @property
    def models(self) -> dict[str, ServedModel]:
        """The live models. A version of another name answers to its own too, but is left out until it is called."""
        return {name: each for name, each in self._live.items() if name not in self._unlisted or name in self._in_use}

    @property
    def metric_sets(self) -> list[MetricSet]:
        live = (each for served in self.models.values() for each in served.metric_sets)
        return [*self._metrics.values(), *live, *(trial.metrics for trial in self.trials.values())]

    def find(self, name: str) -> ServedModel | None:
        """The model of that name or, given no name, the default one."""
        return self._live.get(name or self._default or "")

    def get(self, name: str) -> ServedModel:
        if served := self.find(name):
            return served
        if name or not self.models:
            raise UnknownModelError(f"no model is named {name[:100]!r}; choose from {', '.join(self.models) or 'none'}")
        raise InvalidInputError(f"several models are served, so name one of {', '.join(self.models)}")

    def use(self, name: str) -> ServedModel:
        """As `get`, for an audit."""
        served = self.get(name)
        if served.name not in self._in_use:
            self._in_use.add(served.name)
            self._describe(served)
        return served

    def reload_now(self) -> None:
        self._asked.set()
        self._stores.look_now()

    async def follow(self) -> None:
        await asyncio.gather(self._follow_folders(), self._stores.follow(self._after_look_at_store))

    def _after_look_at_store(self, was_asked: bool) -> None:
        self._count_reloads(loaded=set())
        if was_asked:
            self._asked.set()

    async def _follow_folders(self) -> None:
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
        before = self._catalogue.entries
        await asyncio.to_thread(self._catalogue.look, at_once=at_once)
        # Before any loading, so that the promotion of a loaded candidate waits for nothing.
        if self._catalogue.entries != before:
            self._bundles.keep_only(self._catalogue.folders)
            self._assign()
            await asyncio.to_thread(release_free_memory)
        for folder in await self._bundles.changed(self._catalogue.folders, at_once):
            await self._bundles.reload(folder)
            self._assign()
            await asyncio.to_thread(release_free_memory)

    def _assign(self, *, at_start: bool = False) -> None:
        """Gives every name what the catalogue says, as far as that is loaded."""
        entries, before = self._catalogue.entries, self._live
        live = {name: each for name in sorted(entries) if (each := self._live_model(name, entries[name]))}
        trials = {name: trial for name in live if (trial := self._trial(live[name], entries[name]))}
        new = {name for name in entries if live.get(name) is not before.get(name)}
        new |= {name for name, trial in trials.items() if trial is not self.trials.get(name)}
        self._count_reloads(loaded=set() if at_start else new)
        for name, trial in self.trials.items():
            trial.is_over = trials.get(name) is not trial
        for name in before.keys() - live.keys():
            _log.info("unloaded %s, since its folder is gone", name, extra={"model": name})
        self._live, self.trials, self._unlisted = live, trials, self._catalogue.versions_of_others
        self._in_use &= live.keys()
        self._choose_default()
        for name, served in live.items():
            if served is not before.get(name) and (name in self._in_use or self._is_a_model_of_its_own(served)):
                self._describe(served)

    def _live_model(self, name: str, entry: CatalogueEntry) -> ServedModel | None:
        earlier, loaded = self._live.get(name), self._bundles.models.get(entry.live)
        if loaded is None or (earlier and earlier.loaded is loaded):
            return earlier
        if entry.versions or (earlier and earlier.loaded.name != loaded.name):
            _log.info("%s is now %s", name, entry.live, extra={"model": name, "version": loaded.version})
        return ServedModel(loaded, self._settings, name, earlier)

    def _trial(self, live: ServedModel, entry: CatalogueEntry) -> Trial | None:
        earlier = self.trials.get(live.name)
        if not (entry.candidate and (loaded := self._bundles.models.get(entry.candidate))):
            return None
        if earlier and earlier.candidate.loaded is loaded:
            earlier.share = entry.share
            return earlier
        candidate = ServedModel(loaded, self._settings, live.name)
        self._describe(candidate)
        details = {"model": live.name, "version": candidate.version}
        _log.info("trying %s on the requests to %s", entry.candidate, live.name, extra=details)
        if difference := class_difference(live.model.bundle, loaded.bundle):
            _log.warning("%s", difference, extra=details)
        return Trial(candidate, entry.share, earlier)

    def _count_reloads(self, *, loaded: set[str]) -> None:
        entries, known = self._catalogue.entries, self._failures
        folders = {name: [each for each in (entry.live, entry.candidate) if each] for name, entry in entries.items()}
        self._failures = {name: {*errors} for name, errors in self._stores.failures(folders).items()}
        for name, entry in entries.items():
            failures = (entry.failure, *map(self._bundles.failures.get, folders[name]))
            self._failures.setdefault(name, set()).update(filter(None, failures))
        self._metrics = {name: self._metrics.get(name) or BundleMetrics(name) for name in self._failures}
        for name, metrics in self._metrics.items():
            if name in loaded:
                metrics.observe_reload(succeeded=True)
            if self._failures[name] - known.get(name, set()):
                metrics.observe_reload(succeeded=False)
            metrics.has_failed = bool(self._failures[name])

    def _choose_default(self) -> None:
        """Callers that name no model keep the one that they had, whatever appears beside it."""
        bundles = {name: served.model.bundle for name, served in self._live.items() if name not in self._unlisted}
        original = original_of(bundles, [name for name, entry in self._catalogue.entries.items() if entry.versions])
        if self._default not in self._live or (original and self._default in self._unlisted):
            self._default = original
        if self._default and self._default != original:
            _log.warning(
                "calls that name no model still go to %s, but would not after a restart, since %s are served; name "
                "the model in each call, or make the others its versions with `sufficio version try`",
                self._default,
                ", ".join(bundles),
            )

    def _is_a_model_of_its_own(self, served: ServedModel) -> bool:
        """False for what may be another name's next version.

        The log hears of that only once it is called. Otherwise its version would be there under two names, and
        `calibrate --from-log` would look for its traffic under the wrong one.
        """
        if self._default or self._catalogue.entries[served.name].versions:
            return served.name == self._default or bool(self._catalogue.entries[served.name].versions)
        classes = served.model.manifest.classes
        return all(other is served or other.model.manifest.classes != classes for other in self._live.values())
