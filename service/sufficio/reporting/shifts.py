"""A window's figures by source and by class, and the stretches in which its alarms were raised."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean, median

from sufficio.audit.ranks import Ranker
from sufficio.log.entries import LoggedAudit
from sufficio.monitor.cusum import LOW_RANK
from sufficio.monitor.shift_tests import rank_shifts
from sufficio.reporting.traffic import RankedAudit

# A row has its prediction's time and the alarms at its search's end, so an alarm's edges flicker.
_SHORTEST_LULL = timedelta(seconds=30)


@dataclass(frozen=True)
class TrafficSlice:
    """The figures of some audits, such as one source's. A figure that none of them has is None.

    `shifts` says which of "larger" and "smaller" its areas clearly are.
    """

    name: str
    count: int
    ranks: list[float]
    mean_rank: float | None
    low_share: float | None
    median_area: float | None
    band_rate: float
    estimated_accuracy: float | None
    shifts: list[str]

    @classmethod
    def of(cls, name: str, rows: Sequence[RankedAudit], yardstick: Ranker | int, slices: int = 1) -> "TrafficSlice":
        """`yardstick` is what the ranks come from: the reference's ranker, or else so many of the window's areas.

        `slices` counts those that are tested alongside this one.
        """
        predictions = [row.audit.class_index for row in rows if row.rank is not None]
        ranks = [row.rank for row in rows if row.rank is not None]
        areas = [row.audit.area for row in rows if row.rank is not None and row.audit.area is not None]
        return cls(
            name=name,
            count=len(rows),
            ranks=ranks,
            mean_rank=_mean(ranks),
            low_share=_mean(rank < LOW_RANK for rank in ranks),
            median_area=median(areas) if areas else None,
            band_rate=fmean(row.audit.flagged for row in rows),
            estimated_accuracy=_mean(value for row in rows if (value := _estimated_accuracy(row.audit)) is not None),
            shifts=rank_shifts(
                ranks, yardstick if isinstance(yardstick, int) else yardstick.effective_rows(predictions), slices
            ),
        )


@dataclass(frozen=True)
class AlarmEpisode:
    """A stretch in which an alarm was raised on at least one replica."""

    alarm: str
    start: datetime
    end: datetime
    is_open: bool


def slices_by(
    rows: Sequence[RankedAudit], key: Callable[[RankedAudit], str], yardstick: Ranker | int
) -> list[TrafficSlice]:
    """Groups the audits by a key."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return [TrafficSlice.of(name, group, yardstick, len(groups)) for name, group in groups.items()]


def alarm_episodes(rows: Sequence[RankedAudit]) -> list[AlarmEpisode]:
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
    episodes: list[AlarmEpisode] = []
    for alarm, start, end in sorted([*spans, *((alarm, *span) for (_, alarm), span in raised.items())]):
        is_open = (alarm, end) in still_open
        if episodes and episodes[-1].alarm == alarm and start <= episodes[-1].end + _SHORTEST_LULL:
            earlier = episodes.pop()
            start, end, is_open = earlier.start, max(end, earlier.end), is_open or earlier.is_open
        episodes.append(AlarmEpisode(alarm, start, end, is_open))
    return sorted(episodes, key=lambda episode: episode.start)


def _estimated_accuracy(audit: LoggedAudit) -> float | None:
    """Its source's estimate, which sees confident mistakes too, or else what its error risk says."""
    if audit.source_accuracy is not None:
        return audit.source_accuracy
    return None if audit.error_risk is None else 1 - audit.error_risk


def _mean(values: Iterable[float]) -> float | None:
    sample = list(values)
    return fmean(sample) if sample else None
