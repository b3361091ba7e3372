"""Counts every label in the log, for the metrics and for `sufficio log feedback`."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sql

from sufficio.log.accuracy import LabelCounts, add_labels, audits_to_cover, grouped_labels, labelled_audits
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, logged_classes
from sufficio.log.schema import audits, feedback

# A query refuses a span of no length.
_MOMENT = timedelta(microseconds=1)
# A few picked labels may happen to be neighbours, and one always covers its own span.
_LEAST_FOR_THEIR_OWN_SPAN = 100


@dataclass
class Tally:
    """All the labels of a model version, however they were chosen. The counts are as in `LabelCounts`.

    `spans` has the times of each source's first and last labelled audit.
    """

    labelled: int = 0
    right: int = 0
    estimated: int = 0
    estimated_right: float = 0.0
    by_source: dict[str, LabelCounts] = field(default_factory=dict)
    spans: dict[str, tuple[datetime, datetime]] = field(default_factory=dict)

    def add(self, source: str, counts: LabelCounts, span: tuple[datetime, datetime]) -> None:
        self.labelled += counts.labelled
        self.right += counts.right
        self.estimated += counts.estimated
        self.estimated_right += counts.estimated_right
        self.by_source[source], self.spans[source] = counts, span


def tally_labels(database: LogDatabase, given_since: datetime | None = None) -> dict[tuple[str, str], Tally]:
    """By model and version, and within each by source."""
    given = sql.select(*map(database.readable, feedback.c))
    given = given.where(feedback.c.time >= given_since) if given_since else given
    sources: dict[tuple[str, str, str], LabelCounts] = defaultdict(LabelCounts)
    spans: dict[tuple[str, str, str], tuple[datetime, datetime]] = {}
    tallies: dict[tuple[str, str], Tally] = defaultdict(Tally)
    with database.transaction() as connection:
        rows = connection.execute(grouped_labels(labelled_audits(database, audits, given.subquery()))).all()
    classes = logged_classes(database) if rows else {}
    for row in rows:
        add_labels(sources[key := (row.model, row.version, row.source)], row, classes)
        first, last = spans.get(key, (row.first, row.last))
        spans[key] = min(first, row.first), max(last, row.last)
    with database.transaction() as connection:
        for key, counts in sources.items():
            if counts.random < counts.labelled:
                since, until = _span(*spans[key], counts, given_since)
                counts.audits = audits_to_cover(connection, AuditQuery(since, until, *key), counts)
            if counts.labelled:
                tallies[key[:2]].add(key[2], counts, spans[key])
    return dict(tallies)


def _span(
    first: datetime, last: datetime, counts: LabelCounts, given_since: datetime | None
) -> tuple[datetime | None, datetime | None]:
    """What a source's labels must cover to be a complete check. `first` and `last` are its labelled audits' times."""
    if given_since:
        # The labels of later audits may be on their way.
        return min(first, given_since) - _MOMENT, last
    return (first - _MOMENT, last) if counts.labelled >= _LEAST_FOR_THEIR_OWN_SPAN else (None, None)
