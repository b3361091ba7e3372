"""How each of a model's sources is doing, worst first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum

from sufficio.incidents.finding import severity
from sufficio.incidents.incident import AffectedSource, Incident
from sufficio.log.accuracy import MeasuredAccuracy, measured_accuracy
from sufficio.log.database import LogDatabase
from sufficio.log.summaries import ModelWindow, SourceTotals, latest_labelled

# A source is silent once the others have gone on for this long without it, and for so many of its usual intervals.
_LEAST_SILENCE, _SILENT_INTERVALS = timedelta(minutes=5), 30


class Health(Enum):
    """The worst first. Each has its wording, and the colour that pages give it."""

    FROZEN = "No new picture", "bad"
    SHORTCUT = "Shortcut", "bad"
    HARMED = "Harmed", "bad"
    CHANGED = "Changed", "warn"
    UNCONFIRMED = "Alarm, not yet confirmed", "warn"
    SILENT = "Silent", "plain"
    NEW = "New, and unlike the others", "plain"
    ENDED = "Ended", "plain"
    RECOVERED = "Normal again", "good"
    UNWATCHED = "Not watched", "plain"
    NORMAL = "Normal", "good"

    def __init__(self, wording: str, tone: str) -> None:
        self.wording, self.tone = wording, tone

    @classmethod
    def of(cls, affected: AffectedSource | Incident) -> "Health":
        if not affected.open:
            return cls.ENDED
        by_harm = cls.HARMED if affected.hurts else cls.CHANGED
        return {"frozen": cls.FROZEN, "shortcut": cls.SHORTCUT}.get(affected.kind, by_harm)


_PLACES = {health: place for place, health in enumerate(Health)}


@dataclass(frozen=True)
class SourceRow:
    """`affected` is the source's part in its worst incident, if it has one."""

    totals: SourceTotals
    health: Health
    affected: AffectedSource | None
    measured: MeasuredAccuracy

    @property
    def estimated_accuracy(self) -> float | None:
        """None where the estimate is blind to what is wrong."""
        is_blind = self.health in (Health.FROZEN, Health.SHORTCUT) or self.totals.signal == "frozen"
        return None if is_blind else self.totals.estimated_accuracy


def worst_first(windows: Mapping[str, ModelWindow], incidents: Sequence[Incident]) -> list[ModelWindow]:
    """The models' windows in the order of their incidents, and then those that have none."""
    return [windows[name] for name in dict.fromkeys([*(each.model for each in incidents), *windows])]


def source_rows(database: LogDatabase, window: ModelWindow, incidents: Sequence[Incident]) -> list[SourceRow]:
    """`incidents` may be of other models too."""
    parts = [each for incident in incidents if incident.model == window.model for each in incident.by_source]
    worst = {each.source: each for each in sorted(parts, key=severity, reverse=True)}
    measured, last, rows = measured_accuracy(database, latest_labelled(database, window)), window.last, []
    for name, totals in window.sources.items():
        affected, labels = worst.get(name), measured.get(name, MeasuredAccuracy())
        if affected and affected.open:
            # Labels from before the incident say nothing of it.
            labels = MeasuredAccuracy(affected.labels, **vars(affected.measured) if affected.measured else {})
        rows.append(SourceRow(totals, _health(totals, affected, last - totals.last), affected, labels))
    return sorted(
        rows,
        key=lambda row: (_PLACES[row.health], row.estimated_accuracy or 0 if row.affected else 0, row.totals.source),
    )


def _health(totals: SourceTotals, affected: AffectedSource | None, silence: timedelta) -> Health:
    if affected and affected.open:
        return Health.of(affected)
    if totals.signal:
        return Health.UNCONFIRMED
    if silence > max(_LEAST_SILENCE, _SILENT_INTERVALS * (totals.last - totals.first) / totals.count):
        return Health.SILENT
    # A source that the reference does not know raises no alarm merely for differing.
    if (totals.input_shift or 0) >= 1:
        return Health.NEW
    if affected:
        return Health.RECOVERED
    return Health.UNWATCHED if totals.estimated_accuracy is None else Health.NORMAL
