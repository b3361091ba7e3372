"""Deletes what the log should no longer keep."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.picture_sample import Pool
from sufficio.log.queries import SAME_REQUEST
from sufficio.log.sample_thinning import release, thin_sample
from sufficio.log.schema import audits, candidate_audits, feedback, images, sampled_images

# A short transaction leaves room for the replicas that are writing.
_ROWS_AT_ONCE = 5000
_IS_ORIGINAL = ~sql.exists().where(sampled_images.c.hash == images.c.hash).correlate(images)


@dataclass(frozen=True)
class Retention:
    """`audits` bounds the served models' audits, and apart from them the candidates'."""

    days: float
    audits: int
    image_bytes: int
    keeps_originals: bool = False


def prune(database: LogDatabase, keep: Retention) -> bool:
    """Deletes some of the oldest rows, and says whether more are due."""
    expired = datetime.now(UTC) - timedelta(days=keep.days)
    last_audit, last_candidate = (_last_due(database, table, keep, expired) for table in (audits, candidate_audits))
    has_audit = sql.exists().where(SAME_REQUEST).correlate(feedback)
    more_due = [
        _delete(database, audits, audits.c.time <= last_audit),
        _delete(database, candidate_audits, candidate_audits.c.time <= last_candidate),
        _delete(database, feedback, (feedback.c.time <= expired) & ~has_audit),
        _expire_sample(database, last_audit),
        prune_images(database, keep),
    ]
    return any(more_due)


def prune_images(database: LogDatabase, keep: Retention) -> bool:
    """The part of `prune` that keeps images within their bytes."""
    half = keep.image_bytes // 2
    # An earlier sample must leave room for originals.
    is_thinning = thin_sample(database, half if keep.keeps_originals else keep.image_bytes, half)
    total = sql.func.sum(images.c.size).over(order_by=images.c.time.desc()).label("total")
    running = sql.select(images.c.time, total).where(_IS_ORIGINAL).subquery()
    expired = datetime.now(UTC) - timedelta(days=keep.days)
    with database.transaction() as connection:
        room = keep.image_bytes - (connection.scalar(sql.select(sql.func.sum(sampled_images.c.size))) or 0)
        is_over = running.c.total > sql.literal(room, sql.BigInteger)
        too_large = connection.scalar(sql.select(sql.func.max(running.c.time)).where(is_over))
    if too_large and too_large > expired:
        _spare_labelled(database, (images.c.time <= too_large) & (images.c.time > expired))
    is_due = (images.c.time <= max(expired, too_large or expired)) & _IS_ORIGINAL
    return _delete(database, images, is_due) or is_thinning


def _last_due(database: LogDatabase, table: sql.Table, keep: Retention, expired: datetime) -> datetime:
    most = sql.literal(keep.audits, sql.BigInteger)
    first_surplus = sql.select(table.c.time).order_by(table.c.time.desc()).offset(most).limit(1)
    with database.transaction() as connection:
        return max(expired, connection.scalar(first_surplus) or expired)


def _delete(database: LogDatabase, table: sql.Table, condition: sql.ColumnElement[bool]) -> bool:
    keys = sql.select(*table.primary_key).where(condition).limit(_ROWS_AT_ONCE).correlate(None)
    with database.transaction() as connection:
        deleted = connection.execute(table.delete().where(sql.tuple_(*table.primary_key).in_(keys)))
    return deleted.rowcount == _ROWS_AT_ONCE


def _expire_sample(database: LogDatabase, last_audit: datetime) -> bool:
    has_audit = sql.exists().where(audits.c.image_hash == sampled_images.c.hash)
    due = sampled_images.select().where(sampled_images.c.time <= last_audit, ~has_audit).limit(_ROWS_AT_ONCE)
    with database.transaction() as connection:
        release(connection, rows := connection.execute(due).all())
    return len(rows) == _ROWS_AT_ONCE


def _spare_labelled(database: LogDatabase, is_due: sql.ColumnElement[bool]) -> None:
    """Moves the originals that were drawn or picked for a label to the labelled pool, since a refit needs them."""
    labelled = sql.select(images.c.hash, audits.c.model, audits.c.source, images.c.time, images.c.size).distinct()
    labelled = labelled.join_from(images, audits, audits.c.image_hash == images.c.hash).join(feedback, SAME_REQUEST)
    with database.transaction() as connection:
        found = connection.execute(labelled.where(is_due, _IS_ORIGINAL, feedback.c.chosen.is_not(None)))
        if rows := [{**row._asdict(), "pool": Pool.LABELLED, "chance": 1} for row in found]:
            connection.execute(database.insert(sampled_images).on_conflict_do_nothing(), rows)
