"""Saves each audit's mask and overlay, under a name of its own."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sufficio.auditing.request import Audit
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.offline.overlay import draw_overlay

_SOFTWARE = "Sufficio"


class PictureWriter:
    def __init__(self, rows: Sequence[Row], masks: Path | None, overlays: Path | None) -> None:
        self.masks, self.overlays = masks, overlays
        folders = [folder.resolve() for folder in (masks, overlays) if folder]
        if len(set(folders)) < len(folders):
            raise InvalidInputError("--masks and --overlays name one folder; give each its own")
        for folder in folders:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InvalidInputError(f"cannot make the folder {folder}: {error.strerror}") from error
        # Only our own pictures are written over, and not even those if they are inputs.
        inputs = {path.resolve() for row in rows for path in (row.file, row.mask) if path and folders}
        present = (file for folder in folders for file in folder.iterdir() if file.suffix.lower() == ".png")
        taken = {file.stem.casefold() for file in present if file in inputs or not _is_ours(file)}
        self._names = _distinct([row.file.stem for row in rows], taken)

    def save(self, index: int, file: Path, audit: Audit) -> dict[str, str]:
        """Saves one audit's mask and overlay, and returns the paths written, as `mask_file` and `overlay_file`."""
        written = {}
        if self.masks and audit.mps.mask is not None:
            written["mask_file"] = str(self.masks / self._names[index])
            _save(Image.fromarray(audit.mps.mask).convert("L"), written["mask_file"])
        if self.overlays:
            written["overlay_file"] = str(self.overlays / self._names[index])
            _save(draw_overlay(file, audit), written["overlay_file"])
        return written


def _save(picture: Image.Image, path: str) -> None:
    notes = PngInfo()
    notes.add_text("Software", _SOFTWARE)
    picture.save(path, pnginfo=notes)


def _is_ours(file: Path) -> bool:
    try:
        with Image.open(file, formats=["PNG"]) as picture:
            return picture.info.get("Software") == _SOFTWARE
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _distinct(stems: Sequence[str], taken: set[str]) -> list[str]:
    """A distinct file name for each stem: repeats get -2, -3 and so on. Case is ignored, as some file systems do."""
    own = {stem.casefold() for stem in stems}
    numbers: dict[str, Iterable[int]] = {}
    names = []
    for stem in stems:
        name = stem
        if stem.casefold() in taken:
            numbered = (f"{stem}-{n}" for n in numbers.setdefault(stem.casefold(), itertools.count(2)))
            name = next(new for new in numbered if new.casefold() not in taken and new.casefold() not in own)
        taken.add(name.casefold())
        names.append(f"{name}.png")
    return names
