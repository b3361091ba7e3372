"""Private copies of the bundles being served, from which the workers load them.

So all workers hold the same model, and one that is replaced gets what is being served, whatever has since become of the
bundle's own folder.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from sufficio.bundle.backgrounds import BACKGROUNDS_FOLDER
from sufficio.bundle.reading import Bundle
from sufficio.bundle.references import reference_files
from sufficio.errors import SetupError


class BundleCopies:
    def __init__(self) -> None:
        try:
            self.root = Path(tempfile.mkdtemp(prefix="sufficio-workers-"))
        except OSError as error:
            raise _no_room("the bundles", error) from error
        import fcntl

        # systemd-tmpfiles spares a locked folder, however old its files are.
        self._lock = os.open(self.root, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def add(self, key: int, bundle: Bundle) -> Path:
        """Copies a bundle's files, backgrounds and references to a folder of the same name."""
        source, copy = bundle.folder, self.root / str(key) / bundle.name
        found = (file for folder in (source, source / BACKGROUNDS_FOLDER) for file in folder.glob("[!.]*"))
        for file in filter(Path.is_file, (*found, *reference_files(source))):
            target = copy / file.relative_to(source)
            with file.open("rb") as reading:
                try:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as writing:
                        shutil.copyfileobj(reading, writing)
                except OSError as error:
                    raise _no_room(bundle.name, error) from error
        return copy

    def remove(self, key: int) -> None:
        shutil.rmtree(self.root / str(key), ignore_errors=True)

    def close(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        os.close(self._lock)


def _no_room(what: str, error: OSError) -> SetupError:
    return SetupError(f"cannot copy {what} for the workers: {error.strerror}; point TMPDIR at a folder with room")
