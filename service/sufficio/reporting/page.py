"""Puts the report together."""

from pathlib import Path

from sufficio.audit.results import MpsStatus
from sufficio.log.database import LogDatabase
from sufficio.log.images import Progress
from sufficio.log.queries import Window
from sufficio.pages import render
from sufficio.reporting import charts
from sufficio.reporting.gallery import make_gallery
from sufficio.reporting.shifts import Slice, alarm_episodes, region_shifts, slices_by
from sufficio.reporting.traffic import read_traffic


def render_report(database: LogDatabase, window: Window, own_copies: Path | None, progress: Progress = iter) -> str:
    traffic = read_traffic(database, window)
    rows, reference = traffic.rows, traffic.reference
    episodes = alarm_episodes(rows)
    searched = [row.audit.status for row in rows if row.audit.area is not None]
    class_shares: dict[str, float] = {}
    for index, count in reference.classes.items() if reference else ():
        if reference and index < len(traffic.class_names):
            name = traffic.class_names[index]
            class_shares[name] = class_shares.get(name, 0) + count / reference.images
    return render(
        "report.html",
        window=window,
        traffic=traffic,
        reference=reference,
        reference_rows=reference.areas.blended.size if reference and reference.areas else None,
        whole=Slice.of("", rows),
        statuses={
            status: searched.count(status) / len(searched)
            for status in (MpsStatus.BASELINE_SUFFICES, MpsStatus.WHOLE_IMAGE_NEEDED)
            if status in searched
        },
        sources=slices_by(rows, lambda row: row.audit.source),
        classes=slices_by(rows, lambda row: row.audit.label),
        class_shares=class_shares,
        regions=region_shifts(rows, reference),
        episodes=episodes,
        timeline=charts.timeline_chart(traffic, episodes),
        area_chart=charts.area_chart(traffic),
        gallery=make_gallery(database, traffic, own_copies, progress),
        own_copies=own_copies is not None,
    )
