"""The report's charts, as SVG. No user's text goes into them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from sufficio.monitor.cusum import LOW_RANK
from sufficio.pages import CHART_STYLE, as_svg
from sufficio.reporting.shifts import AlarmEpisode, TrafficSlice
from sufficio.reporting.traffic import Traffic

_LIVE, _REFERENCE, _ALARM, _RIGHT = "#1f5fbf", "#8a94a0", "#c62f3e", "#2e7d5b"
_LEAST_AREA = 0.001
_LEAST_POINTS = 5
_LEAST_IN_A_POINT, _MOST_POINTS, _MOST_DOTS = 30, 80, 1500


def area_chart(traffic: Traffic) -> bytes | None:
    areas = [row.audit.area for row in traffic.rows if row.rank is not None and row.audit.area is not None]
    if not areas:
        return None
    edges = np.geomspace(_LEAST_AREA, 1, 22)

    def shares(values: Sequence[float]) -> list[float]:
        return list(np.histogram(np.clip(values, _LEAST_AREA, 1), edges)[0] / len(values))

    with mpl.rc_context(CHART_STYLE):
        figure = Figure((10.5, 2.9), layout="constrained")
        axes = figure.subplots()
        if traffic.reference and (known := traffic.reference.areas):
            axes.stairs(
                shares(known.final.pooled.values), edges, fill=True, color=_REFERENCE, alpha=0.4, label="Reference"
            )
            if known.right_answers:
                label = "Reference, right answers only"
                axes.stairs(shares(known.right_answers.values), edges, color=_RIGHT, linestyle=":", label=label)
        axes.stairs(shares(areas), edges, color=_LIVE, linewidth=2, label="This window")
        axes.set(xscale="log", xlabel="MPS area", ylabel="Share of audits")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda area, _: f"{100 * area:g}%"))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        figure.legend(loc="outside upper left", ncols=3)
        return as_svg(figure)


def timeline_chart(traffic: Traffic, episodes: Sequence[AlarmEpisode]) -> bytes:
    """Charts the window over time. Each point has an equal number of audits, so quiet hours do not look noisy."""
    rows, reference = traffic.rows, traffic.reference
    areas = sum(row.rank is not None for row in rows)
    count = min(len(rows), max(_LEAST_POINTS, min(_MOST_POINTS, (areas or len(rows)) // _LEAST_IN_A_POINT)))
    parts = [rows[len(rows) * step // count : len(rows) * (step + 1) // count] for step in range(count)]
    times = [_day(part[len(part) // 2].audit.time) for part in parts]
    points = [TrafficSlice.of("", part, len(traffic.rows)) for part in parts]
    known = reference.areas.final.pooled if reference and reference.areas else None
    panels: list[tuple[str, list[float | None], Any]] = [
        ("MPS area: each audit, and the median", [p.median_area for p in points], known and known.quantile(0.5)),
        ("Share of areas in the lowest tenth", [p.low_share for p in points], LOW_RANK),
        ("Estimated accuracy", [p.estimated_accuracy for p in points], traffic.normal_accuracy),
        ("Share inside the band", [p.band_rate for p in points], reference and reference.band_rate),
    ]
    panels = [panel for panel in panels if any(value is not None for value in panel[1])]
    alarms = sorted({episode.alarm for episode in episodes}, reverse=True)
    heights = [2.0] + [1.0] * (len(panels) - 1) + [0.15 + 0.22 * len(alarms)] * bool(alarms)
    with mpl.rc_context(CHART_STYLE):
        figure = Figure((10.5, 0.9 + 1.1 * sum(heights)), layout="constrained")
        all_axes = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
        for axes, (title, values, expected) in zip(all_axes, panels, strict=False):
            axes.plot(times, np.array(values, float), color=_LIVE, marker="o", markersize=2.5)
            axes.set_title(title)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            if expected is not None:
                axes.axhline(expected, color=_REFERENCE, linestyle="--", linewidth=1)
            for episode in (each for each in episodes if each.alarm.startswith("mps_area")):
                axes.axvspan(_day(episode.start), _day(episode.end), color=_ALARM, alpha=0.08, linewidth=0)
        if areas:
            _draw_dots(all_axes[0], traffic, areas)
        if alarms:
            _draw_alarms(all_axes[-1], alarms, episodes)
        first, last = _day(rows[0].audit.time), _day(rows[-1].audit.time)
        margin, locator = max((last - first) / 50, 3 / 86_400), AutoDateLocator(UTC)
        all_axes[-1].set(xlim=(first - margin, last + margin), xlabel="UTC")
        all_axes[-1].xaxis.set_major_locator(locator)
        formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
        all_axes[-1].xaxis.set_major_formatter(
            ConciseDateFormatter(locator, UTC, formats, zero_formats=formats, show_offset=False)
        )
        return as_svg(figure)


def _draw_dots(axes: Axes, traffic: Traffic, count: int) -> None:
    dots = [row.audit for row in traffic.rows if row.rank is not None][:: 1 + count // _MOST_DOTS]
    areas = [max(audit.area or 0, _LEAST_AREA) for audit in dots]
    axes.scatter([_day(audit.time) for audit in dots], areas, s=9, color=_LIVE, alpha=0.3, linewidths=0)
    axes.set_yscale("log")
    axes.set_ylim(0.8 * _LEAST_AREA, 1.25)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda area, _: f"{100 * area:g}%"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _draw_alarms(axes: Axes, alarms: list[str], episodes: Sequence[AlarmEpisode]) -> None:
    for episode in episodes:
        level = alarms.index(episode.alarm)
        axes.plot([_day(episode.start), _day(episode.end)], [level, level], color=_ALARM, linewidth=6)
    axes.set_yticks(range(len(alarms)), alarms, parse_math=False)
    axes.set(ylim=(-0.7, len(alarms) - 0.3), title="Alarms on any replica")


def _day(moment: datetime) -> float:
    return float(date2num(moment))
