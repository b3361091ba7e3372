"""A bundle's references: one JSON file for each search id."""

import hashlib
import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from sufficio.audit.reference import Reference
from sufficio.bundle.checksums import relist_early_layers
from sufficio.bundle.formats import refuse_newer_format
from sufficio.bundle.manifest import describe_errors
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.reference_history import keep_reference, prune_history
from sufficio.errors import BundleError
from sufficio.files import write_atomically

FORMAT_VERSION = 2
REFERENCES_FOLDER = "references"


class _Document(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: Literal[1, 2]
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
    """A bundle's references by search id, without those that an export has left behind for other model versions."""
    stored = map(read_reference, reference_files(bundle.folder))
    return {each.reference.search_id: each for each in stored if each.reference.model_version == bundle.version}


def read_reference(file: Path) -> StoredReference:
    try:
        return parse_reference(file.read_text(encoding="utf-8-sig"), str(file))
    except (OSError, UnicodeError) as error:
        raise BundleError(f"cannot read {file}: {error}. Delete it, and run `sufficio calibrate` again") from error


def parse_reference(text: str, origin: str) -> StoredReference:
    fix = "Delete it, and run `sufficio calibrate` again"
    try:
        fields = json.loads(text)
        refuse_newer_format(fields, FORMAT_VERSION, origin)
        return StoredReference(_Document.model_validate(fields).reference, text)
    except ValidationError as error:
        raise BundleError(f"{origin} is not a reference: {describe_errors(error)}. {fix}") from error
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{origin} is not valid JSON: {error}. {fix}") from error


def write_reference(bundle_folder: Path, reference: Reference) -> Path:
    """Replaces the search id's reference in one step, and keeps the earlier one."""
    # A new reference was measured with the early layers that the bundle has now.
    relist_early_layers(bundle_folder)
    return install_reference(bundle_folder, StoredReference(reference, _to_document(reference).decode()))


def install_reference(bundle_folder: Path, stored: StoredReference) -> Path:
    """As `write_reference`, for one that has its text, and so its id, already."""
    search_id = stored.reference.search_id
    file = bundle_folder / REFERENCES_FOLDER / f"{search_id}.json"
    # A search has one reference, whether or not its id has the proxy's hash.
    superseded = [
        other
        for other in reference_files(bundle_folder)
        if other.stem in (search_id, without_proxy_hash(search_id)) or without_proxy_hash(other.stem) == search_id
    ]
    try:
        file.parent.mkdir(exist_ok=True)
        for other in superseded:
            _keep_if_readable(bundle_folder, other)
        write_atomically(file, stored.text.encode())
        for other in set(superseded) - {file}:
            other.unlink(missing_ok=True)
        prune_history(bundle_folder, stored.id)
    except OSError as error:
        raise BundleError(f"cannot write {file}: {error.strerror}. Use a writable copy of the bundle") from error
    return file


def _keep_if_readable(bundle_folder: Path, file: Path) -> None:
    try:
        earlier = read_reference(file)
    except BundleError:
        # It could never be restored, and must not stand in the way of its replacement.
        return
    keep_reference(bundle_folder, earlier.id, earlier.text)


def without_proxy_hash(search_id: str) -> str:
    """A search id as it was written before ids covered the proxy's contents."""
    return re.sub(r"(?<=-proxy)-\w+$", "", search_id)


def omits_proxy_hash(search_id: str, references: Collection[str]) -> bool:
    """Whether a bundle with these references keeps a search's id without the proxy's hash, so that they still match."""
    has_earlier_ids = any(each.endswith("-proxy") for each in references)
    return without_proxy_hash(search_id) in references or (has_earlier_ids and search_id not in references)


def keep_references_from_new_proxy(old_folder: Path, new_folder: Path) -> None:
    """Before a bundle is replaced, ties its references that have no proxy hash to the proxy that they were made on."""
    for file in reference_files(old_folder):
        # What cannot be read matches nothing, and is carried over as it is.
        with suppress(BundleError):
            reference = read_reference(file).reference
            if not reference.search_id.endswith("-proxy"):
                continue
            old, new = open_bundle(old_folder), open_bundle(new_folder)
            if old.version == new.version and old.proxy_hash != new.proxy_hash:
                (new_folder / REFERENCES_FOLDER).mkdir(exist_ok=True)
                tied = replace(reference, search_id=f"{reference.search_id}-{old.proxy_hash or 'unknown'}")
                (new_folder / REFERENCES_FOLDER / file.name).write_bytes(_to_document(tied))


def _to_document(reference: Reference) -> bytes:
    return _Document(format_version=2, reference=reference).model_dump_json().encode() + b"\n"
