"""What every kind of store offers: a file's size and version, a folder's files, and a download."""

import errno
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from sufficio.errors import BundleError, SetupError, SufficioError, UnavailableError, first_line

MAX_BYTES = 8 * 10**9
# For the answer about one file, with all of a driver's retries.
STAT_SECONDS = 15


class AccessDeniedError(BundleError):
    """A store refuses our credentials, or we have none."""


@dataclass(frozen=True)
class RemoteFile:
    """A file in a store. `version` differs once its content does, and `size` is None if the store does not say."""

    key: PurePosixPath
    size: int | None
    version: str


class Store(ABC):
    """A bucket or a web server, read through fsspec. No error of its methods shows a URL's secrets.

    `root` is its URL, fit to show. `identity` differs between stores that may hold different files under one key.
    """

    access_advice: str

    def __init__(self, filesystem: Any, root: str, identity: str) -> None:
        self._filesystem, self.root, self.identity = filesystem, root, identity

    @abstractmethod
    def stat(self, key: PurePosixPath) -> RemoteFile | None:
        """None if there is no such file."""

    @abstractmethod
    def files_under(self, key: PurePosixPath) -> list[RemoteFile]:
        """The files in a folder, at any depth."""

    @abstractmethod
    def _address(self, key: PurePosixPath) -> str:
        """What fsspec calls a file. It may hold secrets."""

    def url(self, key: PurePosixPath) -> str:
        return "/".join((self.root, *key.parts))

    def download(self, file: RemoteFile, target: Path) -> None:
        from fsspec.callbacks import Callback

        def stop_if_too_large(size: int | None, value: int, **_: object) -> None:
            check_size(self.url(file.key), max(size or 0, value))

        with self._explained(file.key):
            callback = Callback(hooks={"limit": stop_if_too_large})
            self._filesystem.get_file(self._address(file.key), str(target), callback=callback)
        if file.size not in (None, size := target.stat().st_size):
            raise UnavailableError(
                f"{self.url(file.key)} came with {size:,} bytes, where the store had said {file.size:,}. It was cut "
                "short, or is being replaced; try again"
            )

    def read(self, file: RemoteFile) -> bytes:
        """For a small file."""
        with self._explained(file.key):
            return bytes(self._filesystem.cat_file(self._address(file.key)))

    @contextmanager
    def _explained(self, key: PurePosixPath) -> Iterator[None]:
        """Turns a driver's error into ours. It is not kept as the cause, since it may quote a signed URL."""
        try:
            yield
        except SufficioError:
            raise
        except Exception as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise SetupError(
                    f"there is no room for {self.url(key)}; point XDG_CACHE_HOME at a folder with room"
                ) from None
            reason = self._reason(error)
            if self._is_denial(error):
                raise AccessDeniedError(f"may not read {self.url(key)} ({reason}); {self.access_advice}") from None
            raise UnavailableError(
                f"cannot read {self.url(key)} ({reason}); check the address, and that the store is up"
            ) from None

    def _is_denial(self, error: Exception) -> bool:
        return isinstance(error, PermissionError)

    def _reason(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return "it has just gone"
        if isinstance(error, TimeoutError):
            return "no answer in time"
        return re.sub(r'(?<=://)[^/\s]*@|\?[^\s"]*', "", first_line(error))


def check_size(url: str, size: int) -> None:
    if size > MAX_BYTES:
        raise BundleError(f"{url} takes over {MAX_BYTES / 1e9:g} GB, which is the limit for a model from a store")


def is_plain(key: PurePosixPath) -> bool:
    """Whether a key can be a path in the cache without leading out of it."""
    return not key.is_absolute() and ".." not in key.parts and not re.search(r"[\0\\]", str(key))
