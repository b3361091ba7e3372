"""The references that a bundle had before its current ones, in a folder that no server reads."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from sufficio.bundle.manifest import describe_errors
from sufficio.bundle.reading import open_bundle
from sufficio.errors import BundleError
from sufficio.files import write_atomically

HISTORY_FOLDER = "earlier-references"
MOST_KEPT = 20


class KeptReference(BaseModel):
    """A replaced reference's file as `text`, with the bundle's `baseline` and `proxy_hash` when it was replaced."""

    format_version: Literal[1] = 1
    replaced: datetime
    baseline: str
    proxy_hash: str
    text: str


def history_files(bundle_folder: Path) -> list[Path]:
    """The last to be replaced comes first. Files are named NUMBER-ID, since a copy or a clock may upset their times."""
    return sorted((bundle_folder / HISTORY_FOLDER).glob(f"{'[0-9]' * 6}-*.json"), reverse=True)


def read_kept(file: Path) -> KeptReference:
    try:
        return KeptReference.model_validate_json(file.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise BundleError(f"{file} is damaged, or from a later release: {describe_errors(error)}") from error
    except (OSError, UnicodeError) as error:
        raise BundleError(f"cannot read {file}: {error}") from error


def keep_reference(bundle_folder: Path, reference_id: str, text: str) -> None:
    bundle, files = open_bundle(bundle_folder, with_backgrounds=False), history_files(bundle_folder)
    kept = KeptReference(
        replaced=datetime.now(UTC).replace(microsecond=0),
        baseline=bundle.manifest.audit.baseline,
        proxy_hash=bundle.proxy_hash,
        text=text,
    )
    number = int(files[0].name[:6]) + 1 if files else 1
    (bundle_folder / HISTORY_FOLDER).mkdir(exist_ok=True)
    write_atomically(
        bundle_folder / HISTORY_FOLDER / f"{number:06d}-{reference_id}.json", kept.model_dump_json().encode() + b"\n"
    )


def prune_history(bundle_folder: Path, current_id: str) -> None:
    """Deletes all but the newest `MOST_KEPT`, along with repeats and any copy of the current reference."""
    wanted = {current_id}
    for file in history_files(bundle_folder):
        reference_id = file.stem.partition("-")[2]
        if reference_id in wanted or len(wanted) > MOST_KEPT:
            file.unlink(missing_ok=True)
        else:
            wanted.add(reference_id)
