"""Finds what a logged audit was compared with: its reference, and its source's normal."""

from collections.abc import Iterable
from functools import lru_cache

from sufficio.audit.input_normals import SourceNormal
from sufficio.audit.reference import Reference
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import read_logged_reference


def reference_of(database: LogDatabase, newest_first: Iterable[LoggedAudit]) -> Reference | None:
    """That of the first audit that has one for its own search."""
    return _reference(database, (audit.reference_id for audit in newest_first))


def normal_at(database: LogDatabase, audit: LoggedAudit) -> SourceNormal | None:
    """What its source was compared with. Normals need no search, so they may come from another search's reference."""
    return normal_of(_reference(database, (audit.normals_id, audit.reference_id)), audit.source)


def normal_of(reference: Reference | None, source: str) -> SourceNormal | None:
    return reference.inputs.sources.get(source, reference.inputs.pool) if reference and reference.inputs else None


def normal_accuracy(database: LogDatabase, audit: LoggedAudit) -> float | None:
    """Its source's accuracy at calibration."""
    return normal.accuracy if (normal := normal_at(database, audit)) else None


def _reference(database: LogDatabase, ids: Iterable[str | None]) -> Reference | None:
    reference_id = next(filter(None, ids), None)
    try:
        return _parsed(database, reference_id) if reference_id else None
    except KeyError:
        return None


@lru_cache(maxsize=16)
def _parsed(database: LogDatabase, reference_id: str) -> Reference:
    """An id is a hash of the contents. One that is missing raises, and so is not kept: a server may yet write it."""
    if stored := read_logged_reference(database, reference_id):
        return stored.reference
    raise KeyError(reference_id)
