"""What the commands of the studies and the repairs share: stopping cleanly, and printing the outcome."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sufficio.progress import printable, say


@contextmanager
def resumable() -> Iterator[None]:
    """Says how to go on after Ctrl-C. SIGTERM, which ends a Kubernetes job, acts alike, and leaves no litter."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main_thread else None
    try:
        yield
    except KeyboardInterrupt:
        say("Stopped. Repeat the command to go on from here.")
        raise
    finally:
        if is_main_thread:
            signal.signal(signal.SIGTERM, earlier)


def print_outcome(page: Path, summary: Iterable[str], *, as_json: bool) -> None:
    print(page.with_suffix(".json").read_text().rstrip() if as_json else "\n".join(map(printable, summary)))
