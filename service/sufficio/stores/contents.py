"""Lists what a URL holds for a server: bundles, and versions files."""

from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from sufficio.bundle.reading import MANIFEST_FILE, MODEL_FILE
from sufficio.bundle.versions import VERSIONS_SUFFIX, ServedName
from sufficio.stores.bundles import StoredBundle, names_archive
from sufficio.stores.locations import Location
from sufficio.stores.store import AccessDeniedError, RemoteFile, is_plain


@dataclass
class Contents:
    """What a URL holds at one look, by the path that each thing has in the cache."""

    bundles: dict[Path, StoredBundle] = field(default_factory=dict)
    versions_files: dict[Path, RemoteFile] = field(default_factory=dict)
    is_prefix: bool = False

    def __bool__(self) -> bool:
        return bool(self.bundles or self.versions_files)

    def add(self, bundle: StoredBundle | None) -> None:
        if bundle:
            self.bundles[bundle.copy.path] = bundle


def contents_of(location: Location, *, was_prefix: bool) -> Contents:
    """As with a local path, a URL is one name's bundle or versions file, or else a folder of those."""
    if was_prefix:
        # A server goes on reading it as one, whatever is dropped into it.
        return _children(location, location.store.files_under(location.key))
    contents = Contents()
    if names_archive(location):
        contents.add(StoredBundle.in_archive(location))
        return contents
    if file := _versions_file_beside(location):
        contents.versions_files[ServedName(location.cached).file] = file
    listing = location.store.files_under(location.key)
    own, children = StoredBundle.among(location, listing), _children(location, listing)
    # One stray file beside other bundles is no bundle.
    if own and (not children or own.files.keys() >= {MANIFEST_FILE, MODEL_FILE} or own.copy.exists):
        contents.add(own)
    if not (contents or listing):
        # An archive whose URL has no suffix.
        contents.add(StoredBundle.in_archive(location))
    return contents or children


def _children(prefix: Location, listing: list[RemoteFile]) -> Contents:
    contents, children = Contents(is_prefix=True), dict[str, list[RemoteFile]]()
    for file in (each for each in listing if prefix.key in each.key.parents):
        children.setdefault(file.key.relative_to(prefix.key).parts[0], []).append(file)
    for name, files in children.items():
        if not name.startswith(".") and is_plain(PurePosixPath(name)):
            child = replace(prefix, key=prefix.key / name)
            contents.add(StoredBundle.among(child, files))
            if name.endswith(VERSIONS_SUFFIX) and files[0].key == child.key:
                contents.versions_files[child.cached] = files[0]
    return contents


def _versions_file_beside(location: Location) -> RemoteFile | None:
    if not (key := location.key).name:
        return None
    try:
        return location.store.stat(key.with_name(key.name + VERSIONS_SUFFIX))
    except AccessDeniedError:
        # Credentials may cover the folder alone. But to lose a known file would put an old bundle back.
        if ServedName(location.cached).has_file:
            raise
        return None
