"""Decides whether the files that came from a store are a whole bundle."""

import re
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from sufficio.audit.settings import Baseline
from sufficio.bundle.backgrounds import INDEX_FILE
from sufficio.bundle.checksums import CHECKSUMS_FILE, MANIFEST_FIELDS, fields_hash, parse_checksums, sha256_of
from sufficio.bundle.reading import EXPORTED_FILES, MANIFEST_FILE, MODEL_FILE, PARSER_FILE, PROXY_FILE, open_bundle
from sufficio.bundle.references import references_for
from sufficio.errors import BundleError

_OTHER_FILES = re.compile(r"early-layers-\w+\.onnx|references/[^./\\][^/\\]*\.json|backgrounds/[0-9a-f]{12}\.png")
# The numbers of the fields `graph` and `opset_import`, which every ONNX model has.
_ONNX_FIELDS = {7, 8}
_UPLOAD = "Upload the whole bundle again, or wait for an upload that is under way"


def is_bundle_file(name: str) -> bool:
    """Whether serving may need a file with this path in a bundle. No such path leads out of the bundle."""
    return name in (*EXPORTED_FILES, CHECKSUMS_FILE, INDEX_FILE) or bool(_OTHER_FILES.fullmatch(name))


def verify_bundle(folder: Path, url: str) -> None:
    try:
        _verify(folder)
    except BundleError as error:
        reason = str(error).replace(f"{folder}/", "").replace(str(folder), "it")
        raise BundleError(f"{url} is not a whole bundle: {reason}") from None


def _verify(folder: Path) -> None:
    if not (folder / MANIFEST_FILE).is_file():
        raise BundleError(f"it has no {MANIFEST_FILE}. {_UPLOAD}")
    file = folder / CHECKSUMS_FILE
    checksums = parse_checksums(file.read_bytes()) if file.is_file() else {}
    for name, digest in checksums.items():
        if is_bundle_file(name) and (folder / name).is_file() and sha256_of(folder / name) != digest:
            raise BundleError(
                f"its {name} is not the file that its {CHECKSUMS_FILE} lists, so it is damaged or from another "
                f"export. {_UPLOAD}. If you changed that file on purpose, correct or delete {CHECKSUMS_FILE}"
            )
    for name in (MODEL_FILE, PROXY_FILE, PARSER_FILE):
        if name not in checksums and (folder / name).is_file() and not _is_whole_onnx(folder / name):
            raise BundleError(f"its {name} is cut short, or is not an ONNX model. {_UPLOAD}")
    bundle = open_bundle(folder)
    if checksums.get(MANIFEST_FIELDS) not in (None, fields_hash(bundle.manifest)):
        raise BundleError(
            f"its {MANIFEST_FILE} has other labels, preprocessing, graph or source than its model was exported with. "
            f"{_UPLOAD}. If you edited it on purpose, delete the line {MANIFEST_FIELDS} from {CHECKSUMS_FILE}"
        )
    references_for(bundle)
    needs = {
        bundle.early_layers_file.name: bundle.early_layers_file.name in checksums,
        INDEX_FILE: bundle.manifest.audit.baseline is Baseline.RIVAL,
    }
    for name, is_needed in needs.items():
        if is_needed and not (folder / name).is_file():
            raise BundleError(f"it has no {name}. {_UPLOAD}")


def _is_whole_onnx(file: Path) -> bool:
    """All that can be told of a file with no checksum. It reads only the outer fields, so it needs no `onnx`."""
    try:
        fields = UnknownFieldSet(Empty.FromString(file.read_bytes()))
    except DecodeError:
        return False
    return {fields[index].field_number for index in range(len(fields))} >= _ONNX_FIELDS
