"""Refuses a stored file whose format is newer than this release."""

from pathlib import Path

from sufficio.errors import BundleError


def refuse_newer_format(fields: object, newest: int, origin: Path | str) -> None:
    """`fields` is the parsed file. A missing or malformed version is left to the file's own validation."""
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > newest:
        raise BundleError(f"{origin} has format version {version}, and this Sufficio reads up to {newest}; upgrade it")
