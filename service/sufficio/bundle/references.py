"""A bundle's references: one JSON file for each search id."""

import hashlib
import json
import os
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from sufficio.audit.reference import Reference
from sufficio.bundle.manifest import describe_errors
from sufficio.bundle.reading import Bundle
from sufficio.errors import BundleError

FORMAT_VERSION = 1
REFERENCES_FOLDER = "references"


class _Document(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: Literal[1]
    reference: Reference


@dataclass(frozen=True)
class StoredReference:
    reference: Reference
    text: str

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]


def reference_files(bundle_folder: Path) -> list[Path]:
    return sorted((bundle_folder / REFERENCES_FOLDER).glob("[!.]*.json"))


def references_for(bundle: Bundle) -> dict[str, StoredReference]:
    """By search id. Those of other model versions, which an export leaves behind, do not count."""
    stored = map(_read_reference, reference_files(bundle.folder))
    return {each.reference.search_id: each for each in stored if each.reference.model_version == bundle.version}


def _read_reference(file: Path) -> StoredReference:
    try:
        return parse_reference(file.read_text(encoding="utf-8-sig"), str(file))
    except (OSError, UnicodeError) as error:
        raise BundleError(f"cannot read {file}: {error}. Delete it, and run `sufficio calibrate` again") from error


def parse_reference(text: str, origin: str) -> StoredReference:
    fix = "Delete it, and run `sufficio calibrate` again"
    try:
        fields = json.loads(text)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise BundleError(
                f"{origin} has format version {version}, and this Sufficio reads up to {FORMAT_VERSION}; upgrade it"
            )
        return StoredReference(_Document.model_validate(fields).reference, text)
    except ValidationError as error:
        raise BundleError(f"{origin} is not a reference: {describe_errors(error)}. {fix}") from error
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{origin} is not valid JSON: {error}. {fix}") from error


def write_reference(bundle_folder: Path, reference: Reference) -> Path:
    """Replaces the search id's reference in one step."""
    file = bundle_folder / REFERENCES_FOLDER / f"{reference.search_id}.json"
    staging = file.with_name(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        file.parent.mkdir(exist_ok=True)
        with staging.open("w", encoding="utf-8") as stream:
            stream.write(_Document(format_version=1, reference=reference).model_dump_json() + "\n")
            stream.flush()
            os.fsync(stream.fileno())
        staging.replace(file)
    except OSError as error:
        raise BundleError(f"cannot write {file}: {error.strerror}. Calibrate a writable copy of the bundle") from error
    finally:
        if staging.exists():
            staging.unlink()
    return file
