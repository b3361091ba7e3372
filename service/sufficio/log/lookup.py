"""Finds the audits of one request or one image, and reads what a candidate version made of them."""

import re
from collections.abc import Sequence

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.schema import audits, candidate_audits, images

MOST_MATCHES = 50

_START_OF_A_HASH = re.compile(r"(?i)(?:sha256:)?([0-9a-f]{8,64})")


def find_audit_ids(database: LogDatabase, key: str) -> list[str]:
    """By request id, by audit id, or by an image's hash or its first eight digits."""
    # A pasted key may have spaces around it, but a request id may have them of its own.
    conditions = [audits.c.request_id == key, audits.c.request_id == key.strip(), audits.c.id == key.strip()]
    if digits := _START_OF_A_HASH.fullmatch(key.strip()):
        # A range, since neither database uses its index for LIKE.
        conditions.append(audits.c.image_hash.between(digits[1].lower(), digits[1].lower().ljust(64, "f")))
    with database.transaction() as connection:
        # In no order, since a frozen camera's one image may have a million audits.
        found = (
            connection.scalars(sql.select(audits.c.id).where(each).limit(MOST_MATCHES)).all() for each in conditions
        )
        return list(next(filter(None, found), []))


def read_candidate_audits(database: LogDatabase, ids: Sequence[str]) -> dict[str, LoggedAudit]:
    with database.transaction() as connection:
        rows = connection.execute(sql.select(candidate_audits).where(candidate_audits.c.id.in_(ids)))
        return {row.id: LoggedAudit(**row._asdict()) for row in rows}


def kept_hashes(database: LogDatabase, hashes: Sequence[str]) -> set[str]:
    """Those of these images whose picture the log holds."""
    with database.transaction() as connection:
        return set(connection.scalars(sql.select(images.c.hash).where(images.c.hash.in_(hashes))))
