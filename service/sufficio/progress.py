"""Progress and messages. They go to standard error, which leaves standard output to results."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")

_NOTE_SECONDS = 10


def printable(text: str) -> str:
    """A file name or label with its control characters spelt out, so that it cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def with_progress(items: Iterable[Item], total: int, description: str, *, shown: bool = True) -> Iterator[Item]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, disable=not shown) as progress:
        noted = time.monotonic()
        for done, item in enumerate(progress.track(items, total, description=description)):
            # A log file or a pod's output shows no moving bar.
            if not progress.console.is_terminal and time.monotonic() > noted + _NOTE_SECONDS:
                noted = time.monotonic()
                say(f"{description}: {done:,} of {total:,}")
            yield item
