"""Writes logged audits as a data set."""

import csv
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import open_image
from sufficio.inputs.hashes import ImageKind, ImageName
from sufficio.inputs.text_files import guard
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.images import LoggedImages, Progress
from sufficio.log.queries import Condition, nothing_matches, read_audits

WITHOUT_IMAGES = "without_images.csv"

_COPIED = (
    "request_id", "source", "model", "version", "search_id", "class_index", "probability", "margin", "flagged",
    "error_risk", "status", "area", "coarse_area", "percentile", "image_hash",
)  # fmt: skip
_HEADER = ("file", "label", "predicted", "time", *_COPIED)


@dataclass(frozen=True)
class Exported:
    with_images: int
    labelled: int
    without_images: int


def export_audits(
    database: LogDatabase,
    conditions: Sequence[Condition],
    limit: int | None,
    own_copies: Path | None,
    folder: Path,
    progress: Progress,
) -> Exported:
    """The folder appears whole or not at all. `label` is only ever a true label, never the prediction."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir()) or folder.samefile(".")):
        raise InvalidInputError(f"{folder} is in use; name a new folder")
    wanted = {
        ImageName(ImageKind(a.image_kind), a.image_hash) for a, _ in read_audits(database, conditions, limit=limit)
    }
    if not wanted:
        raise nothing_matches(database)
    images = LoggedImages(database, wanted, own_copies, progress)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        staging = Path(scratch, "export")
        (staging / "images").mkdir(parents=True)
        exported = _write(read_audits(database, conditions, limit=limit), images, staging)
        staging.replace(folder)
    return exported


def _write(audits: Iterable[tuple[LoggedAudit, str | None]], images: LoggedImages, folder: Path) -> Exported:
    files: dict[str, str] = {}
    with_images = labelled = without_images = 0
    # The byte order mark tells Excel that this is UTF-8.
    with (
        (folder / "labels.csv").open("w", encoding="utf-8-sig", newline="") as first,
        (folder / WITHOUT_IMAGES).open("w", encoding="utf-8-sig", newline="") as second,
    ):
        complete, incomplete = csv.writer(first), csv.writer(second)
        complete.writerow(_HEADER)
        incomplete.writerow(_HEADER[1:])
        for audit, label in audits:
            if audit.image_hash not in files:
                files[audit.image_hash] = _save(images.read(audit.image_hash), audit.image_hash, folder)
            values = (label, audit.label, audit.time.isoformat(), *(getattr(audit, name) for name in _COPIED))
            cells = [guard(value) if isinstance(value, str) else value for value in values]
            if files[audit.image_hash]:
                complete.writerow([files[audit.image_hash], *cells])
                with_images, labelled = with_images + 1, labelled + (label is not None)
            else:
                incomplete.writerow(cells)
                without_images += 1
    if not without_images:
        (folder / WITHOUT_IMAGES).unlink()
    return Exported(with_images, labelled, without_images)


def _save(data: bytes | None, image_hash: str, folder: Path) -> str:
    if data is None:
        return ""
    file_format = (open_image(data).picture.format or "").lower()
    name = f"images/{image_hash[:24]}.{'jpg' if file_format in ('jpeg', 'mpo') else file_format}"
    (folder / name).write_bytes(data)
    return name
