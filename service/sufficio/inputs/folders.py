"""Finds the images in a folder, says what it left out, and finds files whose paths were written on another system."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import has_image_signature
from sufficio.progress import warn

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".heif", ".hif", ".tif", ".tiff", ".bmp", ".gif",
)  # fmt: skip
# A text that starts with "BM" has a bitmap's signature.
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".md")
# What file managers leave in any folder. Nobody put it there, so it goes unmentioned.
_LITTER = (".ds_store", "thumbs.db", "desktop.ini", "__macosx")
_EXAMPLES = 3


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and below it, known by name or by content, in order of their paths.

    Whatever else is there is told in one note.
    """
    images, others, hidden, closed, repeated = list[Path](), list[Path](), list[Path](), list[Path](), list[Path]()
    visited = set()
    for parent, subfolders, names in os.walk(
        folder, onerror=lambda e: closed.append(Path(e.filename)), followlinks=True
    ):
        if (real := os.path.realpath(parent)) in visited:
            repeated.append(Path(parent))
            subfolders.clear()
            continue
        visited.add(real)
        hidden += [Path(parent, name) for name in subfolders + names if name.startswith(".") and not _is_litter(name)]
        subfolders[:] = sorted(filter(_is_visible, subfolders))
        for file in (Path(parent, name) for name in names if _is_visible(name)):
            (images if _is_image(file) else others).append(file)
    skipped = {
        "in no image format that can be read": others,
        "hidden": hidden,
        "closed to this user": closed,
        "already read through another link": repeated,
    }
    if not images:
        rest = f"; skipped {_described(folder, skipped)}" if any(skipped.values()) else ""
        raise InvalidInputError(f"there are no images in {folder} or below it{rest}")
    tell_of_skipped(folder, skipped)
    return sorted(images)


def tell_of_skipped(folder: Path, skipped: Mapping[str, Sequence[Path]]) -> None:
    """Says in one line which of a folder's files were left out, by reason."""
    if any(skipped.values()):
        warn(f"In {folder}, skipped {_described(folder, skipped)}.")


def tell_of_unlisted(table: Path, listed: Iterable[Path]) -> None:
    """Says which images are in a table's folder or below it, and are not in the table."""
    # A row may reach its folder by another way than the table's: an absolute path, or a link.
    real = cache(os.path.realpath)
    top, known = Path(real(table.parent)), {Path(real(file.parent), file.name) for file in listed}
    unlisted: list[Path] = []
    for parent, subfolders, names in os.walk(top):
        subfolders[:] = filter(_is_visible, subfolders)
        files = (Path(parent, name) for name in names if _is_visible(name))
        unlisted += [file for file in files if file not in known and _is_image(file)]
    tell_of_skipped(top, {f"not listed in {table.name}": unlisted})


class FileFinder:
    """Finds files whose paths may have been written on Windows or macOS: backslashes, any case, a drive.

    It lists each folder at most once.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, written: str) -> Path:
        """The file, or the path as it was written if there is none."""
        if os.path.exists(self._folder / written):  # noqa: PTH110 - Path.exists raises on a name that is too long
            return self._folder / written
        windows = PureWindowsPath(written)
        parts = windows.parts[1:] if windows.anchor else windows.parts
        # Under a drive letter, the data set's own folder is somewhere along the path.
        for start in range(len(parts)) if windows.drive else (0,):
            candidate = Path("/") if windows.root and not windows.drive else self._folder
            for part in parts[start:]:
                candidate = self._child(candidate, part)
            if os.path.isfile(candidate):  # noqa: PTH113
                return candidate
        return self._folder / written

    def _child(self, folder: Path, name: str) -> Path:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for entry in _names_in(folder):
                listing.setdefault(_caseless(entry), []).append(entry)
        matches = self._listings[folder].get(_caseless(name), [])
        return folder / (matches[0] if len(matches) == 1 else name)


def _described(folder: Path, skipped: Mapping[str, Sequence[Path]]) -> str:
    phrases = []
    for reason, paths in skipped.items():
        examples = [str(path.relative_to(folder)) for path in sorted(paths)[:_EXAMPLES]]
        if examples:
            phrases.append(f"{len(paths):,} {reason} ({', '.join(examples)}{', ...' * (len(paths) > _EXAMPLES)})")
    return "; ".join(phrases)


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - only the names are wanted
    except OSError:
        return []


def _caseless(name: str) -> str:
    # macOS may store an accent apart from its letter.
    return unicodedata.normalize("NFD", name).casefold()


def _is_litter(name: str) -> bool:
    return name.lower() in _LITTER or name.startswith("._")


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and not _is_litter(name)


def _is_image(file: Path) -> bool:
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if file.suffix.lower() in _TEXT_SUFFIXES or not file.is_file():
        return False
    try:
        with file.open("rb") as stream:
            return has_image_signature(stream.read(12))
    except OSError:
        return False
