"""The pages on the fleet, an incident and a source."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from sufficio.bundle.classes import Classes
from sufficio.console.visits import NotFoundError, Page, Redirect, Reply, Visit, link
from sufficio.incidents.finding import find_incidents
from sufficio.incidents.incident import AffectedSource, Incident
from sufficio.incidents.normals import normal_accuracy
from sufficio.log.pairs import has_candidate_audits
from sufficio.log.queries import AuditQuery, logged_classes
from sufficio.log.summaries import DEFAULT_SPAN, ModelWindow, model_windows
from sufficio.monitor.sources.source_state import OTHER_SOURCES
from sufficio.reporting.fleet import source_rows, worst_first
from sufficio.reporting.incident_evidence import incident_evidence, period_of
from sufficio.reporting.timeline import source_timeline
from sufficio.text import source_name


def fleet(visit: Visit) -> Reply:
    database, model = visit.database, visit.model() if visit.query.get("model") else None
    windows = {each.model: each for each in model_windows(database, AuditQuery(visit.time("since"), model=model))}
    incidents = find_incidents(database, windows.values())
    models = [
        (each, source_rows(database, each, incidents), has_candidate_audits(database, each.model))
        for each in worst_first(windows, incidents)
    ]
    values = {"model": model, "models": models, "incidents": incidents, "since": visit.query.get("since", "")}
    return Page("fleet.html", values | {"now": datetime.now(UTC), "log": database.name})


def incident(visit: Visit) -> Reply:
    """A source's incident that began nearest to `at`, or else its worst. A source that has none gets its own page."""
    named, at = visit.window(), visit.time("at")
    # The same window as the fleet's page has, so that both show one result.
    windows = model_windows(visit.database, replace(named, source=None))
    own = _parts_of(named.source, find_incidents(visit.database, windows))
    if at and windows and at < windows[0].first and not any(part.since <= windows[0].first for _, part in own):
        # A link that was kept may be to an incident that had ended before this window.
        windows = model_windows(visit.database, AuditQuery(at, at + DEFAULT_SPAN, named.model))
        own = _parts_of(named.source, find_incidents(visit.database, windows))
    if not own:
        if named.source == OTHER_SOURCES:
            return Redirect(link("", model=named.model))
        return Redirect(link("source", model=named.model, source=named.source))
    found, affected = min(own, key=lambda pair: abs(pair[1].since - at)) if at else own[0]
    seen = incident_evidence(visit.database, windows[0], found, affected, None)
    return Page("incident.html", {"model": named.model, "incident": found, "seen": seen})


def _parts_of(source: str | None, incidents: Sequence[Incident]) -> list[tuple[Incident, AffectedSource]]:
    return [(each, part) for each in incidents for part in each.by_source if part.source == source]


def source(visit: Visit) -> Reply:
    database, named = visit.database, visit.window()
    window = source_window(visit)
    incidents = find_incidents(database, [window])
    (row,) = source_rows(database, window, incidents)
    normal = normal_accuracy(database, window.latest)
    parts = [part for each in incidents for part in each.by_source]
    values = {
        "model": window.model,
        "row": row,
        "incidents": incidents,
        "normal_accuracy": normal,
        "timeline": source_timeline(database, window.query, (window.first, window.last), normal, parts),
        "latest": period_of(database, window.query, None),
        "classes": logged_classes(database).get((window.model, window.latest.version), Classes()),
    }
    return Page("source.html", values | {"now": datetime.now(UTC), "since": named.since})


def source_window(visit: Visit) -> ModelWindow:
    named = visit.window()
    if not (windows := model_windows(visit.database, named)):
        raise NotFoundError(
            f"{named.model} has no audit from {source_name(named.source or '')!r} in this time. The fleet's page lists "
            "the sources that it has"
        )
    return windows[0]
