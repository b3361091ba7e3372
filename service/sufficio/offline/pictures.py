"""Saves each audit's mask, overlay and evidence, under a name of its own."""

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
_BACKGROUND = "-background"


class PictureWriter:
    def __init__(
        self, rows: Sequence[Row], masks: Path | None, overlays: Path | None, evidence: Path | None = None
    ) -> None:
        self.masks, self.overlays, self.evidence = masks, overlays, evidence
        folders = [folder.resolve() for folder in (masks, overlays, evidence) if folder]
        if len(set(folders)) < len(folders):
            raise InvalidInputError("two of --masks, --overlays and --evidence name one folder; give each its own")
        for folder in folders:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InvalidInputError(f"cannot make the folder {folder}: {error.strerror}") from error
        # Only our own pictures are written over, and not even those if they are inputs.
        inputs = {path.resolve() for row in rows for path in (row.file, row.mask) if path and folders}
        present = (file for folder in folders for file in folder.iterdir() if file.suffix.lower() == ".png")
        taken = {file.stem.casefold() for file in present if file in inputs or not _is_ours(file)}
        self._names = _distinct([row.file.stem for row in rows], taken, ("", _BACKGROUND) if evidence else ("",))

    def save(self, index: int, file: Path, audit: Audit) -> dict[str, str]:
        """Saves one audit's pictures, and returns the paths written, under keys such as `mask_file`."""
        written, name = {}, self._names[index]
        if self.masks and audit.mps.mask is not None:
            written["mask_file"] = str(self.masks / f"{name}.png")
            _save(Image.fromarray(audit.mps.mask).convert("L"), written["mask_file"])
        if self.overlays:
            written["overlay_file"] = str(self.overlays / f"{name}.png")
            _save(draw_overlay(file, audit), written["overlay_file"])
        if self.evidence and audit.mps.area is not None:
            if audit.mps.evidence is None or audit.mps.evidence_background is None:
                raise InvalidInputError("this server sends no evidence; upgrade it")
            written["evidence_file"] = str(self.evidence / f"{name}.png")
            written["evidence_background_file"] = str(self.evidence / f"{name}{_BACKGROUND}.png")
            _save(Image.fromarray(audit.mps.evidence), written["evidence_file"])
            _save(Image.fromarray(audit.mps.evidence_background), written["evidence_background_file"])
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


def _distinct(stems: Sequence[str], taken: set[str], endings: Sequence[str]) -> list[str]:
    """A name for each stem that is free with each of the `endings`: repeats get -2, -3 and so on.

    Case is ignored, as some file systems do.
    """

    def is_free(name: str) -> bool:
        return taken.isdisjoint(f"{name}{ending}".casefold() for ending in endings)

    own = {stem.casefold() for stem in stems}
    numbers: dict[str, Iterable[int]] = {}
    names = []
    for stem in stems:
        name = stem
        if not is_free(stem):
            numbered = (f"{stem}-{n}" for n in numbers.setdefault(stem.casefold(), itertools.count(2)))
            name = next(new for new in numbered if is_free(new) and new.casefold() not in own)
        taken.update(f"{name}{ending}".casefold() for ending in endings)
        names.append(name)
    return names
