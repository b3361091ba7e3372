"""One bundle in a store, as a folder or an archive, and its copy in the cache."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from sufficio.bundle.reading import MANIFEST_FILE, MODEL_FILE
from sufficio.bundle.versions import VERSIONS_SUFFIX
from sufficio.errors import BundleError, UnavailableError
from sufficio.stores.archives import ARCHIVE_SUFFIX, unpack_bundle
from sufficio.stores.cache import CachedFolder, Versions, versions_of
from sufficio.stores.locations import Location
from sufficio.stores.store import AccessDeniedError, RemoteFile
from sufficio.stores.verification import is_bundle_file, verify_bundle
from sufficio.urls import as_url

_log = logging.getLogger(__name__)

_ARCHIVE = ".archive"


@dataclass(frozen=True)
class StoredBundle:
    """A bundle as its store listed it. `files` are by their paths in it."""

    location: Location
    files: dict[str, RemoteFile]

    @classmethod
    def among(cls, location: Location, listing: Iterable[RemoteFile]) -> Self | None:
        """The bundle whose folder is at this location, if the listing shows one, even in part."""
        inside = {str(file.key.relative_to(location.key)): file for file in listing if location.key in file.key.parents}
        files = {name: file for name, file in inside.items() if is_bundle_file(name)}
        return cls(location, files) if files.keys() & {MANIFEST_FILE, MODEL_FILE} else None

    @classmethod
    def in_archive(cls, location: Location) -> Self | None:
        file = location.store.stat(location.key) if location.key.name else None
        return cls(location, {_ARCHIVE: file}) if file else None

    @classmethod
    def at(cls, location: Location) -> Self | None:
        if names_archive(location):
            return cls.in_archive(location)
        return cls.among(location, location.store.files_under(location.key)) or cls.in_archive(location)

    @property
    def copy(self) -> CachedFolder:
        return CachedFolder(bundle_folder(self.location))

    @property
    def versions(self) -> Versions:
        return versions_of(self.files)

    def download(self) -> None:
        """Replaces the copy, or raises and leaves it as it was."""
        self.copy.update(self.location.store, self.files, self._finish)
        _log.info("downloaded %s to %s", self.location, self.copy.path)

    def _finish(self, folder: Path) -> None:
        if _ARCHIVE in self.files:
            unpack_bundle(folder / _ARCHIVE, folder, str(self.location))
            (folder / _ARCHIVE).unlink()
        elif (now := self.at(self.location)) is None or now.files != self.files:
            raise UnavailableError(f"{self.location} changed while it was downloaded; try again once it is uploaded")
        verify_bundle(folder, str(self.location))


def local_bundle(bundle: str | os.PathLike[str]) -> Path:
    """A bundle's folder: the path itself, or the up-to-date copy of what a URL names."""
    if (url := as_url(bundle)) is None:
        return Path(bundle)
    location = Location.of(url)
    if location.key.name.endswith(VERSIONS_SUFFIX):
        raise _only_for_serving(str(location))
    try:
        stored = StoredBundle.at(location)
    except UnavailableError as error:
        return last_copy(error, CachedFolder(bundle_folder(location)))
    if stored is None:
        with suppress(AccessDeniedError, UnavailableError):
            if location.key.name and location.store.stat(key := PurePosixPath(f"{location.key}{VERSIONS_SUFFIX}")):
                raise _only_for_serving(location.store.url(key))
        raise no_bundle_at(location)
    if not (stored.copy.versions == stored.versions and stored.copy.is_intact()):
        stored.download()
    stored.copy.mark_used()
    return stored.copy.path


def _only_for_serving(url: str) -> BundleError:
    return BundleError(f"{url} is a versions file, which only `sufficio serve` follows; give a bundle's own URL")


def last_copy(outage: UnavailableError, copy: CachedFolder) -> Path:
    """For when a store does not answer: the copy, with a warning, if it is whole."""
    if not copy.is_intact():
        raise outage
    _log.warning("using the copy from an earlier download, which may be out of date: %s", outage)
    copy.mark_used()
    return copy.path


def no_bundle_at(location: Location) -> BundleError:
    is_web = location.store.root.startswith("http")
    advice = (
        "A web server cannot be listed, so name one bundle's" if is_web else "Check the bucket, and name a bundle's"
    )
    return BundleError(
        f"there is no bundle at {location}: it has no {MANIFEST_FILE}, and is no archive. {advice} folder, .zip or "
        ".tar.gz"
    )


def names_archive(location: Location) -> bool:
    return bool(ARCHIVE_SUFFIX.search(location.key.name))


def bundle_folder(location: Location) -> Path:
    """Where a bundle's copy is. An archive's model is named as the archive is, without the suffix."""
    return location.cached / ARCHIVE_SUFFIX.sub("", location.name) if names_archive(location) else location.cached
