"""Deletes what the log should no longer keep."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.queries import SAME_REQUEST
from sufficio.log.schema import audits, feedback, images

# A short transaction leaves room for the replicas that are writing.
_ROWS_AT_ONCE = 5000


@dataclass(frozen=True)
class Retention:
    days: float
    audits: int
    image_bytes: int


def prune(database: LogDatabase, keep: Retention) -> bool:
    """Deletes some of the oldest rows, and says whether more are due."""
    expired = datetime.now(UTC) - timedelta(days=keep.days)
    first_surplus = sql.select(audits.c.time).order_by(audits.c.time.desc()).offset(keep.audits).limit(1)
    sizes = sql.select(images.c.time, sql.func.sum(images.c.size).over(order_by=images.c.time.desc()).label("total"))
    running = sizes.subquery()
    first_large = sql.select(running.c.time).where(running.c.total > keep.image_bytes).order_by(running.c.time.desc())
    with database.transaction() as connection:
        limits = [max(expired, connection.scalar(query) or expired) for query in (first_surplus, first_large.limit(1))]
    has_audit = sql.exists().where(SAME_REQUEST).correlate(feedback)
    due = {
        audits: audits.c.time <= limits[0],
        images: images.c.time <= limits[1],
        feedback: (feedback.c.time <= expired) & ~has_audit,
    }
    most = 0
    for table, condition in due.items():
        keys = sql.select(*table.primary_key).where(condition).limit(_ROWS_AT_ONCE).correlate(None)
        with database.transaction() as connection:
            most = max(
                most, connection.execute(table.delete().where(sql.tuple_(*table.primary_key).in_(keys))).rowcount
            )
    return most == _ROWS_AT_ONCE
