"""Late labels. They have a table of their own, so one may come before its audit, and to any replica."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sql

from sufficio.audit.multi_label import is_right
from sufficio.bundle.classes import Classes
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.queries import SAME_REQUEST, logged_classes
from sufficio.log.schema import audits, feedback

_IDS_IN_A_QUERY = 500


class Chosen(StrEnum):
    """How a request came to be labelled."""

    RANDOM = "random"
    PICKED = "picked"


@dataclass(frozen=True)
class Label:
    """`chosen` is None where the sender did not say."""

    request_id: str
    model: str
    label: str
    chosen: Chosen | None = None


@dataclass
class Tally:
    """`estimated_right` adds up 1 − risk over the labelled audits that have a risk, which `estimated` counts."""

    labelled: int = 0
    right: int = 0
    estimated: int = 0
    estimated_right: float = 0.0
    by_source: dict[str, "Tally"] = field(default_factory=dict)


def models_that_know(label: str, classes_by_model: Iterable[tuple[str, Classes]]) -> set[str]:
    """Raises if there is none."""
    known, refusal = set(), InvalidInputError("there is no model to give a label to")
    for model, classes in classes_by_model:
        try:
            classes.parse(label)
        except InvalidInputError as error:
            refusal = error
        else:
            known.add(model)
    if not known:
        raise refusal
    return known


def store_labels(database: LogDatabase, labels: Iterable[Label]) -> None:
    """All or none. The same label again changes nothing, and another replaces it."""
    insert = database.insert(feedback)
    changes = {"label": insert.excluded.label, "time": insert.excluded.time}
    upsert = insert.on_conflict_do_update(
        index_elements=list(feedback.primary_key), set_=changes, where=feedback.c.label != insert.excluded.label
    )
    now = datetime.now(UTC)
    with database.transaction() as connection:
        connection.execute(upsert, [{**vars(label), "time": now} for label in labels])


def models_by_request(database: LogDatabase, request_ids: Sequence[str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    with database.transaction() as connection:
        for start in range(0, len(request_ids), _IDS_IN_A_QUERY):
            wanted = audits.c.request_id.in_(request_ids[start : start + _IDS_IN_A_QUERY])
            for request_id, model in connection.execute(sql.select(audits.c.request_id, audits.c.model).where(wanted)):
                found.setdefault(request_id, set()).add(model)
    return found


def tally_labels(database: LogDatabase, given_since: datetime | None = None) -> dict[tuple[str, str], Tally]:
    """By model and version, and within each by source. A request that was retried counts once."""
    keys = (
        audits.c.model,
        audits.c.version,
        audits.c.class_index,
        database.readable(audits.c.labels_on),
        feedback.c.label,
    )
    of_request = sql.func.min(audits.c.source).label("source"), sql.func.avg(audits.c.error_risk).label("risk")
    each = sql.select(*keys, *of_request).join(feedback, SAME_REQUEST)
    requests = each.where(feedback.c.time >= given_since if given_since else sql.true())
    rows = requests.group_by(*keys, audits.c.request_id).subquery()
    groups = *list(rows.c)[: len(keys)], rows.c.source
    sums = sql.func.count(), sql.func.count(rows.c.risk), sql.func.coalesce(sql.func.sum(rows.c.risk), 0)
    with database.transaction() as connection:
        counted: Sequence[Any] = connection.execute(sql.select(*groups, *sums).group_by(*groups)).all()
    classes = logged_classes(database) if counted else {}
    tallies: dict[tuple[str, str], Tally] = {}
    for model, version, predicted, labels_on, label, source, count, with_risk, risk in counted:
        if (truth := classes.get((model, version), Classes()).truth(label)) is not None:
            whole = tallies.setdefault((model, version), Tally())
            for tally in whole, whole.by_source.setdefault(source, Tally()):
                tally.labelled += count
                tally.right += count * is_right(truth, predicted, labels_on)
                tally.estimated += with_risk
                tally.estimated_right += with_risk - risk
    return tallies
