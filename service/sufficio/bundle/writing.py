"""Writes a bundle so that a reader sees the old one or the new one, and never a part."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sufficio.bundle.manifest import Manifest
from sufficio.bundle.reading import EXPORTED_FILES, MANIFEST_FILE, MODEL_FILE
from sufficio.errors import BundleError
from sufficio.files import replacing


def write_manifest(folder: Path, manifest: Manifest) -> None:
    # Releases that have only the first search refuse the key, and could otherwise serve this bundle.
    left_out = {"audit": {"search_version"}} if manifest.audit.search_version == 1 else None
    (folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2, exclude=left_out) + "\n", encoding="utf-8")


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
    with replacing(target) as staging:
        try:
            staging.mkdir(parents=True)
        except OSError as error:
            raise BundleError(f"cannot write beside {destination}: {error.strerror}") from error
        yield staging
        if target.exists():
            _carry_over(target, staging)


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
