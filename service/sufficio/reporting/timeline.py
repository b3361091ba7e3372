"""One source's figures over time, laid out for a chart that the browser draws and scales."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from sufficio.incidents.diagnosis import estimate_at
from sufficio.incidents.incident import AffectedSource
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, read_audits
from sufficio.log.summaries import count_audits

# A long stretch is read at so many moments, as Prometheus would read it: the figures are running ones.
_MOMENTS, _AUDITS_AT_A_MOMENT = 60, 8
_LEAST_AREA = 0.001
_TICKS = 5
# As shares of the whole time.
_LEAST_PAUSE, _PAUSE_WIDTH, _LEAST_STEPS_FOR_A_PAUSE = 0.15, 0.03, 30

# From the left and from the top, in percent.
Point = tuple[float, float]


@dataclass(frozen=True)
class Panel:
    """`scale` labels the top and the bottom. `guide` is the height and the name of a dashed line."""

    title: str
    scale: tuple[str, str]
    line: Sequence[Point] = ()
    band: Sequence[Point] = ()
    dots: Sequence[Point] = ()
    guide: tuple[float, str] | None = None


@dataclass(frozen=True)
class Timeline:
    """`shaded` has the left and the width of each incident, and `pauses` those of each gap in the traffic."""

    panels: Sequence[Panel]
    ticks: Sequence[str]
    shaded: Sequence[tuple[float, float]]
    pauses: Sequence[tuple[float, float]]


def source_timeline(
    database: LogDatabase,
    source: AuditQuery,
    span: tuple[datetime, datetime],
    normal_accuracy: float | None,
    incidents: Sequence[AffectedSource],
) -> Timeline | None:
    """None if there is too little to draw."""
    audits = _read_along(database, source, *span)
    if len(audits) < 2 or (length := audits[-1].time - audits[0].time) <= timedelta(0):
        return None
    seconds = np.array([audit.time.timestamp() for audit in audits])
    places, is_pause = _places(seconds)

    def across(moment: datetime) -> float:
        return _percent(float(np.interp(moment.timestamp(), seconds, places)))

    form = "%H:%M:%S" if length < timedelta(minutes=10) else "%H:%M" if length < timedelta(days=2) else "%d %b"
    panels = _accuracy(audits, across, normal_accuracy), _input_shift(audits, across), _areas(audits, across)
    ticks = np.interp(np.linspace(0, 1, _TICKS), places, seconds)
    return Timeline(
        [panel for panel in panels if panel.line or panel.dots] or [_confidence(audits, across)],
        [f"{datetime.fromtimestamp(tick, UTC):{form}}" for tick in ticks],
        [(across(each.since), round(across(each.until) - across(each.since), 2)) for each in incidents],
        [(_percent(places[at]), _percent(places[at + 1] - places[at])) for at in np.flatnonzero(is_pause)],
    )


def _places(seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each moment's place from 0 to 1, and which steps are pauses. Those are cut short, to leave room for the rest."""
    steps = np.diff(seconds)
    is_pause = (steps > _LEAST_PAUSE * steps.sum()) & (len(steps) >= _LEAST_STEPS_FOR_A_PAUSE)
    steps[is_pause] = _PAUSE_WIDTH * steps[~is_pause].sum() or 1
    return np.concatenate([[0], steps.cumsum() / steps.sum()]), is_pause


def _read_along(database: LogDatabase, source: AuditQuery, start: datetime, end: datetime) -> list[LoggedAudit]:
    whole, most = replace(source, since=start, until=end + timedelta.resolution), _MOMENTS * _AUDITS_AT_A_MOMENT
    if count_audits(database, whole, most) < most:
        return list(read_audits(database, whole))[::-1]
    moments = (start + (end - start) * step / _MOMENTS + timedelta.resolution for step in range(_MOMENTS + 1))
    pages = (read_audits(database, replace(whole, until=moment), limit=_AUDITS_AT_A_MOMENT) for moment in moments)
    return sorted({audit.id: audit for page in pages for audit in page}.values(), key=lambda audit: audit.time)


def _accuracy(audits: Sequence[LoggedAudit], across: Callable[[datetime], float], normal: float | None) -> Panel:
    # The estimate sees neither of these.
    known = [
        (across(each.time), estimate)
        for each in audits
        if each.signal not in ("frozen", "shortcut") and (estimate := estimate_at(each))
    ]
    highs, lows = [(x, _height(each.high)) for x, each in known], [(x, _height(each.low)) for x, each in known]
    line, guide = (
        [(x, _height(each.value)) for x, each in known],
        None if normal is None else (_height(normal), "normal"),
    )
    return Panel("Estimated accuracy, and its range", ("100%", "0%"), line, highs + lows[::-1], guide=guide)


def _input_shift(audits: Sequence[LoggedAudit], across: Callable[[datetime], float]) -> Panel:
    shifts = [(across(each.time), each.input_shift) for each in audits if each.input_shift is not None]
    top = math.ceil(max([1.5, *(shift for _, shift in shifts)]))
    line = [(x, _height(shift / top)) for x, shift in shifts]
    return Panel("How far the pictures are from normal", (f"{top}×", "0"), line, guide=(_height(1 / top), "limit"))


def _areas(audits: Sequence[LoggedAudit], across: Callable[[datetime], float]) -> Panel:
    areas = [(across(each.time), max(each.area, _LEAST_AREA)) for each in audits if each.area is not None]
    dots = [(x, _height(1 - math.log(area, _LEAST_AREA))) for x, area in areas]
    return Panel("MPS area, on a log scale", ("100%", f"{_LEAST_AREA:.1%}"), dots=dots)


def _confidence(audits: Sequence[LoggedAudit], across: Callable[[datetime], float]) -> Panel:
    dots = [(across(each.time), _height(each.probability)) for each in audits]
    return Panel("The prediction's probability", ("100%", "0%"), dots=dots)


def _height(share: float) -> float:
    return _percent(1 - share)


def _percent(share: float) -> float:
    return round(100 * min(max(share, 0), 1), 2)
