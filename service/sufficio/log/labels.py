"""Late labels. They have a table of their own, so one may come before its audit, and to any replica."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

import sqlalchemy as sql

from sufficio.bundle.classes import Classes
from sufficio.errors import InvalidInputError, LogError
from sufficio.log.database import LogDatabase
from sufficio.log.queries import key_batches
from sufficio.log.schema import audits, feedback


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
    """All or none. The same label again changes nothing, and another replaces it.

    A request that was drawn at random stays so, whoever corrects its label.
    """
    if database.is_behind:
        raise LogError(f"{database.name} is read-only here, so no label was stored; open it with the right to write")
    insert, now = database.insert(feedback), datetime.now(UTC)
    new, old = insert.excluded, feedback.c
    chosen = sql.case((old.chosen == Chosen.RANDOM.value, old.chosen), else_=sql.func.coalesce(new.chosen, old.chosen))
    upsert = insert.on_conflict_do_update(
        index_elements=list(feedback.primary_key),
        set_={"label": new.label, "time": new.time, "chosen": chosen},
        where=(old.label != new.label) | old.chosen.is_distinct_from(chosen),
    )
    if rows := [{**vars(label), "time": now} for label in labels]:
        with database.transaction() as connection:
            connection.execute(upsert, rows)


def models_by_request(database: LogDatabase, request_ids: Sequence[str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    with database.transaction() as connection:
        for batch in key_batches(request_ids):
            wanted = audits.c.request_id.in_(batch)
            for request_id, model in connection.execute(sql.select(audits.c.request_id, audits.c.model).where(wanted)):
                found.setdefault(request_id, set()).add(model)
    return found


def how_chosen(database: LogDatabase, request_ids: Sequence[str]) -> dict[tuple[str, str], str | None]:
    """How each of these requests came to be labelled, by request id and model."""
    found: dict[tuple[str, str], str | None] = {}
    labels = sql.select(feedback.c.request_id, feedback.c.model, database.readable(feedback.c.chosen))
    with database.transaction() as connection:
        for batch in key_batches(request_ids):
            wanted = feedback.c.request_id.in_(batch)
            found |= {(row.request_id, row.model): row.chosen for row in connection.execute(labels.where(wanted))}
    return found
