"""How a window's traffic differs from the reference: on the whole, by class, by source and by region."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean, median

from sufficio.audit.reference import Reference
from sufficio.audit.results import RegionSource
from sufficio.monitor.cusum import LOW_RANK
from sufficio.reporting.traffic import Ranked

# As in the alert rules, a shift must be both this large and this many standard errors.
_RANK_EFFECT, _LOW_SHARE_EFFECT, _STANDARD_ERRORS = 0.1, 0.05, 3
# A row has its prediction's time and the alarms at its search's end, so an alarm's edges flicker.
_SHORTEST_LULL = timedelta(seconds=30)


@dataclass(frozen=True)
class Slice:
    """Figures for some audits. One that none of them has is None."""

    name: str
    count: int
    ranked: int
    mean_rank: float | None
    low_share: float | None
    median_area: float | None
    band_rate: float
    estimated_accuracy: float | None
    labelled: int
    measured_accuracy: float | None

    @classmethod
    def of(cls, name: str, rows: Sequence[Ranked]) -> "Slice":
        ranks = [row.rank for row in rows if row.rank is not None]
        areas = [row.audit.area for row in rows if row.rank is not None and row.audit.area is not None]
        outcomes = [row.right for row in rows if row.right is not None]
        return cls(
            name=name,
            count=len(rows),
            ranked=len(ranks),
            mean_rank=_mean(ranks),
            low_share=_mean(rank < LOW_RANK for rank in ranks),
            median_area=median(areas) if areas else None,
            band_rate=fmean(row.audit.flagged for row in rows),
            estimated_accuracy=_mean(1 - row.audit.error_risk for row in rows if row.audit.error_risk is not None),
            labelled=len(outcomes),
            measured_accuracy=_mean(outcomes),
        )

    def shifts(self, reference_rows: int) -> list[str]:
        """Which of "larger" and "smaller" its areas clearly are."""
        if self.mean_rank is None or self.low_share is None:
            return []
        error = _STANDARD_ERRORS * math.sqrt(1 / self.ranked + 1 / reference_rows)
        # A few low ranks are far from normally distributed, hence the count.
        is_smaller = self.low_share - LOW_RANK > max(
            _LOW_SHARE_EFFECT, error * math.sqrt(LOW_RANK * (1 - LOW_RANK)), 3 / self.ranked
        )
        return ["larger"] * _is_clear(self.mean_rank - 0.5, error) + ["smaller"] * is_smaller

    @property
    def surplus(self) -> float:
        """About how many of its audits a drift has moved."""
        if self.mean_rank is None or self.low_share is None:
            return 0.0
        return self.ranked * max(2 * (self.mean_rank - 0.5), self.low_share - LOW_RANK)


@dataclass(frozen=True)
class RegionShift:
    name: str
    reference_ior: float | None
    ior: float
    mean_rank: float | None
    is_clear: bool


@dataclass(frozen=True)
class Episode:
    """A stretch in which an alarm was raised on at least one replica."""

    alarm: str
    start: datetime
    end: datetime
    is_open: bool


def slices_by(rows: Sequence[Ranked], key: Callable[[Ranked], str]) -> list[Slice]:
    """The most affected first."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return sorted((Slice.of(*group) for group in groups.items()), key=lambda each: (-each.surplus, -each.count))


def region_shifts(rows: Sequence[Ranked], reference: Reference | None) -> list[RegionShift]:
    """The largest shift first."""
    samples = defaultdict(list)
    for audit in (row.audit for row in rows):
        for name, ior in audit.regions.items():
            samples[RegionSource(audit.region_source), name].append((audit.class_index, ior))
    shifts = []
    for (source, name), sample in samples.items():
        ior = fmean(value for _, value in sample)
        if ranker := reference.regions.get(source, {}).get(name) if reference else None:
            rank = fmean(ranker.rank(*pair) for pair in sample)
            error = _STANDARD_ERRORS * math.sqrt(1 / len(sample) + 1 / ranker.size)
            shifts.append(RegionShift(name, fmean(ranker.pooled.values), ior, rank, _is_clear(abs(rank - 0.5), error)))
        else:
            shifts.append(RegionShift(name, None, ior, None, is_clear=False))
    return sorted(shifts, key=lambda shift: (-abs((shift.mean_rank or 0.5) - 0.5), -shift.ior))


def alarm_episodes(rows: Sequence[Ranked]) -> list[Episode]:
    raised: dict[tuple[str, str], tuple[datetime, datetime]] = {}
    spans = []
    for audit in (row.audit for row in rows):
        for key in [key for key in raised if key[0] == audit.replica and key[1] not in audit.alarms]:
            spans.append((key[1], *raised.pop(key)))
        for key in ((audit.replica, alarm) for alarm in audit.alarms):
            raised[key] = raised.get(key, (audit.time,))[0], audit.time
    # A replica that has gone does not clear its alarms, so only those seen in the last rows are open.
    lately = rows[-min(len(rows), 50)].audit.time
    still_open = {(alarm, end) for (_, alarm), (_, end) in raised.items() if end >= lately}
    episodes: list[Episode] = []
    for alarm, start, end in sorted([*spans, *((alarm, *span) for (_, alarm), span in raised.items())]):
        is_open = (alarm, end) in still_open
        if episodes and episodes[-1].alarm == alarm and start <= episodes[-1].end + _SHORTEST_LULL:
            earlier = episodes.pop()
            start, end, is_open = earlier.start, max(end, earlier.end), is_open or earlier.is_open
        episodes.append(Episode(alarm, start, end, is_open))
    return sorted(episodes, key=lambda episode: episode.start)


def _is_clear(rank_shift: float, error: float) -> bool:
    return rank_shift > max(_RANK_EFFECT, error * math.sqrt(1 / 12))


def _mean(values: Iterable[float]) -> float | None:
    sample = list(values)
    return fmean(sample) if sample else None
