"""Writes the log from a thread of its own. No state of the database can block or fail a caller."""

import asyncio
import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sql

from sufficio.bundle.classes import Classes
from sufficio.bundle.references import StoredReference
from sufficio.errors import InvalidInputError, SufficioError, UnavailableError, first_line
from sufficio.log import schema
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.labels import Label, store_labels
from sufficio.log.metrics import LogMetrics
from sufficio.log.picture_sample import Sampled
from sufficio.log.retention import Retention, prune, prune_images
from sufficio.log.tally_thread import TallyThread
from sufficio.text import storable

_log = logging.getLogger(__name__)

_GATHER_SECONDS, _RETRY_SECONDS, _PRUNE_SECONDS = 0.25, 1.0, 60.0
_PICTURES_BETWEEN_PRUNES = 500
_STALLED_SECONDS = 15.0
_BATCH_ROWS, _BATCH_BYTES = 500, 16 * 2**20
# About what a row's Python objects take.
_ROW_BYTES, _REGION_BYTES = 3000, 100
_COLUMNS = schema.audits.c.keys()


@dataclass(frozen=True, slots=True)
class PendingImage:
    """An image that came at `time` and holds `size` bytes of memory. `encode` is called on the writer's thread."""

    hash: str
    time: datetime
    size: int
    encode: Callable[[], bytes]


@dataclass(frozen=True)
class _BufferedRow:
    table: sql.Table
    size: int
    row: Callable[[], dict[str, Any]]


class LogWriter:
    """Buffers rows in memory, and writes them in batches. It also prunes the log, and has its labels counted."""

    def __init__(self, database: LogDatabase, retention: Retention, buffer_bytes: int) -> None:
        self.metrics = LogMetrics(is_up=self._is_up, buffered=lambda: len(self._buffer))
        self._database, self._retention, self._limit = database, retention, buffer_bytes
        self._buffer: deque[_BufferedRow] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self._descriptions: dict[str, tuple[Any, ...]] = {}
        self._described: set[str] = set()
        self._is_prepared, self._is_down = False, False
        self._next_prune = 0.0
        self._generation = self._new_pictures = self._new_bytes = 0
        self._last_progress = time.monotonic()
        self._tally = TallyThread(database, self.metrics, self._is_up)
        self._label_threads = ThreadPoolExecutor(2, thread_name_prefix="sufficio-labels")
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sufficio-log", daemon=True)

    def start(self) -> None:
        """Starts writing. A log with a later schema version is refused, and one that is merely down is waited for."""
        try:
            self._prepare()
            self._last_progress = time.monotonic()
        except UnavailableError as error:
            self._note_down(error)
        self._tally.start()
        self._thread.start()

    def describe(
        self, model: str, version: str, classes: Classes, reference: StoredReference | None, folder: str | None = None
    ) -> None:
        """Stores what a reader needs in order to make sense of this model's rows without its bundle."""
        key = f"{model}/{version}/{reference.id if reference else ''}"
        with self._lock:
            self._descriptions[key] = model, version, classes, folder, reference and (reference.id, reference.text)
            self._described.discard(key)

    def add_audit(self, audit: LoggedAudit, *, of_candidate: bool = False) -> None:
        blobs = audit.mask, audit.crop, audit.evidence, audit.early_layers, audit.embedding
        size = _ROW_BYTES + _REGION_BYTES * len(audit.regions) + sum(len(blob or b"") for blob in blobs)
        # In an outage, a candidate must not crowd out the served model.
        table, limit = (schema.candidate_audits, self._limit // 2) if of_candidate else (schema.audits, self._limit)
        self._add(_BufferedRow(table, size, lambda: {name: getattr(audit, name) for name in _COLUMNS}), limit)

    def add_image(self, image: PendingImage, sampled: Sampled | None = None) -> None:
        def row() -> dict[str, Any]:
            data = image.encode()
            return {"hash": image.hash, "time": image.time, "size": len(data), "data": data, "sampled": sampled}

        # In an outage, images must not crowd out the audits.
        self._add(_BufferedRow(schema.images, _ROW_BYTES + image.size, row), self._limit * 3 // 4)

    async def add_labels(self, labels: Sequence[Label]) -> None:
        """Stores labels before it returns. Otherwise it raises, so that the caller can send them again."""
        if not self._is_up():
            raise UnavailableError("the audit log is down, so the label was not stored; send it again later")
        await asyncio.wrap_future(self._label_threads.submit(store_labels, self._database, labels))
        self._tally.note_news()

    def close(self, seconds: float) -> None:
        self._closing.set()
        self._label_threads.shutdown(wait=False, cancel_futures=True)
        self._thread.join(seconds)
        if self._buffer:
            _log.error("%d rows were not written to the audit log before the server stopped", len(self._buffer))

    def _is_up(self) -> bool:
        """Whether writes get through. It goes by progress too, since a database that hangs raises no error."""
        return not self._is_down and time.monotonic() < self._last_progress + _STALLED_SECONDS

    def _add(self, item: _BufferedRow, limit: int) -> None:
        with self._lock:
            if self._bytes + item.size > limit:
                self.metrics.drop(is_image=item.table is schema.images)
            else:
                self._buffer.append(item)
                self._bytes += item.size

    def _run(self) -> None:
        closing = False
        while not closing or self._buffer:
            if closing:
                time.sleep(_RETRY_SECONDS)
            closing = self._closing.wait(_RETRY_SECONDS if self._is_down else _GATHER_SECONDS)
            try:
                self._work(closing)
            except Exception as error:
                self._note_down(error)
        self._tally.close(_RETRY_SECONDS)
        self._database.close()

    def _work(self, closing: bool) -> None:
        self._last_progress = time.monotonic()
        self._prepare()
        self._database.follow_path()
        if self._generation != self._database.generation:
            # A new file knows nothing of our models.
            self._generation = self._database.generation
            self._described.clear()
        # First, since it may be what makes room in a full database.
        if not closing and time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + _PRUNE_SECONDS
            if prune(self._database, self._retention):
                self._next_prune = 0
        self._write_descriptions()
        for _ in range(1 + len(self._buffer)):
            if not self._write_batch():
                break
        self._prune_images_if_due(closing)
        if self._is_down:
            self._tally.note_news()
            _log.warning("the audit log %s is back", self._database.name)
        self._is_down = False

    def _prune_images_if_due(self, closing: bool) -> None:
        """A burst of pictures must not wait for the minute's pruning."""
        is_many = self._new_pictures >= _PICTURES_BETWEEN_PRUNES or 20 * self._new_bytes > self._retention.image_bytes
        if is_many or (closing and self._new_pictures):
            self._new_pictures = self._new_bytes = 0
            if prune_images(self._database, self._retention):
                self._next_prune = 0

    def _prepare(self) -> None:
        if not self._is_prepared:
            self._database.prepare()
            self._is_prepared = True

    def _write_descriptions(self) -> None:
        with self._lock:
            new = {key: value for key, value in self._descriptions.items() if key not in self._described}
        for key, (model, version, classes, folder, reference) in new.items():
            try:
                with self._database.transaction() as connection:
                    row = {
                        "model": model,
                        "version": version,
                        "labels": classes.labels,
                        "multi_label": classes.multi_label,
                        "folder": folder,
                    }
                    connection.execute(self._upsert(schema.models, "labels", "folder"), row)
                    if reference:
                        connection.execute(
                            self._upsert(schema.references), {"id": reference[0], "document": reference[1]}
                        )
            except InvalidInputError as error:
                _log.error("the class names and the reference of %s were dropped: %s", model, error)
            self._described.add(key)

    def _write_batch(self) -> bool:
        """Writes the oldest rows, and says whether more wait. They leave the buffer only once committed."""
        with self._lock:
            first = list(itertools.islice(self._buffer, _BATCH_ROWS))
        totals = itertools.accumulate((item.size for item in first), initial=0)
        batch = [item for item, before in zip(first, totals, strict=False) if before < _BATCH_BYTES]
        if not batch:
            return False
        self._insert(batch)
        with self._lock:
            self._bytes -= sum(self._buffer.popleft().size for _ in batch)
        self._last_progress = time.monotonic()
        self._tally.note_news()
        return len(batch) < len(first) or len(first) == _BATCH_ROWS

    def _insert(self, batch: Sequence[_BufferedRow]) -> None:
        try:
            audits = [item.row() for item in batch if item.table is schema.audits]
            candidates = [item.row() for item in batch if item.table is schema.candidate_audits]
            images = [item.row() for item in batch if item.table is schema.images]
            with self._database.transaction() as connection:
                if audits:
                    connection.execute(self._upsert(schema.audits), audits)
                if candidates:
                    connection.execute(self._upsert(schema.candidate_audits), candidates)
                if images:
                    self._insert_images(connection, images)
            self.metrics.written.inc(len(audits))
        except UnavailableError:
            raise
        except Exception as error:
            # A row that can never be written must not hold up the others.
            if len(batch) > 1:
                for item in batch:
                    self._insert([item])
            else:
                _log.error("a row was dropped: %s", first_line(error))
                self.metrics.drop(is_image=batch[0].table is schema.images)

    def _insert_images(self, connection: sql.Connection, rows: Sequence[dict[str, Any]]) -> None:
        images, sample = {}, {}
        for row in rows:
            sampled, images[row["hash"]] = row.pop("sampled"), row
            if sampled:
                own = {name: row[name] for name in ("hash", "time", "size")}
                sample[row["hash"], storable(sampled.source), sampled.model] = own | vars(sampled)
                self._new_pictures, self._new_bytes = self._new_pictures + 1, self._new_bytes + row["size"]
        # In order, so that two replicas cannot each wait for the other.
        connection.execute(self._upsert(schema.images, "time"), [images[key] for key in sorted(images)])
        if sample:
            upsert = self._upsert(schema.sampled_images, "time", "pool", "chance")
            connection.execute(upsert, [sample[key] for key in sorted(sample)])

    def _upsert(self, table: sql.Table, *refreshed: str) -> sql.Insert:
        """An insert that may be repeated. A row with the same key stays, with only its `refreshed` columns updated."""
        insert, key = self._database.insert(table), list(table.primary_key)
        if not refreshed:
            return insert.on_conflict_do_nothing(index_elements=key)
        return insert.on_conflict_do_update(
            index_elements=key, set_={name: insert.excluded[name] for name in refreshed}
        )

    def _note_down(self, error: Exception) -> None:
        if not self._is_down:
            is_ours = isinstance(error, SufficioError)
            _log.error("audits wait in memory for now: %s", error, exc_info=None if is_ours else error)
        # The database that comes back may be a new, empty one.
        self._is_prepared, self._is_down = False, True
        self._described.clear()
