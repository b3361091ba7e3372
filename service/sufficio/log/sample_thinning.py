"""Keeps the sample of pictures within its bounds, whichever replicas wrote it.

Sources share a pool's room equally, and what a quiet one leaves goes to the others. A source with too many pictures
lowers their chances in proportion to the frames that have come since. So its sample stays a random one, which is dense
for recent traffic and sparse for old, and each doubling of age holds about as many pictures.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import sqlalchemy as sql
from numpy.typing import NDArray

from sufficio.log.database import LogDatabase
from sufficio.log.picture_sample import Pool, hash_fraction
from sufficio.log.queries import KEYS_IN_A_QUERY, SAME_REQUEST, key_batches
from sufficio.log.schema import audits, feedback, images, sampled_images

MOST_FOR_A_SOURCE = 1000

# Thinning goes this far under a bound, so that the next picture does not call for it again.
_SLACK = 0.9
_SOURCES_IN_A_TRANSACTION, _SOURCES_AT_ONCE = 20, 400
_kept = sampled_images.c
_IS_ROW = (
    (_kept.hash == sql.bindparam("h")) & (_kept.model == sql.bindparam("m")) & (_kept.source == sql.bindparam("s"))
)


@dataclass(frozen=True)
class _Holding:
    """What one source has in one pool."""

    model: str
    source: str
    pool: str
    pictures: int
    size: int
    newest: datetime


def thin_sample(database: LogDatabase, room: int, labelled_room: int) -> bool:
    """Deletes some pictures if there are too many, and says whether more may be due.

    `room` is the bytes for all pools, of which the labelled one may take `labelled_room`.
    """
    keys, sums = (_kept.model, _kept.source, _kept.pool), (sql.func.sum(_kept.size), sql.func.max(_kept.time))
    with database.transaction() as connection:
        held = [
            _Holding(*row) for row in connection.execute(sql.select(*keys, sql.func.count(), *sums).group_by(*keys))
        ]
    labelled = sum(each.size for each in held if each.pool == Pool.LABELLED)
    if labelled > labelled_room:
        _thin_labelled(database, labelled - int(_SLACK * labelled_room))
    pool_room = (room - min(labelled, labelled_room)) // 2
    due = [pair for pool in Pool.sampled() for pair in _over([each for each in held if each.pool == pool], pool_room)]
    for start in range(0, min(len(due), _SOURCES_AT_ONCE), _SOURCES_IN_A_TRANSACTION):
        with database.transaction() as connection:
            for holding, limit in due[start : start + _SOURCES_IN_A_TRANSACTION]:
                _thin_source(connection, holding, limit)
    return len(due) > _SOURCES_AT_ONCE or labelled > labelled_room


def release(connection: sql.Connection, rows: Sequence[sql.Row[Any]]) -> None:
    """Takes pictures out of the sample, and deletes those that no other source has in it."""
    if rows:
        connection.execute(sampled_images.delete().where(_IS_ROW), [_key(row) for row in rows])
    hashes, is_shared = sorted({row.hash for row in rows}), sql.exists().where(_kept.hash == images.c.hash)
    for batch in key_batches(hashes):
        connection.execute(images.delete().where(images.c.hash.in_(batch), ~is_shared))


def _over(holdings: Sequence[_Holding], room: int) -> list[tuple[_Holding, float]]:
    """The sources that have too much, each with the bytes that it may keep. The longest quiet come first."""
    newest_first = sorted(holdings, key=lambda each: each.newest, reverse=True)
    sizes = np.array([each.size for each in newest_first], float)
    limits = sizes
    if sizes.sum() > room:
        limits = _equal_shares(sizes, sizes / [each.pictures for each in newest_first], _SLACK * room)
    pairs = zip(newest_first, limits, strict=True)
    return [
        (each, limit) for each, limit in reversed(list(pairs)) if each.size > limit or each.pictures > MOST_FOR_A_SOURCE
    ]


def _equal_shares(sizes: NDArray[np.float64], one_picture: NDArray[np.float64], room: float) -> NDArray[np.float64]:
    """Cuts the largest sizes to one level. If even a picture each is too much, the last sources get nothing."""
    has_room, low, high = one_picture.cumsum() <= room, 0.0, float(sizes.max())
    while high - low > 1:
        level = (low + high) / 2
        low, high = (level, high) if np.clip(level, one_picture, sizes)[has_room].sum() <= room else (low, level)
    return np.where(has_room, np.clip(low, one_picture, sizes), 0)


def _thin_source(connection: sql.Connection, holding: _Holding, limit: float) -> None:
    own = (_kept.model == holding.model) & (_kept.source == holding.source) & (_kept.pool == holding.pool)
    if not (rows := connection.execute(sampled_images.select().where(own).order_by(_kept.time.desc())).all()):
        return
    chances, sizes = np.array([row.chance for row in rows]), np.array([row.size for row in rows])
    frames_since = (1 / chances).cumsum() - 1 / chances
    scores = frames_since * [hash_fraction(row.hash) for row in rows]
    order = scores.argsort(kind="stable")
    most = int(_SLACK * MOST_FOR_A_SOURCE) if len(rows) > MOST_FOR_A_SOURCE else len(rows)
    count = min(most, max(1, int((sizes[order].cumsum() <= limit).sum()))) if limit else 0
    if count == len(rows):
        return
    lowered = scores[order[count]] / np.maximum(frames_since, 1)
    changes = [_key(rows[i]) | {"chance": float(lowered[i])} for i in sorted(order[1:count]) if lowered[i] < chances[i]]
    if changes:
        connection.execute(sampled_images.update().where(_IS_ROW), changes)
    surplus = [rows[index] for index in sorted(order[count:])]
    labelled = _labelled_among(connection, [row.hash for row in surplus])
    if spared := [_key(row) | {"pool": Pool.LABELLED} for row in surplus if row.hash in labelled]:
        connection.execute(sampled_images.update().where(_IS_ROW), spared)
    release(connection, [row for row in surplus if row.hash not in labelled])


def _labelled_among(connection: sql.Connection, hashes: Sequence[str]) -> set[str]:
    found: set[str] = set()
    has_label = sql.exists().where(SAME_REQUEST).correlate(audits)
    for batch in key_batches(hashes):
        wanted = audits.c.image_hash.in_(batch)
        found.update(connection.scalars(sql.select(audits.c.image_hash).where(wanted, has_label).distinct()))
    return found


def _thin_labelled(database: LogDatabase, surplus: int) -> None:
    """Deletes the oldest. Those of a check of everything go first, since they come without end and cost no work."""
    was_chosen = sql.exists().where(audits.c.image_hash == _kept.hash, SAME_REQUEST, feedback.c.chosen.is_not(None))
    oldest = sampled_images.select().where(_kept.pool == Pool.LABELLED).order_by(was_chosen, _kept.time)
    with database.transaction() as connection:
        rows = connection.execute(oldest.limit(4 * KEYS_IN_A_QUERY)).all()
        release(connection, rows[: 1 + int(np.cumsum([row.size for row in rows]).searchsorted(surplus))])


def _key(row: sql.Row[Any]) -> dict[str, Any]:
    return {"h": row.hash, "m": row.model, "s": row.source}
