"""What a server's paths say that it should serve: each name, with its live bundle and its candidate."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sufficio.bundle.reading import MANIFEST_FILE, MODEL_FILE
from sufficio.bundle.versions import VERSIONS_SUFFIX, ServedName
from sufficio.engine.loaded_bundles import LoadFailure
from sufficio.errors import BundleError


@dataclass(frozen=True)
class CatalogueEntry:
    """The folders of one name's bundles. `versions` are all that its versions file names, and empty if it has none.

    With a `failure`, the rest is as it was when it could last be read.
    """

    live: Path
    candidate: Path | None = None
    share: float = 0
    versions: frozenset[Path] = frozenset()
    failure: LoadFailure | None = None


class Catalogue:
    """Follows some paths. Each is a bundle, a versions file, or a folder of those."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = [ServedName.at(path) for path in paths]
        self._parents = {each.path for each in self._paths if _is_parent(each)}
        self.entries: dict[str, CatalogueEntry] = {}
        self._bundles: list[ServedName] = []
        self._files: list[ServedName] = []
        self._missing: set[ServedName] = set()
        self.look(at_once=True, at_start=True)

    @property
    def folders(self) -> list[Path]:
        """The bundles to have loaded, the live ones first."""
        entries = self.entries.values()
        return list(dict.fromkeys([*(e.live for e in entries), *(e.candidate for e in entries if e.candidate)]))

    @property
    def versions_of_others(self) -> set[str]:
        """The names of the bundles that another name's file claims."""
        claimed = {folder for entry in self.entries.values() for folder in entry.versions}
        return {name for name, entry in self.entries.items() if entry.live in claimed and not entry.versions}

    def look(self, *, at_once: bool, at_start: bool = False) -> None:
        """Reads the paths again. At the start, what cannot be read raises."""
        self._list(at_once)
        # The last file for a name wins, so that a mounted one overrides a copy among the bundles.
        entries, files = {}, {each.name: each for each in self._files}
        for name in dict.fromkeys(each.name for each in (*self._bundles, *self._files)):
            own, earlier = [each.path for each in self._bundles if each.name == name], self.entries.get(name)
            try:
                if name in files:
                    entries[name] = earlier if earlier and files[name] in self._missing else self._read(files[name])
                elif len(own) > 1:
                    raise BundleError(f"two bundles are named {name!r}; a model's name is its folder's, so rename one")
                else:
                    entries[name] = CatalogueEntry(own[0])
            except BundleError as error:
                if at_start:
                    raise
                entry = earlier or CatalogueEntry(own[0] if own else files[name].path)
                is_known = entry.failure and entry.failure.message == str(error)
                entries[name] = entry if is_known else replace(entry, failure=LoadFailure.logged(name, error))
        self.entries = entries

    def _read(self, name: ServedName) -> CatalogueEntry:
        def folder(written: str) -> Path:
            # A ConfigMap is a folder of its own, so its file's bundles are among the others that are served.
            beside = name.folder(written)
            served = (each.path for each in self._bundles if each.name == written and _is_bundle(each.path))
            return beside if _is_bundle(beside) else next(served, beside)

        versions = name.read()
        candidate = folder(versions.candidate) if versions.candidate else None
        everything = frozenset(map(folder, versions.folders))
        return CatalogueEntry(folder(versions.live), candidate, versions.share, everything)

    def _list(self, at_once: bool) -> None:
        """Lists the bundles and the versions files.

        One that has gone stays for one more look, in case it is being replaced. A known folder that has lost its files
        stays listed, and so does everything if nothing is left, as when a mount is lost. They then count as broken, and
        their models go on serving.
        """
        bundles, files = [], []
        for given in self._paths:
            if given.path in self._parents:
                children = [ServedName(child) for child in _folders_in(given.path)]
                bundles += [child for child in children if _is_bundle(child.path) or child in self._bundles]
                files += _versions_files_in(given.path)
            else:
                bundles.append(given)
                files += [given] if given.has_file else []
        gone = {*self._bundles} - {*bundles} | {*self._files} - {*files}
        self._missing = gone if not (bundles or files) else set() if at_once else gone - self._missing
        self._bundles = list(dict.fromkeys([*bundles, *(each for each in self._bundles if each in self._missing)]))
        self._files = list(dict.fromkeys([*files, *(each for each in self._files if each in self._missing)]))


def _is_bundle(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (MANIFEST_FILE, MODEL_FILE))  # noqa: PTH110 - never raises


def _is_parent(given: ServedName) -> bool:
    if _is_bundle(given.path) or given.has_file or not given.path.is_dir():
        return False
    return any(map(_is_bundle, _folders_in(given.path))) or bool(_versions_files_in(given.path))


def _folders_in(parent: Path) -> list[Path]:
    return sorted(child for child in parent.iterdir() if not child.name.startswith(".") and child.is_dir())


def _versions_files_in(parent: Path) -> list[ServedName]:
    return [ServedName.at(file) for file in sorted(parent.glob(f"[!.]*{VERSIONS_SUFFIX}"))]
