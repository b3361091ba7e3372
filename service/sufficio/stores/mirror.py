"""Keeps the cache in step with a URL that is served, so that a server can follow it as it follows a local path."""

import logging
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from sufficio.bundle.versions import VERSIONS_SUFFIX, ServedName, parse_versions
from sufficio.errors import BundleError, SetupError, SufficioError, UnavailableError
from sufficio.files import write_atomically
from sufficio.stores.bundles import StoredBundle, bundle_folder, names_archive, no_bundle_at
from sufficio.stores.cache import CachedFolder, writing_to_cache
from sufficio.stores.contents import Contents, contents_of
from sufficio.stores.locations import Location
from sufficio.stores.store import AccessDeniedError, RemoteFile, is_plain

_log = logging.getLogger(__name__)

# Errors that may go away although the bundle stays the same.
_PASSING = (AccessDeniedError, SetupError, UnavailableError)


class Mirror:
    """Follows a bundle, a versions file, or a prefix with several of those. Making one takes the first look.

    `path` is the local counterpart of the URL. `failures` says, by folder or versions file, why a copy is behind its
    store, and `outage` why the last look failed.
    """

    def __init__(self, url: str) -> None:
        given = Location.of(url)
        self.location = replace(given, key=PurePosixPath(str(given.key).removesuffix(VERSIONS_SUFFIX)))
        self.failures: dict[Path, SufficioError] = {}
        self.outage: SufficioError | None = None
        self._waiting: set[Path] = set()
        self._checked: set[Path] = set()
        self._last_seen: dict[Path, object] = {}
        self._seen: dict[Path, object] = {}
        self._tried: dict[Path, object] = {}
        self._texts: dict[RemoteFile, bytes] = {}
        self._is_prefix = False
        self._start()

    @property
    def path(self) -> Path:
        return bundle_folder(self.location)

    @property
    def is_settling(self) -> bool:
        """Whether a change waits for the next look."""
        return bool(self._waiting)

    @property
    def is_retrying(self) -> bool:
        """Whether a download failed in a way that makes the next look try it again."""
        return any(isinstance(error, _PASSING) for error in self.failures.values())

    def look(self, *, at_once: bool = False) -> None:
        """Brings the copies up to date. Whatever goes wrong, the last good ones stay.

        A change counts once two looks in a row have seen it, since an upload under way differs from one to the next.
        """
        try:
            self._update(at_once)
        except SufficioError as error:
            self._note_outage(error)
        else:
            if self.outage:
                _log.info("%s can be read again", self.location)
            self.outage = None
        for copy in self._copies():
            copy.mark_used()

    def _start(self) -> None:
        for copy in self._copies():
            self._drop_if_damaged(copy)
        try:
            self._update(at_once=True)
        except UnavailableError as error:
            if not self._has_something:
                raise
            self._note_outage(error)
        if not self._has_something:
            raise next(iter(self.failures.values()), no_bundle_at(self.location))
        for path, failure in self.failures.items():
            # To go on without it would leave its name unserved, or put an old bundle back.
            if path.name.endswith(VERSIONS_SUFFIX) and not path.exists():
                raise failure

    @property
    def _has_something(self) -> bool:
        return bool(self._copies() or self._copied_versions_files())

    def _update(self, at_once: bool) -> None:
        contents = contents_of(self.location, was_prefix=self._is_prefix)
        if not contents:
            raise no_bundle_at(self.location)
        self._is_prefix = contents.is_prefix
        self._last_seen, self._seen, self._waiting = self._seen, {}, set()
        self._texts = {file: text for file, text in self._texts.items() if file in contents.versions_files.values()}
        failures: dict[Path, SufficioError] = {}

        def attempt(path: Path, step: Callable[..., None], *arguments: object) -> None:
            try:
                step(*arguments)
            except (BundleError, SetupError, UnavailableError) as error:
                failures[path] = self._noted(path, error)

        for path, file in contents.versions_files.items():
            attempt(path, self._add_named_bundles, contents, file)
        for path, bundle in contents.bundles.items():
            attempt(path, self._update_bundle, bundle, at_once)
        # After the bundles, so that a server never reads of one that is not there yet.
        for path, file in contents.versions_files.items():
            if path not in failures:
                attempt(path, self._update_versions_file, contents, path, file)
        if self.path not in failures:
            self._remove_all_but(contents, at_once)
        self.failures = failures

    def _named_by(self, file: RemoteFile) -> list[Location]:
        """The live bundle that a versions file names, and then its candidate."""
        store = self.location.store
        if file not in self._texts:
            self._texts[file] = store.read(file)
        versions, locations = parse_versions(self._texts[file], store.url(file.key)), []
        for written in filter(None, (versions.live, versions.candidate)):
            key = PurePosixPath(posixpath.normpath(file.key.parent / written))
            if not is_plain(key):
                raise BundleError(f"{store.url(file.key)} names {written}, which is outside {store.root}")
            if names_archive(location := Location(store, key)):
                raise BundleError(
                    f"{store.url(file.key)} names the archive {written}, and a versions file can name only folders; "
                    "upload the bundle as a folder, or serve the archive's own URL"
                )
            locations.append(location)
        return locations

    def _add_named_bundles(self, contents: Contents, file: RemoteFile) -> None:
        for location in self._named_by(file):
            if location.cached not in contents.bundles:
                contents.add(StoredBundle.among(location, location.store.files_under(location.key)))

    def _update_bundle(self, bundle: StoredBundle, at_once: bool) -> None:
        path, versions = bundle.copy.path, bundle.versions
        self._drop_if_damaged(bundle.copy)
        bundle.copy.mark_used()
        if bundle.copy.versions == versions:
            return
        is_due = self._is_due(path, versions, at_once)
        if path in self.failures and not at_once and (not is_due or self._tried.get(path) == versions):
            # A broken bundle is downloaded once, and not at every look.
            raise self.failures[path].with_traceback(None)
        if is_due:
            self._tried[path] = versions
            try:
                bundle.download()
            except _PASSING:
                del self._tried[path]
                raise

    def _drop_if_damaged(self, copy: CachedFolder) -> None:
        """Checks once what an earlier process left."""
        if copy.path not in self._checked and copy.exists and not copy.is_intact():
            copy.delete()
        self._checked.add(copy.path)

    def _update_versions_file(self, contents: Contents, path: Path, file: RemoteFile) -> None:
        live, *_ = named = self._named_by(file)
        makes_live = f"{self.location.store.url(file.key)} makes {live} live, which is not a whole bundle"
        if live.cached not in contents.bundles:
            raise BundleError(f"{makes_live}: there is none at that URL. Upload it, or correct the line live")
        with suppress(OSError):
            if path.read_bytes() == self._texts[file]:
                return
        if any(each.cached in self._waiting for each in named):
            return
        # A restart must still find the last good version in the cache.
        if not CachedFolder(live.cached).exists:
            raise BundleError(f"{makes_live}; the error about that bundle says why")
        with writing_to_cache():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, self._texts[file])

    def _remove_all_but(self, contents: Contents, at_once: bool) -> None:
        for path in self._copied_versions_files():
            if path not in contents.versions_files and self._is_due(path, "gone", at_once):
                with writing_to_cache():
                    path.unlink(missing_ok=True)
        in_use = self._named_in_cache()
        for copy in self._copies():
            if (
                copy.path not in contents.bundles
                and self._is_due(copy.path, "gone", at_once)
                and copy.path not in in_use
            ):
                copy.delete()

    def _named_in_cache(self) -> set[Path]:
        """The live bundles and candidates of the cached versions files, which may be behind the store's."""
        folders = set[Path]()
        for name in map(ServedName.at, self._copied_versions_files()):
            with suppress(BundleError):
                versions = name.read()
                folders.update(name.folder(each) for each in (versions.live, versions.candidate) if each)
        return folders

    def _is_due(self, path: Path, state: object, at_once: bool) -> bool:
        self._seen[path] = state
        if not (at_once or self._last_seen.get(path) == state):
            self._waiting.add(path)
        return path not in self._waiting

    def _copies(self) -> list[CachedFolder]:
        return [copy for copy in map(CachedFolder, (self.path, *self.path.glob("[!.]*"))) if copy.exists]

    def _copied_versions_files(self) -> list[Path]:
        candidates = (ServedName(self.path).file, *self.path.glob(f"[!.]*{VERSIONS_SUFFIX}"))
        return [path for path in candidates if path.is_file()]

    def _noted(self, path: Path, error: SufficioError) -> SufficioError:
        """Logs a failure the first time. A known one stays the same object, so that it is counted once."""
        if (known := self.failures.get(path)) and str(known) == str(error):
            return known
        _log.error("%s; what was served stays", error)
        return error

    def _note_outage(self, error: SufficioError) -> None:
        self._waiting = set()
        if not self.outage:
            _log.error("%s; the last good copies are served meanwhile", error)
            self.outage = error
