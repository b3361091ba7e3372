"""Joins a source's alarmed audits into episodes. An episode is only a suspicion, until a test supports it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby, pairwise
from statistics import median

from sufficio.log.alarms import AlarmSlice, alarm_slices
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery
from sufficio.log.summaries import ModelWindow, SourceTotals, count_audits
from sufficio.monitor.sources.causes import Cause
from sufficio.monitor.sources.source_state import WORST_SIGNAL_FIRST

# Replicas alarm and clear at different frames, so only so many calm audits in a row part two episodes, or end one.
_CALM_BETWEEN, _CALM_AFTER = 50, 10
# An open episode is named for its latest audits. A signal that flickers in under a fifth of them does not name it.
_LATEST_AUDITS, _TELLING_SHARE, _TELLING_AUDITS = 100, 0.2, 200
# So many audits of a lesser alarm before the worst one are another story, and not its beginning.
_LONGEST_LEAD_UP = 100
# A cause that so many alarmed audits in a row have is established. The next one to be established is another fault.
_AUDITS_OF_A_FAULT = 30


@dataclass(frozen=True)
class Episode:
    """A stretch in which one source had some alarm, for one fault. `slices` are oldest first."""

    source: str
    slices: Sequence[AlarmSlice]
    is_open: bool
    follows_another: bool = False

    @cached_property
    def count(self) -> int:
        return sum(each.count for each in self.slices)

    @cached_property
    def last(self) -> datetime:
        return max(each.last for each in self.slices)

    @cached_property
    def telling(self) -> Sequence[AlarmSlice]:
        """The slices that say what the episode is: all of them, or while it lasts, the latest."""
        if not self.is_open:
            return self.slices
        latest, count = [], 0
        for each in sorted(self.slices, key=lambda each: each.last, reverse=True):
            latest.append(each)
            if (count := count + each.count) >= _LATEST_AUDITS:
                break
        return latest[::-1]

    @cached_property
    def kind(self) -> str:
        counts = Counter[str]()
        for each in self.telling:
            counts[each.signal] += each.count
        enough = min(_TELLING_SHARE * counts.total(), _TELLING_AUDITS)
        signals = [signal for signal, count in counts.items() if count >= enough]
        return min([*signals, *[self.telling[-1].signal] * self.is_open], key=_severity)

    @cached_property
    def first(self) -> datetime:
        """When the alarm rose."""
        start = next(each.first for each in self.slices if each.signal == self.kind)
        lead_up = sum(each.count for each in self.slices if each.first < start)
        return start if lead_up > _LONGEST_LEAD_UP else self.slices[0].first


def episodes_in(database: LogDatabase, window: ModelWindow) -> Iterator[Episode]:
    by_source = defaultdict[str, list[AlarmSlice]](list)
    for each in alarm_slices(database, window):
        by_source[each.source].append(each)
    for source, slices in by_source.items():
        totals, calm = window.sources[source], replace(window.query, source=source, version=None, alarmed=False)
        brief = _CALM_BETWEEN / 2 * _usual_interval(slices, totals)
        stretch, end = [slices[0]], slices[0].last
        for each in slices[1:]:
            if each.first - end > brief and _has_audits(database, calm, end, each.first, _CALM_BETWEEN):
                yield from _split_by_fault(source, stretch, is_open=False)
                stretch = []
            stretch.append(each)
            end = max(end, each.last)
        yield from _split_by_fault(
            source, stretch, is_open=not _has_audits(database, calm, end, totals.last, _CALM_AFTER)
        )


def _split_by_fault(source: str, slices: Sequence[AlarmSlice], *, is_open: bool) -> Iterator[Episode]:
    """One fault may follow another with no pause. `content` parts nothing: every fault is that as it comes and goes."""
    start, established, place = 0, None, 0
    for cause, group in groupby(slices, key=lambda each: each.cause):
        run = list(group)
        # Slices of many audits overlap in time where the cause flickers.
        after = slices[place + len(run) : place + len(run) + 1]
        others_end, others_start = slices[place - 1].last if place else None, after[0].first if after else None
        alone = [
            each
            for each in run
            if each.first >= (others_end or each.first) and each.last <= (others_start or each.last)
        ]
        if cause != Cause.CONTENT and sum(each.count for each in alone) >= _AUDITS_OF_A_FAULT:
            if established not in (None, cause):
                yield Episode(source, slices[start:place], is_open=False, follows_another=start > 0)
                start = place
            established = cause
        place += len(run)
    yield Episode(source, slices[start:], is_open, follows_another=start > 0)


def _has_audits(database: LogDatabase, query: AuditQuery, since: datetime, until: datetime, count: int) -> bool:
    return since < until and count_audits(database, replace(query, since=since, until=until), count) == count


def _usual_interval(slices: Sequence[AlarmSlice], totals: SourceTotals) -> timedelta:
    """The time between two of a source's audits while it is busy, which saves counting those in a brief gap."""
    gaps = [(later.first - each.last).total_seconds() for each, later in pairwise(slices) if later.first > each.last]
    mean = (totals.last - totals.first) / totals.count
    return min(mean, timedelta(seconds=median(gaps))) if gaps else mean


def _severity(signal: str) -> int:
    """A later release may log a signal that this one does not know."""
    return WORST_SIGNAL_FIRST.index(signal) if signal in WORST_SIGNAL_FIRST else len(WORST_SIGNAL_FIRST)
