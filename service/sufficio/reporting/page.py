"""`sufficio.report`: finds the incidents, puts the page together and writes it."""

import os
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sufficio.errors import InvalidInputError
from sufficio.incidents.finding import find_incidents
from sufficio.incidents.incident import Incident
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, nothing_matches
from sufficio.log.summaries import model_windows
from sufficio.log.times import parse_time
from sufficio.pages import render
from sufficio.reporting.fleet import Health, worst_first
from sufficio.reporting.incident_evidence import incident_evidence
from sufficio.reporting.model_details import model_details

# The audits that are sampled, of all models together and at least of each.
_SAMPLE, _LEAST_SAMPLE = 4000, 1000
_INCIDENTS_WITH_EVIDENCE = 5


@dataclass(frozen=True)
class ReportResult:
    """The page that was written, and what it says.

    `incidents` are worst first. `findings` are sentences: the incidents', and then those on each model's traffic as a
    whole. `alarms` are the drift alarms raised in the window, such as "mps_area larger".
    """

    file: Path
    audits: int
    findings: tuple[str, ...]
    alarms: tuple[str, ...]
    incidents: tuple[Incident, ...] = ()


def report(
    *,
    log: str | os.PathLike[str] | None = None,
    model: str | None = None,
    version: str | None = None,
    source: str | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    images: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] = "sufficio-report.html",
) -> ReportResult:
    """Writes an HTML page on a window of the audit log, as `sufficio report` does. See `docs/incidents.md`."""
    file, own_copies = Path(output), Path(images) if images else None
    with closing(LogDatabase.open(log)) as database:
        if file.is_dir() or (database.file and file.resolve() == database.file.resolve()):
            raise InvalidInputError(f"{file} is a folder or the log itself; name an HTML file")
        query = AuditQuery(parse_time(since), parse_time(until), model, version, source)
        if not (windows := {window.model: window for window in model_windows(database, query)}):
            raise nothing_matches(database)
        incidents = find_incidents(database, windows.values())
        evidence = [
            incident_evidence(database, windows[each.model], each, each.by_source[0], own_copies)
            for each in incidents[:_INCIDENTS_WITH_EVIDENCE]
        ]
        sample_size = max(_SAMPLE // len(windows), _LEAST_SAMPLE)
        models = [
            model_details(database, each, incidents, sample_size, own_copies)
            for each in worst_first(windows, incidents)
        ]
    page = render(
        "report.html", models=models, incidents=incidents, evidence=evidence, own_copies=bool(own_copies), Health=Health
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(page, encoding="utf-8", errors="replace")
    findings = [f"{each.headline} {each.detail}".strip() for details in models for each in details.findings]
    return ReportResult(
        file,
        sum(details.traffic.counted for details in models),
        (*(each.summary for each in incidents), *findings),
        tuple(dict.fromkeys(episode.alarm for details in models for episode in details.episodes)),
        tuple(incidents),
    )
