"""Keeps what a calibration, a study or a repair has measured on each image, so that it resumes where it stopped."""

import hashlib
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from sufficio.errors import InvalidInputError, SufficioError

# Part of every key. A release that measures differently raises it, and so measures again.
_MEASURES_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"SfSt")


class CacheRecord(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


Kind = TypeVar("Kind", bound=CacheRecord)


def key_of(*parts: object) -> bytes:
    """A record's key, from parts that must cover all that the record depends on.

    A part is hashed by its repr, so renaming its class or a field discards what users have cached.
    """
    digest = hashlib.sha256()
    for part in (_MEASURES_VERSION, *parts):
        digest.update(hashlib.sha256(part if isinstance(part, bytes) else ascii(part).encode()).digest())
    return digest.digest()


class MeasurementCache:
    """Records by key, in a SQLite file that threads may share. `reused` counts hits on an earlier run's records."""

    def __init__(self, file: Path, advice: str = "Name another with --cache") -> None:
        self._file, self.measured, self.reused = file, 0, 0
        self._lock = threading.Lock()
        is_new = not file.is_file() or not file.stat().st_size
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(file, isolation_level=None, timeout=60, check_same_thread=False)
            if is_new:
                self._database.executescript(
                    f"BEGIN; PRAGMA application_id = {_APPLICATION_ID};"
                    "CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, record BLOB NOT NULL); COMMIT"
                )
            if self._database.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise sqlite3.DatabaseError("it is another kind of database")
        except (sqlite3.Error, OSError) as error:
            raise InvalidInputError(f"{file} cannot be a cache of measurements: {error}. {advice}") from error
        with self._checked():
            (self._last_earlier_row,) = self._database.execute("SELECT ifnull(max(rowid), 0) FROM records").fetchone()

    def fill(self, key: bytes, kind: type[Kind], measure: Callable[[], Kind]) -> Kind:
        """The record under a key, which is measured and stored first if the cache lacks it."""
        if not self.holds(key):
            self.add({key: measure()})
        return self.read(key, kind)

    def holds(self, key: bytes) -> bool:
        with self._checked():
            row = self._database.execute("SELECT rowid FROM records WHERE key = ?", (key,)).fetchone()
            self.reused += row is not None and row[0] <= self._last_earlier_row
        return row is not None

    def add(self, records: Mapping[bytes, CacheRecord]) -> None:
        packed = [(key, zlib.compress(record.model_dump_json().encode())) for key, record in records.items()]
        with self._checked(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._database.executemany("INSERT OR REPLACE INTO records VALUES (?, ?)", packed)
            self.measured += len(packed)

    def read(self, key: bytes, kind: type[Kind]) -> Kind:
        with self._checked():
            (packed,) = self._database.execute("SELECT record FROM records WHERE key = ?", (key,)).fetchone()
            return kind.model_validate_json(zlib.decompress(packed))

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, zlib.error) as error:
            # Not an InvalidInputError, which would be taken for one image's fault.
            raise SufficioError(f"cannot use the cache {self._file}: {error}. If it is damaged, delete it") from error
