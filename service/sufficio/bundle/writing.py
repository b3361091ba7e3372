"""Writes a bundle so that a reader sees the old one or the new one, and never a part."""

import fnmatch
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sufficio.audit.settings import Baseline
from sufficio.bundle.checksums import CHECKSUMS_FILE, write_checksums
from sufficio.bundle.manifest import Manifest
from sufficio.bundle.reading import EARLY_LAYERS_FILES, EXPORTED_FILES, MANIFEST_FILE, MODEL_FILE
from sufficio.errors import BundleError
from sufficio.files import replacing, write_atomically
from sufficio.urls import as_url, why_not_a_url


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Writes the oldest format that can hold the manifest, so that earlier releases serve whatever they can."""
    left_out: dict[str, Any] = {}
    if manifest.audit.search_version == 1:
        left_out["audit"] = {"search_version"}
    if not manifest.multi_label:
        left_out["label_thresholds"] = True
    is_newer = manifest.multi_label or manifest.audit.baseline is Baseline.RIVAL or manifest.audit.search_version > 1
    version = 2 if is_newer else 1
    text = manifest.model_copy(update={"format_version": version}).model_dump_json(indent=2, exclude=left_out)
    write_atomically(folder / MANIFEST_FILE, text.encode() + b"\n")


def check_destination(destination: Path) -> None:
    if as_url(destination):
        raise BundleError(why_not_a_url(destination))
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
        write_checksums(staging)
        if target.exists():
            _carry_over(target, staging)


def _carry_over(old: Path, new: Path) -> None:
    def replaced(folder: str, names: list[str]) -> list[str]:
        place = new / Path(folder).relative_to(old)
        ours = [*EXPORTED_FILES, CHECKSUMS_FILE, *fnmatch.filter(names, EARLY_LAYERS_FILES)] if place == new else []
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
