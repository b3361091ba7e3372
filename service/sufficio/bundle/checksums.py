"""A bundle's SHA256SUMS, by which a copy from a store is known to be whole. `sha256sum -c` reads it too.

It lists the weights and graphs. The manifest and the references are left out, since people and `calibrate` change them.
"""

import hashlib
import re
from pathlib import Path

from sufficio.errors import BundleError

CHECKSUMS_FILE = "SHA256SUMS"


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_checksums(folder: Path) -> None:
    """A remote model's bundle has no weights, and gets no such file."""
    files = sorted([*folder.glob("*.onnx"), *folder.glob("*.safetensors")])
    if files:
        (folder / CHECKSUMS_FILE).write_bytes("".join(f"{sha256_of(file)}  {file.name}\n" for file in files).encode())


def parse_checksums(content: bytes) -> dict[str, str]:
    """Each listed file's hash, by its name."""
    lines = content.decode("utf-8-sig", "replace").strip().splitlines()
    matches = [match for line in lines if (match := re.fullmatch(r"([0-9a-fA-F]{64}) [ *](?:\./)?(.+)", line))]
    if not lines or len(matches) < len(lines):
        raise BundleError(f"its {CHECKSUMS_FILE} is damaged or cut short; upload the whole bundle again")
    return {match[2]: match[1].lower() for match in matches}
