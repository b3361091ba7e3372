"""The audits that a report is about, each with its rank."""

import itertools
import math
from dataclasses import dataclass, replace

from sufficio.audit.areas import COARSE_WEIGHT, blend
from sufficio.audit.multi_label import Truth, is_right
from sufficio.audit.ranks import Distribution
from sufficio.audit.reference import Reference
from sufficio.bundle.classes import Classes
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import (
    AuditQuery,
    Series,
    logged_classes,
    nothing_matches,
    read_audits,
    read_logged_reference,
    series_in,
)

_MOST_ROWS = 40_000


@dataclass(frozen=True)
class RankedAudit:
    """An audit with its area's rank: in the reference or, with none, in the window. `truth` needs a label."""

    audit: LoggedAudit
    rank: float | None
    truth: Truth | None

    @property
    def right(self) -> bool | None:
        return None if self.truth is None else is_right(self.truth, self.audit.class_index, self.audit.labels_on)


@dataclass(frozen=True)
class Traffic:
    """The audits that a report is about. `rows` are all that were `counted`, or an even sample, oldest first."""

    series: Series
    others: list[Series]
    query: AuditQuery
    counted: int
    rows: list[RankedAudit]
    reference: Reference | None
    classes: Classes


def read_traffic(database: LogDatabase, window: AuditQuery) -> Traffic:
    """Reads a window's audits of the version and search id that were monitored last, since only those compare."""
    found = series_in(database, window)
    if not found:
        raise nothing_matches(database)
    if len(models := sorted({series.model for series in found})) > 1:
        raise InvalidInputError(f"the log has several models; choose one with --model: {', '.join(models)}")
    series = max(found, key=lambda each: (each.monitored > 0, each.last))
    chosen = replace(window, model=series.model, version=series.version, search_id=series.search_id)
    chosen = replace(chosen, monitored=bool(series.monitored) or None)
    counted = series.monitored or series.count
    sample = list(itertools.islice(read_audits(database, chosen), 0, None, math.ceil(counted / _MOST_ROWS)))[::-1]
    reference_id = next((audit.reference_id for audit in reversed(sample) if audit.reference_id), None)
    stored = read_logged_reference(database, reference_id) if reference_id else None
    reference = stored.reference if stored else None
    classes = logged_classes(database).get((series.model, series.version), Classes())
    ranked = zip(sample, _ranks(sample, reference), strict=True)
    rows = [RankedAudit(audit, rank, classes.truth(audit.true_label)) for audit, rank in ranked]
    return Traffic(series, [each for each in found if each is not series], chosen, counted, rows, reference, classes)


def _ranks(sample: list[LoggedAudit], reference: Reference | None) -> list[float | None]:
    seen = [audit.observation() for audit in sample]
    if reference and reference.areas:
        return list(map(reference.areas.drift_rank, seen))
    sizes = [blend(s.area, s.coarse_area, COARSE_WEIGHT) if s.area and s.coarse_area else None for s in seen]
    if all(size is None for size in sizes):
        return sizes
    own = Distribution.of(size for size in sizes if size is not None)
    return [None if size is None else own.rank(size) for size in sizes]
