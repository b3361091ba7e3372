"""Errors whose message names the cause and the fix, and is safe to show to a user."""

from collections.abc import Iterator
from contextlib import contextmanager


class SufficioError(Exception):
    """The base of every error that Sufficio raises on purpose."""


class InvalidInputError(SufficioError, ValueError):
    """An image, mask, data set or option cannot be used."""


class TooLargeError(InvalidInputError):
    """A request's body is over the limit."""


class UploadTimeoutError(SufficioError):
    """A request's body did not arrive in time."""


class UnknownModelError(SufficioError, LookupError):
    """A request names a model that is not being served."""


class BundleError(SufficioError):
    """A bundle cannot be read or written."""


class ExportError(SufficioError):
    """A model cannot be turned into a bundle."""


class ModelError(SufficioError):
    """A model failed to run, or gave an unusable output."""


class LogError(SufficioError):
    """There is no audit log, or not one that this release can read."""


class UnavailableError(SufficioError):
    """A database or a remote model does not answer. Trying again may work."""


class OverloadedError(SufficioError):
    """A server has no room for another request."""


class NoValidTokenError(SufficioError):
    def __init__(self) -> None:
        super().__init__("this server needs a valid token; send it as `authorization: Bearer TOKEN`")


class SetupError(SufficioError):
    """The environment lacks something: a package, a free port, a server."""


class MissingExtraError(SetupError):
    def __init__(self, module: str | None, extras: str) -> None:
        super().__init__(
            f"this needs the module {module!r}, which is not installed. Install Sufficio with the extras "
            f"[{extras}]: pip install '.[{extras}]' in a clone, or add [{extras}] to the wheel's path"
        )


@contextmanager
def needing(extras: str) -> Iterator[None]:
    """Around the import of what an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name, extras) from error


def first_line(error: BaseException) -> str:
    """A library's error, cut to a length that can be quoted in ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
