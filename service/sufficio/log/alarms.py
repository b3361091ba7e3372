"""Reads the audits at which a source had an alarm, from the index that holds only those."""

from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.queries import conditions_of
from sufficio.log.schema import audits
from sufficio.log.summaries import ModelWindow

# Beyond so many alarmed audits, they are counted in this many steps of time.
_EXACT_ALARMS, _TIME_STEPS = 5000, 200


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


def _bounds(window: ModelWindow) -> tuple[float, float]:
    # SQLite's clock counts in milliseconds.
    return window.first.timestamp() - 0.001, window.last.timestamp() + 0.001


def _seconds(database: LogDatabase) -> sql.ColumnElement[float]:
    """An audit's time since 1970."""
    if database.file:
        return (sql.func.julianday(audits.c.time, type_=sql.Double) - 2_440_587.5) * 86_400
    return sql.func.date_part("epoch", audits.c.time, type_=sql.Double)
