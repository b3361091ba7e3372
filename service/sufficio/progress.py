"""Progress bars and notes. A command shows them on standard error. Called from Python, notes go to `logging`."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import length_hint
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")

_log = logging.getLogger("sufficio")
_is_command = ContextVar("is_command", default=False)
_NOTE_SECONDS = 10


@contextmanager
def on_standard_error() -> Iterator[None]:
    earlier = _is_command.set(True)
    try:
        yield
    finally:
        _is_command.reset(earlier)


def printable(text: str) -> str:
    """A file name or label with its control characters spelt out, so that it cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(message: str, level: int = logging.INFO) -> None:
    if _is_command.get():
        print(printable(message), file=sys.stderr, flush=True)
    else:
        _log.log(level, "%s", printable(message))


def warn(message: str) -> None:
    """Says something that a caller in Python should see too, with logging left as it is."""
    say(message, logging.WARNING)


def track(items: Iterable[Item], description: str, total: int | None = None, *, bar: bool = True) -> Iterator[Item]:
    """Yields the items, and shows how far it has come. Only items with no `len` need a `total`."""
    total = length_hint(items) if total is None else total
    columns, shown = (*Progress.get_default_columns(), MofNCompleteColumn()), bar and _is_command.get()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, disable=not shown) as progress:
        noted = time.monotonic()
        for done, item in enumerate(progress.track(items, total, description=description)):
            # A log file or a pod's output shows no moving bar.
            if not (progress.console.is_terminal and _is_command.get()) and time.monotonic() > noted + _NOTE_SECONDS:
                noted = time.monotonic()
                say(f"{description}: {done:,} of {total:,}")
            yield item
