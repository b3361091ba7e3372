"""Writes logged audits as a data set."""

import csv
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sufficio.bundle.classes import Classes
from sufficio.errors import InvalidInputError
from sufficio.files import replacing
from sufficio.inputs.decoding import open_image
from sufficio.inputs.hashes import ImageKind, ImageName
from sufficio.inputs.text_files import guard
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.images import LoggedImages
from sufficio.log.labels import how_chosen
from sufficio.log.queries import AuditQuery, logged_classes, nothing_matches, read_audits

WITHOUT_IMAGES = "without_images.csv"

_COPIED = (
    "request_id", "source", "model", "version", "search_id", "class_index", "probability", "margin", "flagged",
    "error_risk", "status", "area", "coarse_area", "percentile", "image_hash",
)  # fmt: skip
_HEADER = ("file", "label", "predicted", "time", *_COPIED, "chosen")
_SUFFIXES = {"jpeg": "jpg", "mpo": "jpg", "heif": "heic"}


@dataclass(frozen=True)
class Exported:
    with_images: int
    labelled: int
    without_images: int


def export_audits(
    database: LogDatabase, query: AuditQuery, limit: int | None, own_copies: Path | None, folder: Path
) -> Exported:
    """Writes the folder whole or not at all. `label` is only ever a true label, never the prediction."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir()) or folder.samefile(".")):
        raise InvalidInputError(f"{folder} is in use; name a new folder")
    # The log is read once, since a server may be adding to it. The rows wait on disk while their images are found.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as rows:
        wanted, writer, classes = set(), csv.writer(rows), logged_classes(database)
        for audit, chosen in _with_how_chosen(database, read_audits(database, query, limit=limit)):
            wanted.add(ImageName(ImageKind(audit.image_kind), audit.image_hash))
            values = (
                audit.true_label,
                audit.answer(classes.get((audit.model, audit.version), Classes())),
                audit.time.isoformat(),
                *(getattr(audit, name) for name in _COPIED),
                chosen,
            )
            writer.writerow([guard(value) if isinstance(value, str) else value for value in values])
        if not wanted:
            raise nothing_matches(database)
        images = LoggedImages(database, wanted, own_copies)
        rows.seek(0)
        with replacing(folder.resolve()) as staging:
            (staging / "images").mkdir(parents=True)
            return _write(csv.reader(rows), images, staging)


def _with_how_chosen(database: LogDatabase, audits: Iterator[LoggedAudit]) -> Iterator[tuple[LoggedAudit, str | None]]:
    while page := list(islice(audits, 500)):
        chosen = how_chosen(database, [audit.request_id for audit in page if audit.true_label is not None])
        yield from ((audit, chosen.get((audit.request_id, audit.model))) for audit in page)


def _write(rows: Iterable[list[str]], images: LoggedImages, folder: Path) -> Exported:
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
        for cells in rows:
            label, *_, image_hash, _chosen = cells
            if image_hash not in files:
                files[image_hash] = _save(images.read(image_hash), image_hash, folder)
            if files[image_hash]:
                complete.writerow([files[image_hash], *cells])
                with_images, labelled = with_images + 1, labelled + bool(label)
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
    name = f"images/{image_hash[:24]}.{_SUFFIXES.get(file_format, file_format)}"
    (folder / name).write_bytes(data)
    return name
