"""Walks over a data set's rows: in order, several at once, a sample of them, and past those that fail."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import Audit, AuditRequest
from sufficio.errors import InvalidInputError, ModelError, SufficioError
from sufficio.inputs.datasets import Row
from sufficio.inputs.decoding import read_image_file
from sufficio.offline.server_auditor import ServerAuditor
from sufficio.progress import say

Item = TypeVar("Item")
Result = TypeVar("Result")

_FAILURES_KEPT, _FAILURES_SAID = 20, 5


@dataclass(frozen=True)
class FileResult:
    """One file's audit, or why it has none."""

    file: Path
    audit: Audit | None = None
    error: str | None = None


@dataclass
class SkippedImages:
    """The rows that could not be used: how many, and what was wrong with the first few."""

    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, file: Path, error: Exception) -> None:
        self.count += 1
        if self.count <= _FAILURES_KEPT:
            self.first.append(f"{file}: {error}")

    def over(self, rows: Iterable[Row], measure: Callable[[Row], Result]) -> Iterator[tuple[Row, Result]]:
        """Measures each row, and notes those that fail. If all do, that is an error."""
        done = 0
        for row in rows:
            try:
                result = measure(row)
            except (InvalidInputError, ModelError) as error:
                self.add(row.file, error)
                continue
            done += 1
            yield row, result
        if not done:
            raise InvalidInputError(f"none of the {self.count:,} images could be studied. {self.first[0]}")

    def say(self) -> None:
        for failure in self.first[:_FAILURES_SAID]:
            say(f"Skipped {failure}")


def request_for(row: Row, options: AuditRequest) -> AuditRequest:
    """Reads a row's image and region mask into a copy of `options`."""
    mask = read_image_file(row.mask, "region mask") if row.mask else None
    return replace(options, image=read_image_file(row.file), region_mask=mask)


def audit_files(
    auditor: LoadedModel | ServerAuditor, rows: Iterable[Row], options: AuditRequest
) -> Iterator[FileResult]:
    """Audits each row with the same options, in order. One that fails does not stop the others."""

    def audit_file(row: Row) -> FileResult:
        try:
            return FileResult(row.file, auditor.audit(request_for(row, options)))
        except SufficioError as error:
            return FileResult(row.file, error=str(error))

    return in_order(audit_file, rows, requests_at_once(auditor))


def requests_at_once(auditor: LoadedModel | ServerAuditor) -> int:
    return auditor.requests_at_once if isinstance(auditor, ServerAuditor) else 1


def in_order(work: Callable[[Item], Result], items: Iterable[Item], at_once: int) -> Iterator[Result]:
    """Like `map`, on so many threads. It reads only a little ahead."""
    if at_once == 1:
        # On this thread, where Ctrl-C can stop a long search.
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(at_once)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > at_once:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def sample_of(items: Sequence[Result], limit: int | None) -> list[Result]:
    """A seeded sample of the items, in their order. A larger sample holds every smaller one."""
    return [items[place] for place in sorted(np.random.default_rng(0).permutation(len(items))[:limit])]
