"""Writes a bundle so that a reader sees the old one or the new one, and never a part."""

import ctypes
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sufficio.bundle.manifest import Manifest
from sufficio.bundle.reading import EXPORTED_FILES, MANIFEST_FILE, MODEL_FILE
from sufficio.errors import BundleError

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def check_destination(destination: Path) -> None:
    target = destination.resolve()
    if target.exists() and not _is_replaceable(target):
        raise BundleError(f"{destination} exists and is not a bundle; name a new or empty folder")
    if Path.cwd().is_relative_to(target):
        raise BundleError(f"{destination} holds the working directory, which would be replaced; name a folder in it")


@contextmanager
def staged_bundle(destination: Path) -> Iterator[Path]:
    """Yields an empty folder, which replaces `destination` if the block succeeds.

    Whatever else the user keeps in an old bundle is carried over.
    """
    check_destination(destination)
    target = destination.resolve()
    staging = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        staging.mkdir(parents=True)
    except OSError as error:
        raise BundleError(f"cannot write beside {destination}: {error.strerror}") from error
    try:
        yield staging
        if target.exists():
            _carry_over(target, staging)
        for path in (*staging.rglob("*"), staging):
            _flush(path)
        _swap_in(staging, target)
        _flush(target.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _carry_over(old: Path, new: Path) -> None:
    def replaced(folder: str, names: list[str]) -> list[str]:
        place = new / Path(folder).relative_to(old)
        ours = list(EXPORTED_FILES) if place == new else []
        return ours + [name for name in names if (place / name).is_file()]

    shutil.copytree(old, new, symlinks=True, dirs_exist_ok=True, ignore=replaced)


def _is_replaceable(folder: Path) -> bool:
    if folder.is_dir() and not any(folder.iterdir()):
        return True
    try:
        # Other tools have a manifest.json too.
        return {"format_version", "graph"} <= set(json.loads((folder / MANIFEST_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return (folder / MANIFEST_FILE).is_file() and (folder / MODEL_FILE).is_file()


def _flush(path: Path) -> None:
    if os.name == "posix" and not path.is_symlink():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _swap_in(staging: Path, target: Path) -> None:
    """Moves `staging` to `target`, and leaves any old bundle at `staging`."""
    if not target.exists():
        staging.rename(target)
    elif not _exchange(staging, target):
        aside = staging.with_suffix(".previous")
        target.rename(aside)
        try:
            staging.rename(target)
        except OSError:
            aside.rename(target)
            raise
        aside.rename(staging)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the system and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return bool(rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)
