"""Private copies of the bundles being served, from which the workers load them.

So all workers hold the same model, and one that is replaced gets what is being served, whatever has since become of the
bundle's own folder.
"""

import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from sufficio.bundle.backgrounds import BACKGROUNDS_FOLDER
from sufficio.bundle.reading import EXPORTED_FILES, Bundle
from sufficio.bundle.references import reference_files
from sufficio.errors import SetupError


class BundleCopies:
    """Its folder is locked while it is in use. Making one also removes those that killed servers have left."""

    def __init__(self) -> None:
        # With the host's name, since a lock on a network's folder may not be seen from another.
        stem = f"sufficio-workers-{socket.gethostname()}"
        try:
            self.root = Path(tempfile.mkdtemp(prefix=f"{stem}-"))
        except OSError as error:
            raise _no_room("the bundles", error) from error
        import fcntl

        # systemd-tmpfiles spares a locked folder, however old its files are.
        self._lock = os.open(self.root, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            for folder in self.root.parent.iterdir():
                if folder.name.rpartition("-")[0] == stem:
                    _remove_if_abandoned(folder)

    def add(self, key: int, bundle: Bundle) -> Path:
        """Copies a bundle to a folder of the same name. Other files that its owner keeps beside it are left out."""
        source, copy = bundle.folder, self.root / str(key) / bundle.name
        exported, backgrounds = (source / name for name in EXPORTED_FILES), (source / BACKGROUNDS_FOLDER).glob("[!.]*")
        for file in filter(Path.is_file, (*exported, bundle.early_layers_file, *backgrounds, *reference_files(source))):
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


def _remove_if_abandoned(folder: Path) -> None:
    """When a container is killed, no process is left to clear up, and its /tmp is there again at the restart."""
    import fcntl

    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            # An empty one may be of a server that is just about to lock it.
            if os.fstat(descriptor).st_uid == os.geteuid() and any(folder.iterdir()):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
        finally:
            os.close(descriptor)


def _no_room(what: str, error: OSError) -> SetupError:
    return SetupError(f"cannot copy {what} for the workers: {error.strerror}; point TMPDIR at a folder with room")
