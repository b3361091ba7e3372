"""Counts a model's audits in the database. Each query reads an index, and few of the wide rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, conditions_of, read_audits
from sufficio.log.schema import audits, feedback

DEFAULT_SPAN = timedelta(hours=24)

_MOST_LABELS, _LEAST_LABELLED_SPAN = 3000, timedelta(hours=1)


@dataclass(frozen=True)
class SourceTotals:
    """One source's audits in a window. The last four are what its latest audit says of it."""

    source: str
    count: int
    flagged: int
    first: datetime
    last: datetime
    is_watched: bool
    signal: str | None
    estimated_accuracy: float | None
    input_shift: float | None


@dataclass(frozen=True)
class ModelWindow:
    """One model's audits in a span of time. `query` has the model and both ends."""

    model: str
    query: AuditQuery
    sources: Mapping[str, SourceTotals]
    latest: LoggedAudit

    @property
    def count(self) -> int:
        return sum(each.count for each in self.sources.values())

    @property
    def first(self) -> datetime:
        return min(each.first for each in self.sources.values())

    @property
    def last(self) -> datetime:
        return max(each.last for each in self.sources.values())


def logged_models(database: LogDatabase) -> list[str]:
    names = _distinct(audits.c.model)
    with database.transaction() as connection:
        return list(connection.scalars(sql.select(names.c.value).where(names.c.value.is_not(None))))


def model_windows(database: LogDatabase, query: AuditQuery) -> list[ModelWindow]:
    """A window for each model that the query finds. With no `since`, it is that model's last 24 hours of traffic."""
    windows = []
    for model in logged_models(database) if query.model is None else [query.model]:
        own = replace(query, model=model)
        if latest := next(read_audits(database, own, limit=1), None):
            # The end is fixed, so that every later query sees the same audits. A window cannot be empty.
            until = latest.time + timedelta(microseconds=1)
            own = replace(own, since=query.since or until - DEFAULT_SPAN, until=until)
            windows.append(ModelWindow(model, own, _source_totals(database, own), latest))
    return [window for window in windows if window.sources]


def count_audits(database: LogDatabase, query: AuditQuery, most: int) -> int:
    """Stops counting at `most`."""
    found = sql.select(audits.c.time).where(*conditions_of(database, query)).limit(most).subquery()
    with database.transaction() as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(found)) or 0


def time_of_nth_newest(database: LogDatabase, query: AuditQuery, place: int) -> datetime | None:
    """The time of the newest audit but `place`."""
    times = sql.select(audits.c.time).where(*conditions_of(database, query)).order_by(audits.c.time.desc())
    with database.transaction() as connection:
        found: datetime | None = connection.scalar(times.offset(place).limit(1))
    return found


def time_of_first(database: LogDatabase, query: AuditQuery) -> datetime | None:
    with database.transaction() as connection:
        found: datetime | None = connection.scalar(
            sql.select(sql.func.min(audits.c.time)).where(*conditions_of(database, query))
        )
    return found


def latest_labelled(database: LogDatabase, window: ModelWindow) -> AuditQuery:
    """The latest version's part of the window or, where labels pour in, its end: each label reads a wide row."""
    given = sql.select(feedback.c.time).where(feedback.c.model == window.model).order_by(feedback.c.time.desc())
    with database.transaction() as connection:
        since = connection.scalar(given.offset(_MOST_LABELS).limit(1))
    query = replace(window.query, version=window.latest.version)
    if since is None or since <= window.first:
        return query
    return replace(query, since=max(min(since, window.last - _LEAST_LABELLED_SPAN), window.first))


def class_counts(database: LogDatabase, query: AuditQuery) -> dict[int, tuple[int, int]]:
    """For each predicted class, how many audits it has, and how many of them are inside the band."""
    counts = sql.select(audits.c.class_index, sql.func.count(), sql.func.count().filter(audits.c.flagged))
    with database.transaction() as connection:
        rows = connection.execute(counts.where(*conditions_of(database, query)).group_by(audits.c.class_index))
        return {index: (count, flagged) for index, count, flagged in rows}


def _source_totals(database: LogDatabase, query: AuditQuery) -> dict[str, SourceTotals]:
    if query.source is None:
        names = _distinct(audits.c.source, audits.c.model == query.model)
    else:
        names = sql.select(sql.literal(query.source, audits.c.source.type).label("value")).cte()
    conditions = [audits.c.source == names.c.value, *conditions_of(database, replace(query, source=None))]

    def of_source(figure: sql.ColumnElement[Any], *more: sql.ColumnElement[bool]) -> sql.ScalarSelect[Any]:
        return sql.select(figure).select_from(audits).where(*conditions, *more).scalar_subquery()

    def of_latest(figure: sql.ColumnElement[Any]) -> sql.ScalarSelect[Any]:
        return sql.select(figure).where(*conditions).order_by(audits.c.time.desc()).limit(1).scalar_subquery()

    alarms, *latest = (
        database.readable(audits.c[name]) for name in ("source_alarms", "signal", "source_accuracy", "input_shift")
    )
    totals = sql.select(
        names.c.value,
        of_source(sql.func.count()),
        of_source(sql.func.count(), audits.c.flagged == sql.true()),
        of_source(sql.func.min(audits.c.time)),
        of_source(sql.func.max(audits.c.time)),
        *map(of_latest, (alarms.is_not(None), *latest)),
    )
    with database.transaction() as connection:
        rows = connection.execute(totals.where(names.c.value.is_not(None)))
        return {row[0]: SourceTotals(*row) for row in rows if row[1]}


def _distinct(column: sql.Column[str], *conditions: sql.ColumnElement[bool]) -> sql.CTE:
    """A column's values and then NULL, by one step along its index for each. DISTINCT would read the whole index."""
    least = sql.select(sql.func.min(column).label("value")).where(*conditions)
    values = least.cte(recursive=True)
    following = least.where(column > values.c.value).correlate(values).scalar_subquery()
    return values.union_all(sql.select(following).where(values.c.value.is_not(None)))
