"""Finds what a logged audit was compared with: its reference, and its source's normal."""

from collections.abc import Iterable
from functools import lru_cache

from sufficio.audit.input_normals import SourceNormal
from sufficio.audit.reference import Reference
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, read_audits, read_logged_reference

_LATEST = 20


def reference_of(database: LogDatabase, newest_first: Iterable[LoggedAudit]) -> Reference | None:
    """That of the first audit that has one. A request with search settings of its own has none."""
    reference_id = next((audit.reference_id for audit in newest_first if audit.reference_id), None)
    try:
        return _parsed(database, reference_id) if reference_id else None
    except KeyError:
        return None


def normal_of(reference: Reference | None, source: str) -> SourceNormal | None:
    return reference.inputs.sources.get(source, reference.inputs.pool) if reference and reference.inputs else None


def normal_accuracy(database: LogDatabase, source: AuditQuery) -> float | None:
    """A source's accuracy at calibration, by the reference of the latest audits that the query finds."""
    normal = normal_of(reference_of(database, read_audits(database, source, limit=_LATEST)), source.source or "")
    return normal.accuracy if normal else None


@lru_cache(maxsize=16)
def _parsed(database: LogDatabase, reference_id: str) -> Reference:
    """An id is a hash of the contents. One that is missing raises, and so is not kept: a server may yet write it."""
    if stored := read_logged_reference(database, reference_id):
        return stored.reference
    raise KeyError(reference_id)
