"""`sufficio.report`: puts the page together and writes it."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from sufficio.audit.reference import Reference
from sufficio.audit.results import MpsStatus
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, series_in
from sufficio.log.times import parse_time
from sufficio.monitor.drift_monitor import SignalSet
from sufficio.monitor.signals.region_profile import region_shifts
from sufficio.pages import render
from sufficio.reporting import charts
from sufficio.reporting.gallery import make_gallery
from sufficio.reporting.labels import label_figures
from sufficio.reporting.shifts import TrafficSlice, alarm_episodes, slices_by
from sufficio.reporting.sources import source_findings
from sufficio.reporting.traffic import read_traffic

_DEFAULT_SPAN = timedelta(hours=24)


@dataclass(frozen=True)
class ReportResult:
    """The page that was written, and what it says.

    `findings` are sentences, and `alarms` are those raised in the window, such as "mps_area larger".
    """

    file: Path
    audits: int
    findings: tuple[str, ...]
    alarms: tuple[str, ...]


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
    """Writes an HTML page on a window of the audit log, as `sufficio report` does. See `docs/monitoring.md`."""
    file = Path(output)
    with closing(LogDatabase.open(log)) as database:
        if file.is_dir() or (database.file and file.resolve() == database.file.resolve()):
            raise InvalidInputError(f"{file} is a folder or the log itself; name an HTML file")
        window = AuditQuery(parse_time(since), parse_time(until), model, version, source)
        if since is None and (found := series_in(database, window)):
            window = replace(window, since=max(series.last for series in found) - _DEFAULT_SPAN)
        traffic = read_traffic(database, window)
        findings = source_findings(database, replace(traffic.query, monitored=None, search_id=None))
        gallery = make_gallery(database, traffic, Path(images) if images else None)
    rows, reference, observations = traffic.rows, traffic.reference, [row.audit.observation() for row in traffic.rows]
    signals = [each for each in SignalSet(reference).signals if each.detectors] if reference else []
    findings += [finding for signal in signals for finding in signal.findings(observations)]
    episodes = alarm_episodes(rows)
    alarms = tuple(dict.fromkeys(episode.alarm for episode in episodes))
    searched = [row.audit.status for row in rows if row.audit.area is not None]
    ranker = reference.areas.blended if reference and reference.areas else None
    yardstick = ranker or sum(row.rank is not None for row in rows)
    whole, classes = TrafficSlice.of("", rows, yardstick), slices_by(rows, lambda row: row.audit.label, yardstick)
    if not whole.shifts and not any(alarm.startswith("mps_area") for alarm in alarms):
        # A class that is ranked among the others may differ from them when all is well.
        own = {row.audit.label for row in rows if ranker and row.audit.class_index in ranker.by_class}
        classes = [each if each.name in own else replace(each, shifts=[]) for each in classes]
    page = render(
        "report.html",
        window=window,
        traffic=traffic,
        reference=reference,
        reference_rows=ranker.size if ranker else None,
        findings=findings,
        signals=[(each, [way for way in each.detectors if f"{each.name} {way}" in alarms]) for each in signals],
        whole=whole,
        statuses={
            status: searched.count(status) / len(searched)
            for status in (MpsStatus.BASELINE_SUFFICES, MpsStatus.WHOLE_IMAGE_NEEDED)
            if status in searched
        },
        sources=slices_by(rows, lambda row: row.audit.source, yardstick),
        classes=classes,
        labels=label_figures(traffic),
        class_shares=_class_shares(reference, traffic.classes.names) if reference else {},
        regions=region_shifts(observations, reference),
        episodes=episodes,
        timeline=charts.timeline_chart(traffic, episodes),
        area_chart=charts.area_chart(traffic),
        gallery=gallery,
        own_copies=images is not None,
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(page, encoding="utf-8", errors="replace")
    return ReportResult(
        file, traffic.counted, tuple(f"{each.headline} {each.detail}".strip() for each in findings), alarms
    )


def _class_shares(reference: Reference, names: Sequence[str]) -> dict[str, float]:
    shares: dict[str, float] = {}
    for index, name in enumerate(names):
        shares[name] = shares.get(name, 0) + reference.classes.get(index, 0) / reference.images
    return shares
