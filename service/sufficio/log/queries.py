"""Reads the log. The report, `log export` and `calibrate --from-log` all choose their audits with an `AuditQuery`."""

import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any

import sqlalchemy as sql

from sufficio.bundle.classes import Classes
from sufficio.bundle.references import StoredReference, parse_reference
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.schema import audits, feedback, images, models, references

SAME_REQUEST = (feedback.c.request_id == audits.c.request_id) & (feedback.c.model == audits.c.model)

KEYS_IN_A_QUERY = 500

_PAGE_ROWS = 1000
_EVIDENCE_COLUMNS, _INPUT_COLUMNS = ("mask", "crop", "evidence"), ("properties", "early_layers", "embedding")


@dataclass(frozen=True)
class AuditQuery:
    """Which audits to read. What is None is not filtered on, and every bound is inclusive.

    `predicted` is a class's name or index. `has_fair_area` asks for an area that drift statistics may use:
    an oversampled one is fair only within a `source`. `alarmed` asks whether the audit's source had an alarm.
    """

    since: datetime | None = None
    until: datetime | None = None
    model: str | None = None
    version: str | None = None
    source: str | None = None
    search_id: str | None = None
    ids: Sequence[str] | None = None
    predicted: str | None = None
    monitored: bool | None = None
    flagged: bool | None = None
    labelled: bool | None = None
    has_fair_area: bool | None = None
    min_risk: float | None = None
    min_percentile: float | None = None
    max_percentile: float | None = None
    alarmed: bool | None = None

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise InvalidInputError("--since must be before --until")


class Order(Enum):
    NEWEST = auto()
    RISKIEST = auto()
    SMALLEST_MARGIN = auto()
    SMALLEST_AREA = auto()


# Each sorts from high to low, and is never NULL, so that a page can start after a value of it.
_SORT_KEYS: dict[Order, sql.ColumnElement[Any]] = {
    Order.NEWEST: audits.c.time,
    Order.RISKIEST: sql.func.coalesce(audits.c.error_risk, -1),
    Order.SMALLEST_MARGIN: -audits.c.margin,
    Order.SMALLEST_AREA: -sql.func.coalesce(audits.c.area, 2),
}


@dataclass(frozen=True)
class AuditPage:
    """Some audits, and where the next page starts, or None after the last one."""

    audits: list[LoggedAudit]
    next: tuple[Any, str] | None


@dataclass(frozen=True)
class Series:
    """How many audits one model version and search id has, and from when to when."""

    model: str
    version: str
    search_id: str
    count: int
    monitored: int
    first: datetime
    last: datetime


def read_page(
    database: LogDatabase,
    query: AuditQuery,
    order: Order = Order.NEWEST,
    *,
    size: int = _PAGE_ROWS,
    after: tuple[Any, str] | None = None,
    with_evidence: bool = False,
    with_inputs: bool = False,
) -> AuditPage:
    """Reads the audits that follow an earlier page's `next`. Rows written meanwhile never shift a page."""
    left_out = _EVIDENCE_COLUMNS * (not with_evidence) + _INPUT_COLUMNS * (not with_inputs)
    key, columns = _SORT_KEYS[order], [column for column in audits.c if column.name not in left_out]
    chosen = sql.select(key.label("key"), *map(database.readable, columns), feedback.c.label.label("true_label"))
    chosen = chosen.select_from(audits.outerjoin(feedback, SAME_REQUEST)).where(*conditions_of(database, query))
    if after:
        chosen = chosen.where(key <= after[0], (key < after[0]) | (audits.c.id < after[1]))
    with database.transaction() as connection:
        result = connection.execute(chosen.order_by(key.desc(), audits.c.id.desc()).limit(size))
        names, rows = list(result.keys())[1:], result.all()
    found = [LoggedAudit(**dict(zip(names, row[1:], strict=True))) for row in rows]
    return AuditPage(found, (rows[-1][0], found[-1].id) if len(rows) == size else None)


def read_audits(
    database: LogDatabase,
    query: AuditQuery,
    order: Order = Order.NEWEST,
    *,
    limit: int | None = None,
    with_evidence: bool = False,
    with_inputs: bool = False,
) -> Iterator[LoggedAudit]:
    """Reads page after page, each in its own short transaction.

    `with_evidence` adds each mask and picture, and `with_inputs` the image's properties and the model's features.
    """
    after, left = None, sys.maxsize if limit is None else limit
    while left:
        size = min(left, _PAGE_ROWS)
        page = read_page(
            database, query, order, size=size, after=after, with_evidence=with_evidence, with_inputs=with_inputs
        )
        yield from page.audits
        after, left = page.next, left - len(page.audits) if page.next else 0


def key_batches(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    """Some keys at a time, since a database limits the parameters of one query."""
    return (keys[start : start + KEYS_IN_A_QUERY] for start in range(0, len(keys), KEYS_IN_A_QUERY))


def series_in(database: LogDatabase, query: AuditQuery) -> list[Series]:
    keys = audits.c.model, audits.c.version, audits.c.search_id
    counts = sql.func.count(), sql.func.count().filter(audits.c.monitored)
    figures: list[sql.ColumnElement[Any]] = [*counts, sql.func.min(audits.c.time), sql.func.max(audits.c.time)]
    conditions = conditions_of(database, query)
    with database.transaction() as connection:
        newest = connection.execute(
            sql.select(*keys).where(*conditions).order_by(audits.c.time.desc()).limit(1)
        ).first()
        if newest is None:
            return []
        # Most audits are of the newest series, and counting those by themselves saves sorting them.
        is_newest = sql.and_(*map(operator.eq, keys, newest))
        main = Series(*newest, *connection.execute(sql.select(*figures).where(*conditions, is_newest)).one())
        others = connection.execute(sql.select(*keys, *figures).where(*conditions, ~is_newest).group_by(*keys))
        return [*(Series(*row) for row in others), main]


def nothing_matches(database: LogDatabase, wanted: str = "") -> InvalidInputError:
    """The error for a query that found no audit, which says what the log does hold."""
    held = sorted(series_in(database, AuditQuery()), key=lambda series: series.last, reverse=True)
    lines = [
        f"{s.count:,} of {s.model} (version {s.version}, search {s.search_id}) "
        f"from {s.first:%Y-%m-%d %H:%M} to {s.last:%Y-%m-%d %H:%M} UTC"
        for s in held[:5]
    ]
    advice = f"It has {'; '.join(lines)}. Widen the window or the filters" if held else "It is empty; send some traffic"
    return InvalidInputError(f"no audit in {database.name} matches {wanted or 'the filters'}. {advice}")


def read_image(database: LogDatabase, image_hash: str) -> bytes | None:
    with database.transaction() as connection:
        data: bytes | None = connection.scalar(sql.select(images.c.data).where(images.c.hash == image_hash))
    return data


def read_logged_reference(database: LogDatabase, reference_id: str) -> StoredReference | None:
    with database.transaction() as connection:
        text = connection.scalar(sql.select(references.c.document).where(references.c.id == reference_id))
    return parse_reference(text, f"the reference {reference_id} in {database.name}") if text else None


def logged_classes(database: LogDatabase) -> dict[tuple[str, str], Classes]:
    """The classes of each model and version that has written to the log."""
    with database.transaction() as connection:
        rows = connection.execute(sql.select(*map(database.readable, models.c)))
        return {(row.model, row.version): Classes(tuple(row.labels), bool(row.multi_label)) for row in rows}


def served_folders(database: LogDatabase) -> dict[tuple[str, str], str]:
    """Where a server last had the bundle of each model and version. An earlier release did not say."""
    with database.transaction() as connection:
        rows = connection.execute(sql.select(models.c.model, models.c.version, database.readable(models.c.folder)))
        return {(model, version): folder for model, version, folder in rows if folder}


def conditions_of(database: LogDatabase, query: AuditQuery) -> list[sql.ColumnElement[bool]]:
    column = audits.c
    has_fair_area = column.area.is_not(None) & ~column.extra_search
    if query.source is None:
        has_fair_area &= database.readable(column.oversampled).is_not(True)
    equal: dict[str, sql.ColumnElement[Any]] = {
        **{name: column[name] for name in ("model", "version", "source", "search_id", "monitored", "flagged")},
        "labelled": sql.exists().where(SAME_REQUEST).correlate(audits),
        "has_fair_area": has_fair_area,
    }
    at_least = {"since": column.time, "min_risk": column.error_risk, "min_percentile": column.percentile}
    at_most = {"until": column.time, "max_percentile": column.percentile}
    found = [
        compare(expression, value)
        for compare, expressions in ((operator.eq, equal), (operator.ge, at_least), (operator.le, at_most))
        for name, expression in expressions.items()
        if (value := getattr(query, name)) is not None
    ]
    if query.ids is not None:
        found.append(column.id.in_(query.ids))
    if query.alarmed is not None:
        signal = database.readable(column.signal)
        found.append(signal.is_not(None) if query.alarmed else signal.is_(None))
    if query.predicted:
        indices = {key: Classes(each.names).truth(query.predicted) for key, each in logged_classes(database).items()}
        if not (classes := [(*key, index) for key, index in indices.items() if index is not None]):
            raise InvalidInputError(
                f"no model in the log has exactly one class {query.predicted!r}; give a class's name or index"
            )
        found.append(sql.tuple_(column.model, column.version, column.class_index).in_(classes))
    return found
