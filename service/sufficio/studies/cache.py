"""What a study has measured on each image, on disk, so that it resumes and need not hold it in memory."""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from sufficio.errors import InvalidInputError

# In every key. A release that measures differently raises it, and so measures again.
_MEASURES_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"SfSt")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


Kind = TypeVar("Kind", bound=Record)


def key_of(*parts: object) -> bytes:
    """The parts must cover all that a record depends on."""
    digest = hashlib.sha256()
    for part in (_MEASURES_VERSION, *parts):
        digest.update(hashlib.sha256(part if isinstance(part, bytes) else ascii(part).encode()).digest())
    return digest.digest()


class Cache:
    def __init__(self, file: Path) -> None:
        self.measured = self.reused = 0
        is_new = not file.is_file() or not file.stat().st_size
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(file, isolation_level=None, timeout=60)
            if is_new:
                self._database.executescript(
                    f"BEGIN; PRAGMA application_id = {_APPLICATION_ID};"
                    "CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, record BLOB NOT NULL); COMMIT"
                )
            if self._database.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise sqlite3.DatabaseError("it is another kind of database")
        except sqlite3.Error as error:
            raise InvalidInputError(f"{file} cannot be a study's cache: {error}. Name another with --cache") from error

    def fill(self, key: bytes, kind: type[Kind], measure: Callable[[], Kind]) -> Kind:
        if self._database.execute("SELECT 1 FROM records WHERE key = ?", (key,)).fetchone():
            self.reused += 1
        else:
            packed = zlib.compress(measure().model_dump_json().encode())
            self._database.execute("INSERT OR REPLACE INTO records VALUES (?, ?)", (key, packed))
            self.measured += 1
        return self.read(key, kind)

    def read(self, key: bytes, kind: type[Kind]) -> Kind:
        (packed,) = self._database.execute("SELECT record FROM records WHERE key = ?", (key,)).fetchone()
        return kind.model_validate_json(zlib.decompress(packed))

    def close(self) -> None:
        self._database.close()
