"""A bundle's SHA256SUMS, by which a copy from a store is known to be whole, and all from one export.

It lists the weights and graphs as `sha256sum` does. A comment has the hash of the manifest's fields that describe them.
The other fields and the references are left out, since operators and `calibrate` change them.
"""

import hashlib
import json
import re
from fnmatch import fnmatch
from pathlib import Path

from sufficio.bundle.manifest import Manifest
from sufficio.bundle.reading import EARLY_LAYERS_FILES, earlier_manifest
from sufficio.errors import BundleError
from sufficio.files import write_atomically

CHECKSUMS_FILE = "SHA256SUMS"
MANIFEST_FIELDS = "manifest-fields"

_DESCRIBING = {"source", "preprocessing", "graph", "precision", "labels"}
_LINE = re.compile(rf"(?:# (?=\w+  {MANIFEST_FIELDS}$))?([0-9a-fA-F]{{64}}) [ *](?:\./)?(.+)")


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fields_hash(manifest: Manifest) -> str:
    # Defaults are left out, so that a field added later does not change a stored bundle's hash.
    fields = manifest.model_dump(include=_DESCRIBING, exclude_defaults=True)
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def write_checksums(folder: Path) -> None:
    """A remote model's bundle has no weights, and gets no such file."""
    files = sorted([*folder.glob("*.onnx"), *folder.glob("*.safetensors")])
    if files and (manifest := earlier_manifest(folder)):
        lines = [
            f"# {fields_hash(manifest)}  {MANIFEST_FIELDS}",
            *(f"{sha256_of(each)}  {each.name}" for each in files),
        ]
        (folder / CHECKSUMS_FILE).write_bytes("\n".join([*lines, ""]).encode())


def relist_early_layers(folder: Path) -> None:
    """Corrects the line of the one listed file that a calibration may rewrite or rename. The others stay."""
    if not (file := folder / CHECKSUMS_FILE).is_file():
        return
    try:
        lines = file.read_bytes().decode("utf-8-sig", "replace").strip().splitlines()
        kept = [line for line in lines if not fnmatch(line, f"*{EARLY_LAYERS_FILES}")]
        listed = [*kept, *(f"{sha256_of(each)}  {each.name}" for each in folder.glob(EARLY_LAYERS_FILES))]
        if kept and set(listed) != set(lines):
            write_atomically(file, "\n".join([*listed, ""]).encode())
    except OSError as error:
        raise BundleError(f"cannot write {file}: {error.strerror}. Use a writable copy of the bundle") from error


def parse_checksums(content: bytes) -> dict[str, str]:
    """Each listed file's hash by its name, and that of the manifest's fields under `MANIFEST_FIELDS`."""
    lines = content.decode("utf-8-sig", "replace").strip().splitlines()
    matches = [match for line in lines if (match := _LINE.fullmatch(line))]
    if not lines or len(matches) < len(lines):
        raise BundleError(f"its {CHECKSUMS_FILE} is damaged or cut short; upload the whole bundle again")
    return {match[2]: match[1].lower() for match in matches}
