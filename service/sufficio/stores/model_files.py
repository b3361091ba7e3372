"""A single file from a store, such as a model to export, with the files that it names beside it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from sufficio.errors import InvalidInputError, UnavailableError
from sufficio.stores.bundles import last_copy
from sufficio.stores.cache import CachedFolder, cache_folder, versions_of
from sufficio.stores.locations import Location
from sufficio.stores.store import RemoteFile, is_plain
from sufficio.urls import as_url


def local_file(file: str | os.PathLike[str], companions: Callable[[Path], Iterable[str]] = lambda _: ()) -> Path:
    """The path itself, or the up-to-date copy of what a URL names.

    `companions` reads a copy, and gives the paths from its folder of the files that it needs.
    """
    if (url := as_url(file)) is None:
        return Path(file)
    location = Location.of(url)
    # Apart from any bundle's copy that holds the same file.
    copy = CachedFolder(cache_folder() / f"file-{location.digest(location.key)}")
    path = copy.path / location.name
    try:
        main = location.store.stat(location.key)
    except UnavailableError as error:
        return last_copy(error, copy) / location.name
    if main is None:
        raise InvalidInputError(f"there is no file at {location}; check its path, and that it is not a web page")
    files = {location.name: main}
    if not (versions_of(files).items() <= copy.versions.items() and copy.is_intact()):
        copy.update(location.store, files, lambda _: None)
    files |= {name: _companion(location, name) for name in companions(path)}
    if copy.versions != versions_of(files):
        copy.update(location.store, files, lambda _: None)
    copy.mark_used()
    return path


def _companion(location: Location, name: str) -> RemoteFile:
    if not is_plain(PurePosixPath(name)):
        raise InvalidInputError(f"{location} needs {name!r}, which is outside its folder; save it with its data beside")
    if (file := location.store.stat(location.key.parent / name)) is None:
        raise InvalidInputError(f"{location} needs {name}, which is missing; upload it beside {location.name}")
    return file
