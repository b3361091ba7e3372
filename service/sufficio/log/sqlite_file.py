"""Notices when a SQLite file is moved, deleted or replaced. An open connection would go on using the old one."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

_Identity = tuple[int, int] | None


class HeldFile:
    """The file that is at a path now. It is held open, so that no other file can take its identity."""

    def __init__(self, path: Path, wait_seconds: float) -> None:
        self._path, self._identity = path, _identity_of(path)
        self._connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", wait_seconds, check_same_thread=False, uri=True)
        # Reading opens the write-ahead log, which SQLite puts beside the target of a link.
        self._connection.execute("PRAGMA schema_version").fetchall()
        beside = (Path(f"{path.resolve()}-{suffix}") for suffix in ("wal", "shm"))
        self._companions = {file: _identity_of(file) for file in beside}

    @property
    def has_left(self) -> bool:
        return _identity_of(self._path) != self._identity

    def close(self) -> None:
        with closing(self._connection):
            if not self.has_left:
                return
            # The newest rows are still in the write-ahead log, which a move of the file alone leaves behind.
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        # SQLite would take these for those of the next file at this path, and corrupt it.
        for file, identity in self._companions.items():
            if identity and _identity_of(file) == identity:
                with suppress(OSError):
                    file.unlink()


def _identity_of(path: Path) -> _Identity:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
