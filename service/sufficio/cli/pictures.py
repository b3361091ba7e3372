"""Saves each audit's mask and overlay, under a name of its own."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from sufficio.cli.overlay import draw_overlay, mask_picture
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio_client.v1 import audit_pb2 as pb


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
        # An input that lies in an output folder must not be written over.
        inputs = (path.resolve() for row in rows for path in (row.file, row.mask) if path and folders)
        taken = {path.stem.casefold() for path in inputs if path.parent in folders and path.suffix.lower() == ".png"}
        self._names = _distinct([row.file.stem for row in rows], taken)

    def save(self, index: int, file: Path, response: pb.AuditResponse) -> dict[str, str]:
        """Returns the paths written, as `mask_file` and `overlay_file`."""
        written = {}
        if self.masks and response.mps.HasField("mask"):
            written["mask_file"] = str(self.masks / self._names[index])
            mask_picture(response.mps.mask).save(written["mask_file"])
        if self.overlays:
            written["overlay_file"] = str(self.overlays / self._names[index])
            draw_overlay(file, response).save(written["overlay_file"])
        return written


def _distinct(stems: Sequence[str], taken: set[str]) -> list[str]:
    """The first of a name keeps it, and the rest get -2, -3 and so on. Some file systems ignore case."""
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
