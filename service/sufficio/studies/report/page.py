"""Puts the report together."""

import base64
import io
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from sufficio.audit.results import MpsStatus
from sufficio.bundle.names import short_name
from sufficio.monitor.log.database import LogDatabase
from sufficio.monitor.log.queries import Window
from sufficio.studies.logged_images import Progress
from sufficio.studies.report import charts
from sufficio.studies.report.gallery import make_gallery
from sufficio.studies.report.shifts import Slice, alarm_episodes, region_shifts, slices_by
from sufficio.studies.report.traffic import read_traffic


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
    return (
        _environment()
        .get_template("report.html")
        .render(
            made=datetime.now(UTC),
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
    )


def _environment() -> Environment:
    loader = PackageLoader("sufficio.studies.report", "templates")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": _percent,
        "decimal": lambda number: "–" if number is None else f"{number:.2f}",
        "thousands": "{:,}".format,
        "moment": lambda moment: f"{moment:%Y-%m-%d %H:%M:%S}",
        "short": short_name,
        "data_url": _data_url,
    }
    return environment


def _percent(share: float | None, digits: int = 0) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def _data_url(picture: Image.Image | bytes) -> str:
    if isinstance(picture, bytes):
        return f"data:image/svg+xml;base64,{base64.b64encode(picture).decode()}"
    buffer = io.BytesIO()
    picture.convert("RGB").save(buffer, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
