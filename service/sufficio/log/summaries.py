"""Counts and samples a model's audits in the database. Each query reads an index, and few of the wide rows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, conditions_of, read_audits
from sufficio.log.schema import audits, feedback

DEFAULT_SPAN = timedelta(hours=24)

# Beyond so many alarmed audits, they are counted in this many steps of time.
_EXACT_ALARMS, _TIME_STEPS = 5000, 200
# Multiples of the golden ratio spread evenly, yet fall in step with no rhythm that the traffic may have.
_GOLDEN, _TURN = 2_654_435_761, 2**32
_KEYS_IN_A_QUERY = 900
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
class AlarmSlice:
    """Some audits of one source, close in time, with one worst `signal` and `cause`. `peak` is their top shift."""

    source: str
    signal: str
    cause: str
    count: int
    first: datetime
    last: datetime
    peak: float | None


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


def alarm_slices(database: LogDatabase, window: ModelWindow) -> list[AlarmSlice]:
    """Every audit at which its source had an alarm, oldest first: one by one, or if there are many, in slices."""
    # With no bounds on time, SQLite has no reason to prefer the index of all audits to that of the alarmed ones.
    alarmed = replace(window.query, since=None, until=None, alarmed=True)
    conditions = [*conditions_of(database, alarmed), _seconds(database).between(*_bounds(window))]
    time, signal, shift = audits.c.time, database.readable(audits.c.signal), database.readable(audits.c.input_shift)
    rows = sql.select(audits.c.source, signal, database.readable(audits.c.cause), time, shift).where(*conditions)
    with database.transaction() as connection:
        each = connection.execute(rows.limit(_EXACT_ALARMS + 1)).all()
        slices = [AlarmSlice(source, worst, cause, 1, at, at, peak) for source, worst, cause, at, peak in each]
        if len(slices) > _EXACT_ALARMS:
            start, end = _bounds(window)
            step = sql.cast((_seconds(database) - start) * (_TIME_STEPS / (end - start)), sql.Integer).label("step")
            stepped = rows.add_columns(step).subquery().c
            figures = sql.func.count(), sql.func.min(stepped.time), sql.func.max(stepped.time)
            grouped = sql.select(
                stepped.source, stepped.signal, stepped.cause, *figures, sql.func.max(stepped.input_shift)
            )
            groups = connection.execute(grouped.group_by(stepped.source, stepped.step, stepped.signal, stepped.cause))
            slices = [AlarmSlice(*row) for row in groups]
    return sorted((each for each in slices if each.source in window.sources), key=lambda each: each.first)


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


def sample_audits(
    database: LogDatabase, query: AuditQuery, sources: Iterable[SourceTotals], share: float, least: int
) -> tuple[list[LoggedAudit], list[LoggedAudit]]:
    """An even share of each source's audits, oldest first, and more of those that have under about `least` in it."""
    if share >= 1:
        return list(read_audits(database, query))[::-1], []
    by_share = defaultdict[float, list[str]](list)
    for each in sources:
        # A power of two, so that sources of about one size share a query.
        by_share[max(share, min(2.0 ** round(math.log2(least / each.count)), 1) if least else 0)].append(each.source)
    draws: dict[str, float] = {}
    for own_share, names in by_share.items():
        for some in _batches(names):
            draws |= _draw(database, query, some, own_share)
    found = [audit for ids in _batches(list(draws)) for audit in read_audits(database, AuditQuery(ids=ids))]
    found.sort(key=lambda audit: audit.time)
    return [audit for audit in found if draws[audit.id] < share], [audit for audit in found if draws[audit.id] >= share]


def _draw(database: LogDatabase, query: AuditQuery, sources: Sequence[str], share: float) -> dict[str, float]:
    """Gives each audit a number from 0 to 1 by its place in its source. Returns the ids of those under `share`."""
    conditions = [audits.c.source.in_(sources), *conditions_of(database, query)]
    place = sql.func.row_number().over(order_by=(audits.c.source, audits.c.time))
    number = (place * sql.literal(_GOLDEN, sql.BigInteger) % _TURN).label("number")
    numbered = sql.select(audits.c.source, audits.c.time, number).where(*conditions).subquery().c
    # The index has no ids. Of audits that share a time, one stands for all.
    one_id = sql.select(audits.c.id).where(audits.c.source == numbered.source, audits.c.time == numbered.time)
    one_id = one_id.where(*conditions_of(database, replace(query, since=None, until=None))).limit(1)
    drawn = sql.select(one_id.scalar_subquery(), numbered.number).where(numbered.number < int(share * _TURN))
    with database.transaction() as connection:
        return {audit_id: number / _TURN for audit_id, number in connection.execute(drawn)}


def _batches(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    return (keys[start : start + _KEYS_IN_A_QUERY] for start in range(0, len(keys), _KEYS_IN_A_QUERY))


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


def _bounds(window: ModelWindow) -> tuple[float, float]:
    # SQLite's clock counts in milliseconds.
    return window.first.timestamp() - 0.001, window.last.timestamp() + 0.001


def _seconds(database: LogDatabase) -> sql.ColumnElement[float]:
    """An audit's time since 1970."""
    if database.file:
        return (sql.func.julianday(audits.c.time, type_=sql.Double) - 2_440_587.5) * 86_400
    return sql.func.date_part("epoch", audits.c.time, type_=sql.Double)
