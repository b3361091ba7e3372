"""The audits of a calibration under way, so that it resumes after an interruption."""

from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sufficio.audit.observation import Observation
from sufficio.bundle.references import REFERENCES_FOLDER
from sufficio.errors import BundleError

_LINE = TypeAdapter(tuple[str, Observation])


class Journal:
    """A hidden file in the bundle. The caller's keys must cover all that an audit depends on."""

    def __init__(self, bundle_folder: Path, search_id: str) -> None:
        self._file = bundle_folder / REFERENCES_FOLDER / f".{search_id}.journal"
        self.audits: dict[str, Observation] = {}
        try:
            self._file.parent.mkdir(exist_ok=True)
            with self._file.open("a+b") as stream:
                # Ends a line that a kill cut short.
                stream.write(b"\n")
                stream.seek(0)
                for line in stream:
                    with suppress(ValidationError):
                        self.audits.update([_LINE.validate_json(line)])
        except OSError as error:
            raise BundleError(
                f"cannot write in {bundle_folder}: {error.strerror}. Calibrate a writable copy of the bundle"
            ) from error

    def add(self, key: str, seen: Observation) -> None:
        self.audits[key] = seen
        with self._file.open("ab") as stream:
            stream.write(_LINE.dump_json((key, seen)) + b"\n")

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)
