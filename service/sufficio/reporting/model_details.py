"""The report's part on one model: its sources, and its traffic as a whole against its reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sufficio.audit.results import MpsStatus
from sufficio.incidents.incident import Incident
from sufficio.log.database import LogDatabase
from sufficio.log.summaries import ModelWindow, class_counts
from sufficio.monitor.drift_monitor import SignalSet
from sufficio.monitor.shift_tests import Finding
from sufficio.monitor.signals import Signal
from sufficio.monitor.signals.region_profile import RegionShift, region_shifts
from sufficio.reporting import charts
from sufficio.reporting.fleet import SourceRow, source_rows
from sufficio.reporting.gallery import Gallery, make_gallery
from sufficio.reporting.labels import LabelFigures, label_figures
from sufficio.reporting.shifts import AlarmEpisode, TrafficSlice, alarm_episodes, slices_by
from sufficio.reporting.traffic import Traffic, read_traffic

# Sources with fair labels must have this share of the traffic, for their accuracy to stand for the whole.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class ClassRow:
    """`count` and `flagged` are of all audits, and `areas` of the sample, which may lack a rare class."""

    name: str
    count: int
    flagged: int
    reference_share: float | None
    areas: TrafficSlice | None


@dataclass(frozen=True)
class ModelDetails:
    """`signals` has each drift signal with the directions in which it alarmed."""

    window: ModelWindow
    traffic: Traffic
    sources: Sequence[SourceRow]
    source_areas: dict[str, TrafficSlice]
    classes: Sequence[ClassRow]
    whole: TrafficSlice
    findings: Sequence[Finding]
    episodes: Sequence[AlarmEpisode]
    signals: Sequence[tuple[Signal, list[str]]]
    statuses: dict[MpsStatus, float]
    labels: Sequence[LabelFigures]
    regions: Sequence[RegionShift]
    timeline: bytes
    area_chart: bytes | None
    gallery: Gallery

    @property
    def measured_accuracy(self) -> float | None:
        """Each source's, weighted by its traffic: one that was labelled more must not count for more."""
        known = [(row.totals.count, row.measured.value) for row in self.sources if row.measured.value is not None]
        covered = sum(count for count, _ in known)
        is_fair = covered >= _NEARLY_ALL * self.window.count
        return sum(count * value for count, value in known) / covered if is_fair else None


def model_details(
    database: LogDatabase, window: ModelWindow, incidents: Sequence[Incident], sample_size: int, own_copies: Path | None
) -> ModelDetails:
    traffic = read_traffic(database, window, sample_size)
    rows, reference = traffic.rows, traffic.reference
    observations = [row.audit.source_observation() if row.is_pooled else row.audit.observation() for row in rows]
    signals = [each for each in SignalSet(reference).signals if each.detectors] if reference else []
    episodes = alarm_episodes(rows)
    alarms = {episode.alarm for episode in episodes}
    searched = [row.audit.status for row in rows if row.audit.area is not None and row.is_pooled]
    yardstick = reference.areas.blended if reference and reference.areas else sum(row.rank is not None for row in rows)
    of_sources = [replace(row, is_pooled=True) for row in (*rows, *traffic.top_up)]
    by_source = slices_by(of_sources, lambda row: row.audit.source, yardstick)
    by_class = slices_by(rows, lambda row: str(row.audit.class_index), yardstick)
    if not any(incident.model == window.model for incident in incidents):
        # Without an incident, a class's difference has nothing to explain.
        by_class = [replace(each, shifts=[]) for each in by_class]
    return ModelDetails(
        window=window,
        traffic=traffic,
        sources=source_rows(database, window, incidents),
        source_areas={each.name: each for each in by_source},
        classes=_class_rows(database, traffic, {int(each.name): each for each in by_class}),
        whole=TrafficSlice.of("", rows, yardstick),
        findings=[finding for signal in signals for finding in signal.findings(observations)],
        episodes=episodes,
        signals=[(each, [way for way in each.detectors if f"{each.name} {way}" in alarms]) for each in signals],
        statuses={
            status: searched.count(status) / len(searched)
            for status in (MpsStatus.BASELINE_SUFFICES, MpsStatus.WHOLE_IMAGE_NEEDED)
            if status in searched
        },
        labels=label_figures(traffic),
        regions=region_shifts(observations, reference),
        timeline=charts.timeline_chart(traffic, episodes),
        area_chart=charts.area_chart(traffic),
        gallery=make_gallery(database, traffic, own_copies),
    )


def _class_rows(database: LogDatabase, traffic: Traffic, areas: dict[int, TrafficSlice]) -> list[ClassRow]:
    """Those whose areas have shifted come first, and then the commonest."""
    reference, names = traffic.reference, dict(enumerate(traffic.classes.names))
    names |= {row.audit.class_index: row.audit.label for row in traffic.rows}
    rows = [
        ClassRow(
            names.get(index, str(index)),
            count,
            flagged,
            reference.classes.get(index, 0) / reference.images if reference else None,
            areas.get(index),
        )
        for index, (count, flagged) in class_counts(database, traffic.query).items()
    ]
    return sorted(rows, key=lambda row: (not (row.areas and row.areas.shifts), -row.count))
