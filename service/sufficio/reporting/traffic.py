"""The audits that a report is about, each with its rank."""

import itertools
import math
from dataclasses import dataclass, replace

from sufficio.audit.ranks import Distribution
from sufficio.audit.reference import COARSE_WEIGHT, Reference, blend
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.labels import true_class
from sufficio.log.queries import (
    Condition,
    Series,
    Window,
    class_names,
    nothing_matches,
    read_audits,
    read_logged_reference,
    series_in,
)
from sufficio.log.schema import audits

_MOST_ROWS = 40_000


@dataclass(frozen=True)
class Ranked:
    """With no reference, `rank` is among the window's own areas. `right` is None without a label."""

    audit: LoggedAudit
    rank: float | None
    right: bool | None


@dataclass(frozen=True)
class Traffic:
    """`rows` are in order of time: all of the `counted` audits, or an even sample of them."""

    series: Series
    others: list[Series]
    conditions: list[Condition]
    counted: int
    rows: list[Ranked]
    reference: Reference | None
    class_names: tuple[str, ...]


def read_traffic(database: LogDatabase, window: Window) -> Traffic:
    """Areas compare only within one version and search id, so it takes the pair that was monitored last."""
    found = series_in(database, window)
    if not found:
        raise nothing_matches(database)
    if len(models := sorted({series.model for series in found})) > 1:
        raise InvalidInputError(f"the log has several models; choose one with --model: {', '.join(models)}")
    series = max(found, key=lambda each: (each.monitored > 0, each.last))
    chosen = replace(window, model=series.model, version=series.version, search_id=series.search_id)
    conditions = [*chosen.conditions(), *([audits.c.monitored] if series.monitored else [])]
    counted = series.monitored or series.count
    sample = list(itertools.islice(read_audits(database, conditions), 0, None, math.ceil(counted / _MOST_ROWS)))[::-1]
    reference_id = next((audit.reference_id for audit, _ in reversed(sample) if audit.reference_id), None)
    stored = read_logged_reference(database, reference_id) if reference_id else None
    reference = stored.reference if stored else None
    names = class_names(database).get((series.model, series.version), ())
    rows = []
    for (audit, label), rank in zip(sample, _ranks([audit for audit, _ in sample], reference), strict=True):
        truth = true_class(label, names)
        rows.append(Ranked(audit, rank, None if truth is None else truth == audit.class_index))
    return Traffic(series, [each for each in found if each is not series], conditions, counted, rows, reference, names)


def _ranks(sample: list[LoggedAudit], reference: Reference | None) -> list[float | None]:
    seen = [audit.observation() for audit in sample]
    if reference and reference.areas:
        return list(map(reference.areas.drift_rank, seen))
    sizes = [blend(s.area, s.coarse_area, COARSE_WEIGHT) if s.area and s.coarse_area else None for s in seen]
    if all(size is None for size in sizes):
        return sizes
    own = Distribution.of(size for size in sizes if size is not None)
    return [None if size is None else own.rank(size) for size in sizes]
