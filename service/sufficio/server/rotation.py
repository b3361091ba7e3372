"""Follows secrets that are replaced on disk while the server runs."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from sufficio.errors import SetupError

_log = logging.getLogger(__name__)

Value = TypeVar("Value")

_LOOK_SECONDS = 1.0


class ReloadingSecret(Generic[Value]):
    """A secret, such as a certificate or a list of tokens, that is read again when its files change.

    `parse` takes the files' contents and may raise SetupError. After start-up, that keeps the last good value.
    """

    def __init__(self, files: Sequence[Path], parse: Callable[[list[bytes]], Value]) -> None:
        self._files, self._parse = files, parse
        self._contents = self._read()
        self._value = parse(self._contents)
        self._looked = -math.inf
        self._complaint = ""

    def current(self) -> Value:
        if time.monotonic() - self._looked >= _LOOK_SECONDS:
            self._looked = time.monotonic()
            try:
                if (contents := self._read()) != self._contents:
                    self._value, self._contents = self._parse(contents), contents
                    _log.info("reloaded %s", ", ".join(map(str, self._files)))
                self._complaint = ""
            except SetupError as error:
                if str(error) != self._complaint:
                    _log.error("%s. The last good one stays in use", error)
                self._complaint = str(error)
        return self._value

    def _read(self) -> list[bytes]:
        try:
            return [file.read_bytes() for file in self._files]
        except OSError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from error
