"""Writes a file or a folder so that a reader sees the old one or the new one, and never a part."""

import ctypes
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a hidden path beside `target`. The file or folder made there replaces it, if the block succeeds."""
    staging = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield staging
        for path in (*staging.rglob("*"), staging):
            _flush(path)
        if not (staging.is_dir() and target.exists()):
            staging.replace(target)
        elif not _exchange(staging, target):
            _swap_by_renames(staging, target)
        _flush(target.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            staging.unlink()


def write_atomically(file: Path, content: bytes) -> None:
    with replacing(file) as staging:
        staging.write_bytes(content)


def _flush(path: Path) -> None:
    if os.name == "posix" and not path.is_symlink():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the system and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return bool(rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)


def _swap_by_renames(staging: Path, target: Path) -> None:
    """Swaps two folders where `_exchange` cannot. For a moment there is no `target`."""
    aside = staging.with_suffix(".previous")
    target.rename(aside)
    try:
        staging.rename(target)
    except OSError:
        aside.rename(target)
        raise
    aside.rename(staging)


def cache_root() -> Path:
    """The folder under which Sufficio keeps what it can fetch or build again."""
    # The XDG specification says to ignore a relative path.
    root = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (root if root.is_absolute() else Path.home() / ".cache") / "sufficio"
