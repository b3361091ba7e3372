"""The labelling queue: a source's audits in a random order that stays the same, and stands for its traffic.

Images are drawn from all of the window's traffic in the order of their SHA-256, which no prediction affects. The sample
of pictures keeps the lowest hashes, so a draw usually has its own picture. One that has none takes the next picture
from about the same time. The queue ends where too many draws find none, since the rest would mostly be from an alarm.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import islice

import sqlalchemy as sql

from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.labels import Chosen
from sufficio.log.picture_sample import Pool
from sufficio.log.pictured import audit_ids_of, audits_by_id, is_kept, kept_images
from sufficio.log.queries import SAME_REQUEST, AuditQuery, key_batches
from sufficio.log.schema import audits, feedback, sampled_images
from sufficio.log.windows import BY_HASH, in_window, tested_per_row

# The draws that are looked at, unless more are needed.
_DRAWS = 2000
# The window is cut into so many periods of equal traffic, of at least so many images each.
_PERIODS, _LEAST_IN_A_PERIOD = 20, 5
_MOST_MISSED = 0.1
# So many labels are searched for another audit of the same image.
_NEWEST_LABELS = 2000


def next_to_label(database: LogDatabase, window: AuditQuery, skipped: Collection[str] = ()) -> LoggedAudit | None:
    """The next audit that has a picture and no random label. `skipped` are the ids of audits to pass over."""
    return next(iter(_first(database, window, 1, skipped)), None)


def draw_queue(database: LogDatabase, window: AuditQuery, size: int) -> list[LoggedAudit]:
    """The first audits of the queue, in its order."""
    return _first(database, window, size, ())


def _first(database: LogDatabase, window: AuditQuery, size: int, skipped: Collection[str]) -> list[LoggedAudit]:
    draws = _DRAWS
    with database.transaction() as connection:
        while True:
            order, may_go_on = _fair_order(database, connection, window, draws)
            ids = list(islice(_waiting(database, connection, window, order, list(skipped)), size))
            if len(ids) == size or not may_go_on:
                break
            draws *= 4
    return audits_by_id(database, ids)


def _fair_order(
    database: LogDatabase, connection: sql.Connection, window: AuditQuery, most: int
) -> tuple[list[str], bool]:
    """The hashes of the queue's pictures, labelled or not, and whether more draws might add to them."""
    if window.model is None or window.source is None:
        raise InvalidInputError("the labelling queue is for one model and one source; name both")
    drawn = _draw(connection, window, most)
    pictures = [(image, time) for image, time, kept in drawn if kept]
    if len(drawn) == most and len(pictures) < most * (1 - _MOST_MISSED):
        pictures = sorted(kept_images(connection, window))
    sampled_since, kept_for_a_label = _read_sample(database, connection, window)
    # A picture that outlived the sample because somebody picked it is not there by chance.
    pictures = [each for each in pictures if each[0] not in kept_for_a_label]
    order = _match([time for _, time, _ in drawn], pictures, sampled_since)
    return order, len(drawn) == most and len(order) >= most // 2


def _draw(connection: sql.Connection, window: AuditQuery, most: int) -> list[tuple[str, datetime, bool]]:
    """The window's lowest hashes, each with its first time and whether its picture is kept."""
    rows = sql.select(audits.c.image_hash, audits.c.time).where(*in_window(window))
    # A short window is quicker to read by time, and a long one by hash.
    first = sql.select(audits.c.time).where(*in_window(window)).order_by(audits.c.time).limit(5 * most).subquery()
    if connection.execute(sql.select(sql.func.count()).select_from(first)).scalar_one() < 5 * most:
        rows = rows.order_by(audits.c.time).limit(5 * most)
    else:
        rows = rows.where(BY_HASH)
    each = rows.subquery().c
    distinct = sql.select(each.image_hash, sql.func.min(each.time).label("time")).group_by(each.image_hash)
    lowest = distinct.order_by(each.image_hash).limit(most).subquery()
    found = connection.execute(sql.select(lowest, is_kept(lowest.c.image_hash)))
    return sorted((image, time, kept) for image, time, kept in found)


def _read_sample(
    database: LogDatabase, connection: sql.Connection, window: AuditQuery
) -> tuple[datetime | None, set[str]]:
    """Since when the source has been sampled, and its pictures that are left only for their labels."""
    if not database.has(sampled_images):
        return None, set()
    kept = sampled_images.c
    of_source = (kept.model == window.model) & (kept.source == window.source)
    since = connection.scalar(sql.select(sql.func.min(kept.time)).where(of_source, kept.pool.in_(Pool.sampled())))
    return since, set(connection.scalars(sql.select(kept.hash).where(of_source, kept.pool == Pool.LABELLED)))


def _match(
    draws: Sequence[datetime], pictures: Sequence[tuple[str, datetime]], sampled_since: datetime | None
) -> list[str]:
    """Gives each draw the next picture of its period, for as long as nearly all of them get one."""
    times, count = sorted(draws), min(_PERIODS, len(draws) // _LEAST_IN_A_PERIOD)
    starts = [times[len(times) * period // count] for period in range(1, count)]
    waiting: dict[int, deque[str]] = defaultdict(deque)
    for image, time in pictures:
        waiting[bisect_right(starts, time)].append(image)
    pictured, order, missed, fair = set(waiting), [], 0, 0
    for time in draws:
        period = bisect_right(starts, time)
        if waiting[period]:
            order.append(waiting[period].popleft())
            if missed <= _MOST_MISSED * (missed + len(order)):
                fair = len(order)
        # Traffic from before pictures were kept cannot be labelled, and must not block the rest.
        elif period in pictured or (sampled_since and time >= sampled_since):
            missed += 1
    return order[:fair]


def _waiting(
    database: LogDatabase,
    connection: sql.Connection,
    window: AuditQuery,
    order: Sequence[str],
    skipped: Sequence[str] = (),
) -> Iterator[str]:
    """The id of each image's first audit, unless the image or the request was labelled, skipped or given earlier."""
    chosen = database.readable(feedback.c.chosen)
    newest = sql.select(feedback.c.request_id, feedback.c.model).order_by(feedback.c.time.desc())
    labels = newest.where(feedback.c.model == window.model, chosen == Chosen.RANDOM).limit(_NEWEST_LABELS).subquery()
    same_request = (labels.c.request_id == audits.c.request_id) & (labels.c.model == audits.c.model)
    labelled = sql.select(audits.c.image_hash).join_from(labels, audits, same_request).where(tested_per_row(window))
    done, requests = set(connection.scalars(labelled)), set()
    for batch in key_batches(skipped):
        is_skipped = audits.c.id.in_(batch)
        for image, request_id in connection.execute(
            sql.select(audits.c.image_hash, audits.c.request_id).where(is_skipped)
        ):
            done.add(image)
            requests.add(request_id)
    order = [image for image in order if image not in done]
    how = sql.select(chosen).select_from(feedback).where(SAME_REQUEST).correlate(audits).scalar_subquery()
    for hashes in key_batches(order):
        ids = audit_ids_of(connection, window, hashes)
        described = sql.select(audits.c.image_hash, audits.c.id, audits.c.request_id, how.label("chosen"))
        rows = {row.image_hash: row for row in connection.execute(described.where(audits.c.id.in_(ids.values())))}
        for row in (rows[image] for image in hashes if image in rows):
            if row.chosen != Chosen.RANDOM and row.request_id not in requests:
                yield row.id
            requests.add(row.request_id)
