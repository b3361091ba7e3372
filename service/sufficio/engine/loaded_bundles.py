"""The bundles that a server has in memory, each loaded once, and again when its files change."""

import asyncio
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from sufficio.auditing.model import LoadedModel
from sufficio.bundle.backgrounds import INDEX_FILE
from sufficio.bundle.reading import EARLY_LAYERS_FILES, EXPORTED_FILES
from sufficio.bundle.references import reference_files
from sufficio.errors import SufficioError, UnavailableError

_log = logging.getLogger(__name__)

# The inode, size and times of each of a bundle's files, which differ once any of them has changed.
Stamp = tuple[tuple[object, ...], ...]


@dataclass(frozen=True, eq=False)
class LoadFailure:
    """One failed attempt to load something. The error itself is not kept, since its frames may hold a model."""

    message: str

    @classmethod
    def logged(cls, what: object, error: Exception) -> "LoadFailure":
        cause = None if isinstance(error, SufficioError | OSError) else error
        _log.error("cannot load %s, so what was served stays: %s", what, error, exc_info=cause)
        return cls(str(error))


class LoadedBundles:
    """By folder, the last model that loaded, and the latest attempt if that failed."""

    def __init__(self, load: Callable[[Path], LoadedModel]) -> None:
        self._load = load
        self.models: dict[Path, LoadedModel] = {}
        self.failures: dict[Path, LoadFailure] = {}
        self._tried: dict[Path, Stamp] = {}
        self._last_seen: dict[Path, Stamp] = {}

    def load_at_start(self, folder: Path, *, is_needed: bool) -> None:
        self._tried[folder] = _stamp(folder)
        try:
            self.models[folder] = self._load(folder)
        except Exception as error:
            if is_needed:
                raise
            self._note_failure(folder, error)

    async def changed(self, folders: Collection[Path], at_once: bool) -> list[Path]:
        """Those of the folders that are due to be loaded."""
        before = self._last_seen
        self._last_seen = seen = await asyncio.to_thread(lambda: {folder: _stamp(folder) for folder in folders})
        # A bundle that is still being copied differs from one look to the next.
        return [
            folder
            for folder, stamp in seen.items()
            if (stamp != self._tried.get(folder) and (at_once or stamp == before.get(folder)))
            or (at_once and folder in self.failures)
        ]

    async def reload(self, folder: Path) -> None:
        self._tried[folder] = stamp = self._last_seen[folder]
        try:
            model = await asyncio.to_thread(self._load, folder)
        except Exception as error:
            self._note_failure(folder, error)
            return
        # If it changed meanwhile, its files may come from two bundles. A later look loads it again.
        if await asyncio.to_thread(_stamp, folder) == stamp:
            self.models[folder] = model
            self.failures.pop(folder, None)

    def keep_only(self, folders: Collection[Path]) -> None:
        for folder in [folder for folder in self._tried if folder not in folders]:
            del self._tried[folder]
            self.models.pop(folder, None)
            self.failures.pop(folder, None)

    def _note_failure(self, folder: Path, error: Exception) -> None:
        is_transient = isinstance(error, UnavailableError)
        if is_transient:
            # It is tried again at every look, and logged once.
            self._tried[folder] = ()
        is_known = is_transient and folder in self.failures
        self.failures[folder] = LoadFailure(str(error)) if is_known else LoadFailure.logged(folder, error)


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
