"""The local copies of what is in stores. Each is a folder that is replaced in one step, and only by a checked one.

Several processes may share the cache without a lock: at worst two of them download the same files.
"""

import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from sufficio.bundle.checksums import sha256_of
from sufficio.errors import SetupError
from sufficio.files import cache_root, replacing
from sufficio.stores.store import RemoteFile, Store, check_size

KEPT_DAYS = 30

_RECORD_FILE = ".source.json"
_DAY = 86_400

# The version of each file that a copy was made from, by its name.
Versions = dict[str, str]


def cache_folder() -> Path:
    return cache_root() / "stores"


def versions_of(files: Mapping[str, RemoteFile]) -> Versions:
    return {name: f"{file.size} {file.version}" for name, file in files.items()}


class CachedFolder:
    """One copy, with a record of the versions that it was made from and of its files' hashes."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        return (self.path / _RECORD_FILE).is_file()

    @property
    def versions(self) -> Versions:
        return self._record()["versions"]

    def is_intact(self) -> bool:
        """Whether there is a copy, with every file as it was written."""
        hashes = self._record()["hashes"]
        return bool(hashes) and all(self._has(name, digest) for name, digest in hashes.items())

    def mark_used(self) -> None:
        with suppress(OSError):
            os.utime(self.path / _RECORD_FILE)

    def update(self, store: Store, files: Mapping[str, RemoteFile], finish: Callable[[Path], None]) -> None:
        """Downloads the new files, and keeps the rest. `finish` sees them all, and may change or refuse them."""
        check_size(store.url(next(iter(files.values())).key.parent), sum(file.size or 0 for file in files.values()))
        old, versions = self._record(), versions_of(files)
        try:
            with writing_to_cache(), replacing(self.path) as staging:
                for name, file in files.items():
                    (staging / name).parent.mkdir(parents=True, exist_ok=True)
                    if old["versions"].get(name) == versions[name] and self._has(name, old["hashes"].get(name)):
                        shutil.copyfile(self.path / name, staging / name)
                    else:
                        store.download(file, staging / name)
                finish(staging)
                written = (file for file in staging.rglob("*") if file.is_file())
                hashes = {file.relative_to(staging).as_posix(): sha256_of(file) for file in written}
                (staging / _RECORD_FILE).write_text(json.dumps({"versions": versions, "hashes": hashes}))
        except SetupError:
            # Another process may have put the same copy in place first.
            if not (self.versions == versions and self.is_intact()):
                raise
        _clean()

    def delete(self) -> None:
        """In one step, as a reader sees it."""
        with suppress(OSError):
            shutil.rmtree(self.path.rename(self.path.with_name(f".{uuid.uuid4().hex}.partial")))

    def _has(self, name: str, digest: str | None) -> bool:
        try:
            return sha256_of(self.path / name) == digest
        except OSError:
            return False

    def _record(self) -> dict[str, dict[str, str]]:
        try:
            fields = json.loads((self.path / _RECORD_FILE).read_bytes())
            return {part: dict(fields[part]) for part in ("versions", "hashes")}
        except (OSError, ValueError, LookupError, TypeError):
            return {"versions": {}, "hashes": {}}


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"cannot write to {cache_folder()}: {error.strerror}. Point XDG_CACHE_HOME at a writable folder with room"
        ) from error


def _clean() -> None:
    """Deletes the copies that nobody has used for `KEPT_DAYS`, and what a killed download left over a day ago."""
    now = time.time()
    for parent, folders, files in os.walk(cache_folder()):
        folder = Path(parent)
        with suppress(OSError):
            if folder.match(".*.partial"):
                folders.clear()
                if folder.stat().st_mtime < now - _DAY:
                    shutil.rmtree(folder)
            elif _RECORD_FILE in files and (folder / _RECORD_FILE).stat().st_mtime < now - KEPT_DAYS * _DAY:
                CachedFolder(folder).delete()
