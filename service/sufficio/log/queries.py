"""Reads windows of the log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sql

from sufficio.bundle.references import StoredReference, parse_reference
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.schema import audits, feedback, images, models, references

Condition = sql.ColumnElement[bool]

SAME_REQUEST = (feedback.c.request_id == audits.c.request_id) & (feedback.c.model == audits.c.model)

_LIGHT_COLUMNS = [column for column in audits.c if column.name not in ("mask", "crop")]


@dataclass(frozen=True)
class Window:
    """What is None is not filtered on."""

    since: datetime | None = None
    until: datetime | None = None
    model: str | None = None
    version: str | None = None
    search_id: str | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise InvalidInputError("--since must be before --until")

    def conditions(self) -> list[Condition]:
        names = ("model", "version", "search_id", "source")
        found = [audits.c[name] == getattr(self, name) for name in names if getattr(self, name) is not None]
        found += [audits.c.time >= self.since] if self.since else []
        return found + ([audits.c.time <= self.until] if self.until else [])


@dataclass(frozen=True)
class Series:
    """The audits of one model version and search id."""

    model: str
    version: str
    search_id: str
    count: int
    monitored: int
    first: datetime
    last: datetime


def series_in(database: LogDatabase, window: Window) -> list[Series]:
    keys = audits.c.model, audits.c.version, audits.c.search_id
    counts = sql.func.count(), sql.func.count().filter(audits.c.monitored)
    query = sql.select(*keys, *counts, sql.func.min(audits.c.time), sql.func.max(audits.c.time))
    with database.transaction() as connection:
        return [Series(*row) for row in connection.execute(query.where(*window.conditions()).group_by(*keys))]


def nothing_matches(database: LogDatabase, wanted: str = "") -> InvalidInputError:
    """An error that says what the log does hold."""
    held = sorted(series_in(database, Window()), key=lambda series: series.last, reverse=True)
    lines = [
        f"{s.count:,} of {s.model} (version {s.version}, search {s.search_id}) "
        f"from {s.first:%Y-%m-%d %H:%M} to {s.last:%Y-%m-%d %H:%M} UTC"
        for s in held[:5]
    ]
    advice = f"It has {'; '.join(lines)}. Widen the window or the filters" if held else "It is empty; send some traffic"
    return InvalidInputError(f"no audit in {database.name} matches {wanted or 'the filters'}. {advice}")


def read_audits(
    database: LogDatabase,
    conditions: Sequence[Condition],
    *,
    order: sql.ColumnElement[Any] | None = None,
    limit: int | None = None,
    with_evidence: bool = False,
) -> Iterator[tuple[LoggedAudit, str | None]]:
    """Streams audits, newest first by default, each with the label that feedback gave it."""
    query = sql.select(*(audits.c if with_evidence else _LIGHT_COLUMNS), feedback.c.label.label("true_label"))
    query = query.outerjoin(feedback, SAME_REQUEST).where(*conditions)
    query = query.order_by(audits.c.time.desc() if order is None else order).limit(limit)
    with database.transaction() as connection, connection.execution_options(yield_per=1000).execute(query) as rows:
        for row in rows.mappings():
            columns = dict(row)
            label = columns.pop("true_label")
            yield LoggedAudit(**columns), label


def read_image(database: LogDatabase, image_hash: str) -> bytes | None:
    with database.transaction() as connection:
        data: bytes | None = connection.scalar(sql.select(images.c.data).where(images.c.hash == image_hash))
    return data


def read_logged_reference(database: LogDatabase, reference_id: str) -> StoredReference | None:
    with database.transaction() as connection:
        text = connection.scalar(sql.select(references.c.document).where(references.c.id == reference_id))
    return parse_reference(text, f"the reference {reference_id} in {database.name}") if text else None


def class_names(database: LogDatabase) -> dict[tuple[str, str], tuple[str, ...]]:
    """By model and version."""
    with database.transaction() as connection:
        return {(model, version): tuple(labels) for model, version, labels in connection.execute(sql.select(models))}
