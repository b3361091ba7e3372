"""Draws an even sample of audits within each source, in the database."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import sqlalchemy as sql

from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, conditions_of, key_batches, read_audits
from sufficio.log.schema import audits
from sufficio.log.summaries import SourceTotals

# Multiples of the golden ratio spread evenly, yet fall in step with no rhythm that the traffic may have.
_GOLDEN, _TURN = 2_654_435_761, 2**32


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
        for some in key_batches(names):
            draws |= _draw(database, query, some, own_share)
    found = [audit for ids in key_batches(list(draws)) for audit in read_audits(database, AuditQuery(ids=ids))]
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
