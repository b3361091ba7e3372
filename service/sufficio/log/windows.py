"""A window of the log: a model's or a source's audits over a span of time, whatever was predicted."""

from dataclasses import replace

import sqlalchemy as sql

from sufficio.bundle.classes import Classes
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, logged_classes, nothing_matches
from sufficio.log.schema import audits

# True of every hash. It has SQLite read a long window by hash, where it would read it by time and sort all of it.
BY_HASH = audits.c.image_hash.between("", "g")


def in_window(window: AuditQuery) -> list[sql.ColumnElement[bool]]:
    """Leaves out the query's other filters, since a choice by class or risk would spoil a random sample."""
    named = {audits.c.model: window.model, audits.c.version: window.version, audits.c.source: window.source}
    found = [column == value for column, value in named.items() if value is not None]
    if window.since:
        found.append(audits.c.time >= window.since)
    if window.until:
        found.append(audits.c.time <= window.until)
    return found


def tested_per_row(window: AuditQuery) -> sql.ColumnElement[bool]:
    """The window as one test that no index serves, so that a join starts from its other, smaller side."""
    return sql.case((sql.and_(sql.true(), *in_window(window)), 1), else_=0) == 1


def only_model_of(database: LogDatabase, window: AuditQuery) -> tuple[AuditQuery, Classes]:
    """Names the one model that has audits in a window, and gives the classes of its newest audit's version."""
    classes, versions = logged_classes(database), {}
    with database.transaction() as connection:
        for model in sorted({name for name, _ in classes if window.model in (None, name)}):
            newest = sql.select(audits.c.version).where(*in_window(replace(window, model=model)))
            if version := connection.scalar(newest.order_by(audits.c.time.desc()).limit(1)):
                versions[model] = version
    if not versions:
        raise nothing_matches(database, f"the source {window.source!r} and the other filters")
    if len(versions) > 1:
        raise InvalidInputError(f"{' and '.join(versions)} both have audits in this window; name one with --model")
    ((model, version),) = versions.items()
    return replace(window, model=model), classes[model, version]
