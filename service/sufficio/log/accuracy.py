"""Accuracy as labels measure it. Only fair labels count: those drawn at random, or those of a check of everything."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from datetime import timedelta
from typing import Any, Self

import sqlalchemy as sql

from sufficio.audit.multi_label import is_right
from sufficio.bundle.classes import Classes
from sufficio.log.database import LogDatabase
from sufficio.log.labels import Chosen
from sufficio.log.queries import AuditQuery, key_batches, logged_classes
from sufficio.log.schema import audits, feedback
from sufficio.log.windows import BY_HASH, in_window, tested_per_row
from sufficio.monitor.confidence_sequence import confidence_sequence

_NEARLY_ALL = 0.9
# Matching this many labels to their audits takes about a tenth of a second.
_MOST_MATCHED = 8000
_LEAST_FOR_A_SOURCE = 100
# Random labels cost somebody's time, so many more of them are read in full.
_MOST_RANDOM = 60_000
# How long before its audit a label may come.
_MOST_EARLY = timedelta(hours=1)


@dataclass(frozen=True)
class MeasuredAccuracy:
    """`labelled` and `right` count fair labels, and `other_labels` the rest.

    `low` and `high` are a 95% confidence sequence, which holds however often it is read.
    """

    labelled: int = 0
    right: int = 0
    value: float | None = None
    low: float | None = None
    high: float | None = None
    other_labels: int = 0


@dataclass(frozen=True)
class FairCounts:
    """Fair labels, the `other` ones, and the audits that a check of nearly everything left `unlabelled`."""

    labelled: int
    right: int
    other: int = 0
    unlabelled: int = 0

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip((0, 0, 0, 0), *map(astuple, parts), strict=True)))

    def bounds(self) -> tuple[float, float]:
        # What a check left out may be all wrong, or all right.
        unknown = self.unlabelled / max(1, self.labelled + self.unlabelled)
        low, high = confidence_sequence(self.right, self.labelled)
        return (1 - unknown) * low, high + unknown * (1 - high)

    def accuracy(self) -> MeasuredAccuracy:
        if not self.labelled:
            return MeasuredAccuracy(other_labels=self.other)
        return MeasuredAccuracy(self.labelled, self.right, self.right / self.labelled, *self.bounds(), self.other)


@dataclass
class LabelCounts:
    """One source's labels. `audits` counts its audits in the span, and `labelled_audits` those with a label.

    Those two count every try of a request, and the others each request once. `estimated_right` adds up 1 − risk over
    the labelled requests that have a risk, which `estimated` counts.
    """

    labelled: int = 0
    right: int = 0
    random: int = 0
    random_right: int = 0
    estimated: int = 0
    estimated_right: float = 0.0
    labelled_audits: int = 0
    audits: int = 0

    @property
    def is_complete_check(self) -> bool:
        """Whether the labels cover nearly all audits, so that it does not matter how they were chosen."""
        return self.random < self.labelled and 0 < _NEARLY_ALL * self.audits <= self.labelled_audits

    def fair(self) -> FairCounts:
        if self.is_complete_check:
            return FairCounts(self.labelled, self.right, unlabelled=max(0, self.audits - self.labelled_audits))
        return FairCounts(self.random, self.random_right, other=self.labelled - self.random)


def measured_accuracy(database: LogDatabase, window: AuditQuery) -> dict[str, MeasuredAccuracy]:
    """For each source that has labels in the window: its model, version, source and times. Other filters are ignored.

    With very many labels, a busy source's are read for a random part of its audits. `other_labels` is then an estimate,
    and for a check of everything `labelled` and `right` count that part.
    """
    classes, chosen = logged_classes(database), database.readable(feedback.c.chosen)
    labels = sql.select(feedback.c.request_id, feedback.c.model, feedback.c.label, chosen)
    labels = labels.where(feedback.c.model == window.model) if window.model is not None else labels
    with database.transaction() as connection:

        def count(pairs: sql.Select[Any]) -> dict[str, LabelCounts]:
            found: dict[str, LabelCounts] = defaultdict(LabelCounts)
            for row in connection.execute(grouped_labels(pairs)):
                add_labels(found[row.source], row, classes)
            return {source: counts for source, counts in found.items() if counts.labelled}

        def count_from(some: sql.Select[Any], most: int) -> dict[str, LabelCounts]:
            # The limit makes the database start from this side of the join.
            return count(
                labelled_audits(database, audits, some.limit(2 * most).subquery()).where(tested_per_row(window))
            )

        exact = None
        if _is_under(connection, labels, _MOST_MATCHED):
            exact = count_from(labels, _MOST_MATCHED)
        elif _is_under(connection, rows := _rows(database).where(*in_window(window)), 2 * _MOST_MATCHED):
            exact = count(labelled_audits(database, rows.limit(4 * _MOST_MATCHED).subquery(), labels.subquery()))
        if exact is not None:
            doubtful = {source: each for source, each in exact.items() if each.random < each.labelled}
            for source, total in _audits_against(connection, window, doubtful).items():
                doubtful[source].audits = total
            return {source: counts.fair().accuracy() for source, counts in exact.items()}

        recent = labels.where(feedback.c.time >= window.since - _MOST_EARLY) if window.since else labels
        random = recent.where(chosen == Chosen.RANDOM)
        has_all_random = _is_under(connection, random, _MOST_RANDOM)
        drawn = count_from(random, _MOST_RANDOM) if has_all_random else {}
        measured = {source: counts.fair().accuracy() for source, counts in drawn.items()}
        others = chosen.is_(None), chosen == Chosen.PICKED
        if has_all_random and all(_is_under(connection, recent.where(each), 1) for each in others):
            return measured
        totals = _audits_by_source(connection, window)
        most = max(_LEAST_FOR_A_SOURCE, _MOST_MATCHED // max(1, len(totals)))
        for part in _parts(database, window, totals, most):
            for source, counts in count(labelled_audits(database, part, labels.subquery())).items():
                counts.audits = min(most, totals[source])
                measured[source] = _scaled(counts, totals[source], drawn.get(source))
    return measured


def labelled_audits(database: LogDatabase, among: sql.FromClause, labels: sql.FromClause) -> sql.Select[Any]:
    """Each of some audits that has one of some labels, with that label."""
    own = (among.c[name] for name in ("model", "version", "source", "request_id", "time", "class_index", "error_risk"))
    labels_on = database.readable(audits.c.labels_on) if among is audits else among.c.labels_on
    same_request = (labels.c.request_id == among.c.request_id) & (labels.c.model == among.c.model)
    return sql.select(*own, labels_on, labels.c.label, labels.c.chosen).join_from(labels, among, same_request)


def grouped_labels(pairs: sql.Select[Any]) -> sql.Select[Any]:
    """Counts `labelled_audits` by source, prediction and label. A request that was retried counts once."""
    each, names = pairs.subquery().c, ("model", "version", "class_index", "labels_on", "label", "chosen")
    keys = [each[name] for name in names]
    requests = sql.select(
        *keys,
        sql.func.min(each.source).label("source"),
        sql.func.count().label("tries"),
        sql.func.avg(each.error_risk).label("risk"),
        sql.func.min(each.time).label("first"),
        sql.func.max(each.time).label("last"),
    )
    request = requests.group_by(*keys, each.request_id).subquery().c
    groups = [request[name] for name in (*names, "source")]
    return sql.select(
        *groups,
        sql.func.count().label("requests"),
        sql.cast(sql.func.sum(request.tries), sql.Integer).label("tries"),
        sql.func.count(request.risk).label("with_risk"),
        sql.func.coalesce(sql.func.sum(request.risk), 0).label("risk"),
        sql.func.min(request.first).label("first"),
        sql.func.max(request.last).label("last"),
    ).group_by(*groups)


def add_labels(counts: LabelCounts, row: sql.Row[Any], classes: Mapping[tuple[str, str], Classes]) -> None:
    """Adds a row of `grouped_labels`, unless its label is no class of that version."""
    if (truth := classes.get((row.model, row.version), Classes()).truth(row.label)) is None:
        return
    right = row.requests * is_right(truth, row.class_index, row.labels_on)
    counts.labelled += row.requests
    counts.right += right
    counts.labelled_audits += row.tries
    counts.estimated += row.with_risk
    counts.estimated_right += row.with_risk - row.risk
    if row.chosen == Chosen.RANDOM:
        counts.random += row.requests
        counts.random_right += right


def audits_to_cover(connection: sql.Connection, window: AuditQuery, counts: LabelCounts) -> int:
    """Counts a source's audits, but only until it is plain that its labels do not cover nearly all of them."""
    enough = sql.select(audits.c.time).where(*in_window(window)).limit(int(counts.labelled_audits / _NEARLY_ALL) + 2)
    return connection.execute(sql.select(sql.func.count()).select_from(enough.subquery())).scalar_one()


def _is_under(connection: sql.Connection, rows: sql.Select[Any], count: int) -> bool:
    first = rows.with_only_columns(sql.literal(1), maintain_column_froms=True).limit(count).subquery()
    return connection.execute(sql.select(sql.func.count()).select_from(first)).scalar_one() < count


def _rows(database: LogDatabase) -> sql.Select[Any]:
    names = "model", "version", "source", "request_id", "time", "class_index", "error_risk", "labels_on"
    return sql.select(*(database.readable(audits.c[name]) for name in names))


def _audits_against(
    connection: sql.Connection, window: AuditQuery, labelled: Mapping[str, LabelCounts]
) -> dict[str, int]:
    # A query for each source is quicker than counting every audit, up to a few hundred of them.
    if len(labelled) > 300:
        return {source: total for source, total in _audits_by_source(connection, window).items() if source in labelled}
    return {source: audits_to_cover(connection, _of(window, source), each) for source, each in labelled.items()}


def _audits_by_source(connection: sql.Connection, window: AuditQuery) -> dict[str, int]:
    counted = sql.select(audits.c.source, sql.func.count()).where(*in_window(window)).group_by(audits.c.source)
    return {source: total for source, total in connection.execute(counted)}  # noqa: C416


def _parts(database: LogDatabase, window: AuditQuery, totals: Mapping[str, int], most: int) -> Iterator[sql.Subquery]:
    """All the audits of the quiet sources, and `most` of each other source's, chosen by their image's hash."""
    rows = _rows(database)
    quiet = [source for source, total in totals.items() if total <= most]
    for some in key_batches(quiet):
        # The limit makes the database start from these audits, and not from the labels.
        yield rows.where(*in_window(window), audits.c.source.in_(some)).limit(2 * most * len(some)).subquery()
    for source in totals.keys() - quiet:
        own = rows.where(*in_window(_of(window, source)), BY_HASH)
        yield own.order_by(audits.c.image_hash).limit(most).subquery()


def _scaled(part: LabelCounts, total: int, drawn: LabelCounts | None) -> MeasuredAccuracy:
    """A source's accuracy from a part of its audits, and from all of its random labels if those were few."""
    if part.is_complete_check:
        return part.fair().accuracy()
    fair = drawn or part
    other = round((part.labelled - part.random) * total / part.audits)
    return FairCounts(fair.random, fair.random_right, other).accuracy()


def _of(window: AuditQuery, source: str) -> AuditQuery:
    return replace(window, source=source)
