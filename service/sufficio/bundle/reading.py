"""Opens a bundle."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from sufficio.bundle.backgrounds import StoredBackgrounds, read_backgrounds
from sufficio.bundle.formats import refuse_newer_format
from sufficio.bundle.manifest import FORMAT_VERSION, Manifest, describe_errors
from sufficio.errors import BundleError, InvalidInputError
from sufficio.urls import as_url, why_not_a_url

MANIFEST_FILE = "manifest.json"
MODEL_FILE = "model.onnx"
PARSER_FILE = "parser.onnx"
PROXY_FILE = "proxy.onnx"
HEAD_FILE = "head.safetensors"
TUNED_FILE = "tuned.safetensors"
# Named by the model's version, so that one left behind by an earlier release's export is never used.
EARLY_LAYERS_FILES = "early-layers-*.onnx"
# These describe one model, so none outlives the bundle's replacement.
EXPORTED_FILES = (MANIFEST_FILE, MODEL_FILE, PARSER_FILE, PROXY_FILE, HEAD_FILE, TUNED_FILE)


@dataclass(frozen=True)
class Bundle:
    """A model's folder, opened. `version` covers all that changes a prediction, and `proxy_hash` the proxy."""

    folder: Path
    manifest: Manifest
    version: str
    proxy_hash: str
    backgrounds: StoredBackgrounds | None = None

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def early_layers_file(self) -> Path:
        return self.folder / EARLY_LAYERS_FILES.replace("*", self.version)

    def read_early_layers(self) -> bytes:
        """What to append to the model's file for its early layers' output. It is empty if the bundle has none."""
        return self.early_layers_file.read_bytes() if self.early_layers_file.is_file() else b""

    def refuse_multi_label(self, work: str) -> None:
        if self.manifest.multi_label:
            raise InvalidInputError(
                f"{self.name} is multi-label, and {work} needs one class for each image; export the label that "
                "matters as a binary model"
            )


def open_bundle(path: str | os.PathLike[str], *, with_backgrounds: bool = True) -> Bundle:
    if as_url(path):
        raise BundleError(why_not_a_url(path))
    # Not resolved: a symbolic link's own name is the model's.
    folder = Path(os.path.abspath(path))  # noqa: PTH100
    if not (folder / MANIFEST_FILE).is_file():
        problem = f"it has no {MANIFEST_FILE}" if folder.is_dir() else "there is no such folder"
        raise BundleError(f"{path} is not a bundle: {problem}. Make one with `sufficio export`")
    manifest = _read_manifest(folder / MANIFEST_FILE)
    needs = {MODEL_FILE: not manifest.remote, PARSER_FILE: manifest.regions.parser, PROXY_FILE: manifest.proxy}
    for name, is_needed in needs.items():
        if is_needed and not (folder / name).is_file():
            raise BundleError(f"{path} has no {name}; copy the whole bundle, or export it again")
    proxy_hash = _hash_of(folder / PROXY_FILE).hexdigest()[:8] if manifest.proxy else ""
    backgrounds = read_backgrounds(folder, manifest) if with_backgrounds else None
    return Bundle(folder, manifest, _version(folder / MODEL_FILE, manifest), proxy_hash, backgrounds)


def earlier_manifest(folder: Path) -> Manifest | None:
    """The manifest of a bundle that is about to be replaced, if it can be read."""
    try:
        return _read_manifest(folder / MANIFEST_FILE)
    except (BundleError, OSError):
        return None


def _read_manifest(file: Path) -> Manifest:
    try:
        fields = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{file} is not valid JSON: {error}. Mend it, or export again") from error
    refuse_newer_format(fields, FORMAT_VERSION, file)
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise BundleError(f"{file}: {describe_errors(error)}. Mend it, or export again") from error


def _version(model_file: Path, manifest: Manifest) -> str:
    if manifest.remote:
        digest = hashlib.sha256(manifest.remote.model_dump_json(exclude={"connection"}, exclude_defaults=True).encode())
    else:
        digest = _hash_of(model_file)
    # Defaults are left out, so that a field added later does not change a stored bundle's version.
    settings = manifest.model_dump(include={"preprocessing", "threshold", "label_thresholds"}, exclude_defaults=True)
    digest.update(json.dumps(settings, sort_keys=True).encode())
    return digest.hexdigest()[:12]


def _hash_of(file: Path) -> "hashlib._Hash":
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256")
