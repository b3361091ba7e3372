"""Finds the audits whose whole picture the log holds."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, key_batches, read_audits
from sufficio.log.schema import audits, images
from sufficio.log.windows import in_window

_NEAREST_AUDITS = 1000


def pictured_audits(database: LogDatabase, window: AuditQuery, limit: int, *, newest: bool) -> list[LoggedAudit]:
    """One audit for each of a source's newest pictures, newest first, or for its oldest ones, oldest first."""
    nearest = sql.select(audits.c.image_hash, audits.c.id).where(*in_window(window))
    edge = nearest.order_by(audits.c.time.desc() if newest else audits.c.time).limit(_NEAREST_AUDITS)
    ids: dict[str, str] = {}
    with database.transaction() as connection:
        rows = connection.execute(edge.add_columns(is_kept(audits.c.image_hash))).all()
        for image, audit_id, kept in rows:
            if kept:
                ids.setdefault(image, audit_id)
        # Where pictures are sparse, it is quicker to start from them.
        if len(ids) < limit and len(rows) == _NEAREST_AUDITS:
            found = sorted(kept_images(connection, window, newest=newest), key=lambda each: each[1], reverse=newest)
            hashes = [image for image, _ in found[:limit]]
            by_image = audit_ids_of(connection, window, hashes, newest=newest)
            ids = {image: by_image[image] for image in hashes if image in by_image}
    return audits_by_id(database, list(ids.values())[:limit])


def is_kept(image_hash: sql.ColumnElement[str]) -> sql.ColumnElement[bool]:
    return sql.select(images.c.hash).where(images.c.hash == image_hash).scalar_subquery().is_not(None)


def kept_images(connection: sql.Connection, window: AuditQuery, *, newest: bool = False) -> list[tuple[str, datetime]]:
    """The hash of every picture that the window has, with the time of its first audit there, or of its newest."""
    pictures = sql.select(images.c.hash, _of_one_audit(audits.c.time, window, newest))
    is_there = sql.exists().where(audits.c.image_hash == images.c.hash, *in_window(window))
    return [(image, time) for image, time in connection.execute(pictures.where(is_there)) if time]


def audit_ids_of(
    connection: sql.Connection, window: AuditQuery, hashes: Sequence[str], *, newest: bool = False
) -> dict[str, str]:
    """For each of these pictures, the id of its first audit in the window, or of its newest."""
    chosen = sql.select(images.c.hash, _of_one_audit(audits.c.id, window, newest))
    found: dict[str, str] = {}
    for batch in key_batches(hashes):
        rows = connection.execute(chosen.where(images.c.hash.in_(batch)))
        found |= {image: audit_id for image, audit_id in rows if audit_id}
    return found


def audits_by_id(database: LogDatabase, ids: Sequence[str]) -> list[LoggedAudit]:
    """In the order of the ids, and with their evidence."""
    found: dict[str, LoggedAudit] = {}
    for batch in key_batches(ids):
        some = AuditQuery(ids=batch)
        found |= {audit.id: audit for audit in read_audits(database, some, with_evidence=True)}
    return [found[each] for each in ids if each in found]


def _of_one_audit(column: sql.Column[Any], window: AuditQuery, newest: bool) -> sql.ScalarSelect[Any]:
    of_image = sql.select(column).where(audits.c.image_hash == images.c.hash, *in_window(window))
    return of_image.order_by(audits.c.time.desc() if newest else audits.c.time).limit(1).scalar_subquery()
