"""What there is to see of one source's part in an incident: its timeline, and its pictures before and after."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from sufficio.bundle.classes import Classes
from sufficio.incidents.incident import AffectedSource, Incident
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.pictured import pictured_audits
from sufficio.log.queries import AuditQuery, logged_classes, read_audits
from sufficio.log.summaries import ModelWindow, count_audits, time_of_nth_newest
from sufficio.monitor.sources.shortcuts import LARGEST_AREA
from sufficio.reporting.gallery import CropGroup, group_crops
from sufficio.reporting.pictures import AuditPictures, PicturedAudit
from sufficio.reporting.timeline import Timeline, source_timeline

_PICTURES, _EVIDENCE, _CROPS = 4, 2, 60
# Evidence is looked for among so many audits, and whole pictures are chosen from so many.
_AUDITS_SEARCHED, _PICTURES_READ = 600, 40
_CALM_AUDITS_DRAWN = 60
# An alarm outlasts its fault by about so many frames.
_RECOVERY_AUDITS = 30


@dataclass(frozen=True)
class Period:
    """Some of a source's pictures, and some of its searched audits with their evidence."""

    pictures: Sequence[PicturedAudit]
    evidence: Sequence[PicturedAudit]


@dataclass(frozen=True)
class IncidentEvidence:
    """`recurring` is the crop that keeps coming back, if a shortcut is suspected."""

    affected: AffectedSource
    classes: Classes
    timeline: Timeline | None
    before: Period
    after: Period
    recurring: CropGroup | None


def incident_evidence(
    database: LogDatabase, window: ModelWindow, incident: Incident, affected: AffectedSource, own_copies: Path | None
) -> IncidentEvidence:
    source = AuditQuery(model=incident.model, source=affected.source)
    before = replace(source, until=affected.since - timedelta.resolution)
    during = replace(source, since=affected.since, until=affected.until + timedelta.resolution)
    if not affected.open and affected.kind in ("input", "harm", "frozen"):
        fault_end = time_of_nth_newest(database, during, min(_RECOVERY_AUDITS, affected.audits // 2)) or affected.until
        during = replace(during, until=fault_end + timedelta.resolution)
    groups: list[CropGroup] = []
    earlier = before
    if affected.causes[0] == "shortcut":
        # A mark is there for some time before its alarm.
        back = count_audits(database, before, _AUDITS_SEARCHED) // 2
        earlier = replace(before, until=time_of_nth_newest(database, before, back) or before.until)
        small = [each for each in _searched(database, during) if 0 < (each.area or 0) <= LARGEST_AREA][:_CROPS]
        groups, _ = group_crops(small, AuditPictures(database, small, own_copies))
    marked = [each.audit for each in groups[0].crops] if groups else []
    span = _span_around(database, before, affected, window.sources[affected.source].last)
    return IncidentEvidence(
        affected,
        logged_classes(database).get((incident.model, incident.version), Classes()),
        source_timeline(database, source, span, affected.normal_accuracy, [affected]),
        period_of(database, earlier, own_copies),
        period_of(database, during, own_copies, marked),
        groups[0] if groups else None,
    )


def period_of(
    database: LogDatabase, query: AuditQuery, own_copies: Path | None, preferred: Sequence[LoggedAudit] = ()
) -> Period:
    """The newest pictures that a source's query finds, after those of the `preferred` audits."""
    whole = pictured_audits(database, query, _PICTURES_READ, newest=True)
    if own_copies and not whole:
        whole = list(read_audits(database, query, limit=_PICTURES_READ, with_evidence=True))
    searched = [*preferred, *(each for each in whole if each.mask), *_searched(database, query)]
    pictures = AuditPictures(database, [*whole, *searched], own_copies)
    views = (PicturedAudit(audit, pictures.view(audit)) for audit in _distinct([*preferred, *whole]))
    evidence = map(pictures.evidence, _distinct(searched)[:_PICTURES_READ])
    return Period(
        list(islice((each for each in views if each.picture), _PICTURES)),
        list(islice((each for each in evidence if each.picture), _EVIDENCE)),
    )


def _searched(database: LogDatabase, query: AuditQuery) -> list[LoggedAudit]:
    # Bounded in time, or a source with no searches would be read to its beginning.
    since = time_of_nth_newest(database, query, _AUDITS_SEARCHED)
    latest = replace(query, since=since - timedelta.resolution if since else query.since, has_fair_area=True)
    return _distinct(list(read_audits(database, latest, limit=3 * _CROPS, with_evidence=True)))


def _distinct(audits: Sequence[LoggedAudit]) -> list[LoggedAudit]:
    return list({audit.image_hash: audit for audit in audits}.values())


def _span_around(
    database: LogDatabase, before: AuditQuery, affected: AffectedSource, last_audit: datetime
) -> tuple[datetime, datetime]:
    """The incident, with enough calm on either side to compare it with."""
    margin = (affected.until - affected.since) / 2
    calm_start = time_of_nth_newest(database, before, _CALM_AUDITS_DRAWN)
    start = min(
        affected.since - margin, max(calm_start or datetime.min.replace(tzinfo=UTC), affected.since - 6 * margin)
    )
    return start, min(last_audit, affected.until + 2 * margin)
