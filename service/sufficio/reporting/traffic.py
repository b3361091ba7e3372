"""The audits that a report is about, each with its rank."""

from dataclasses import dataclass, replace

from sufficio.audit.areas import COARSE_WEIGHT, blend
from sufficio.audit.multi_label import Truth
from sufficio.audit.ranks import Distribution
from sufficio.audit.reference import Reference
from sufficio.bundle.classes import Classes
from sufficio.incidents.normals import reference_of
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, Series, logged_classes, series_in
from sufficio.log.sampling import sample_audits
from sufficio.log.summaries import ModelWindow

# Each source has at least so many audits behind its own figures, while the total allows.
_LEAST_OF_A_SOURCE = 40


@dataclass(frozen=True)
class RankedAudit:
    """An audit with its area's rank: in the reference or, with none, in the window. `truth` needs a label.

    An oversampled audit has only a `source_rank`, which is not to be pooled with other sources'.
    """

    audit: LoggedAudit
    source_rank: float | None
    truth: Truth | None
    is_pooled: bool = True

    @property
    def rank(self) -> float | None:
        return self.source_rank if self.is_pooled else None


@dataclass(frozen=True)
class Traffic:
    """The audits that a report is about. `rows` are all that were `counted`, or an even sample, oldest first.

    `top_up` has more audits of the sources that the sample has few of.
    """

    series: Series
    others: list[Series]
    query: AuditQuery
    counted: int
    rows: list[RankedAudit]
    top_up: list[RankedAudit]
    reference: Reference | None
    classes: Classes

    @property
    def normal_accuracy(self) -> float | None:
        if self.reference is None:
            return None
        return self.reference.inputs.pool.accuracy if self.reference.inputs else self.reference.estimated_accuracy


def read_traffic(database: LogDatabase, window: ModelWindow, sample_size: int) -> Traffic:
    """Reads a window's audits of the version and search id that were monitored last, since only those compare."""
    found = series_in(database, window.query)
    series = max(found, key=lambda each: (each.monitored > 0, each.last))
    chosen = replace(window.query, version=series.version, search_id=series.search_id)
    chosen = replace(chosen, monitored=bool(series.monitored) or None)
    counted, least = series.monitored or series.count, min(_LEAST_OF_A_SOURCE, sample_size // len(window.sources))
    sample, top_up = sample_audits(database, chosen, window.sources.values(), sample_size / counted, least)
    reference = reference_of(database, reversed(sample))
    classes = logged_classes(database).get((series.model, series.version), Classes())
    audits = sample + top_up
    pooled = [len(window.sources) == 1 or not audit.oversampled for audit in audits]
    ranked = zip(audits, _ranks(audits, pooled, reference), pooled, strict=True)
    rows = [RankedAudit(audit, rank, classes.truth(audit.true_label), is_pooled) for audit, rank, is_pooled in ranked]
    others = [each for each in found if each is not series]
    return Traffic(series, others, chosen, counted, rows[: len(sample)], rows[len(sample) :], reference, classes)


def _ranks(sample: list[LoggedAudit], pooled: list[bool], reference: Reference | None) -> list[float | None]:
    seen = [audit.source_observation() for audit in sample]
    if reference and reference.areas:
        return list(map(reference.areas.drift_rank, seen))
    sizes = [blend(s.area, s.coarse_area, COARSE_WEIGHT) if s.area and s.coarse_area else None for s in seen]
    pool = [size for size, is_pooled in zip(sizes, pooled, strict=True) if size is not None and is_pooled]
    if not pool:
        return [None] * len(sample)
    own = Distribution.of(pool)
    return [None if size is None else own.rank(size) for size in sizes]
