"""Finds the images of logged audits: in the log, or among the user's own copies."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import open_image, read_image_file
from sufficio.inputs.folders import find_images, tell_of_skipped
from sufficio.inputs.hashes import ImageKind, ImageName
from sufficio.log.database import LogDatabase
from sufficio.log.queries import read_image
from sufficio.progress import track

NO_IMAGES_ADVICE = (
    "start the server with --log-images sample (or --log-images originals, for every one), "
    "or name a folder of your own copies with --images"
)


class LoggedImages:
    def __init__(self, database: LogDatabase, wanted: Iterable[ImageName], folder: Path | None) -> None:
        self._database = database
        self.copies = _find_copies(folder, set(wanted)) if folder else {}

    def read(self, image_hash: str) -> bytes | None:
        if image_hash in self.copies:
            return read_image_file(self.copies[image_hash])
        return read_image(self._database, image_hash)


def _find_copies(folder: Path, wanted: set[ImageName]) -> dict[str, Path]:
    if not folder.is_dir():
        raise InvalidInputError(f"--images is {folder}, which is not a folder")
    hashes = {name.hash for name in wanted if name.kind != ImageKind.TENSOR}
    any_sent_as_pixels = any(name.kind == ImageKind.PIXELS for name in wanted)
    found: dict[str, Path] = {}
    unreadable = []
    for file in track(find_images(folder), "Finding images"):
        try:
            data = read_image_file(file)
            names = {ImageName.of(data).hash}
            if any_sent_as_pixels and not names & hashes:
                picture = open_image(data).decode()[0]
                names |= {ImageName.of(np.asarray(each)).hash for each in (picture, picture.convert("RGB"))}
            found |= dict.fromkeys(names & hashes, file)
        except InvalidInputError:
            unreadable.append(file)
        if len(found) == len(hashes):
            break
    tell_of_skipped(folder, {"damaged or too large": unreadable})
    return found
