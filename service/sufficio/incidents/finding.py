"""Finds a window's incidents: tests each source's episodes, and joins those that tell one story."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from sufficio.incidents.diagnosis import Diagnosis, diagnose_areas, diagnose_episode
from sufficio.incidents.episodes import Episode, episodes_in
from sufficio.incidents.incident import Accuracy, AffectedSource, Incident
from sufficio.incidents.sentences import summary_of
from sufficio.incidents.significance import SIGNIFICANCE, chance_of_input_alarm
from sufficio.incidents.verdicts import Verdict, verdict_of
from sufficio.incidents.ways_out import ways_out_of
from sufficio.log.accuracy import MeasuredAccuracy, measured_accuracy
from sufficio.log.database import LogDatabase
from sufficio.log.summaries import ModelWindow
from sufficio.monitor.sources.causes import Cause
from sufficio.monitor.sources.source_state import WORST_SIGNAL_FIRST

# The most episodes that are examined, and the audits that are read for all of them, and at least for each.
_MOST_EPISODES, _AUDITS_READ, _LEAST_AUDITS_READ = 300, 4000, 20
_COUNTED_ONE_BY_ONE = 10
_STARTED_TOGETHER = timedelta(minutes=30)
# Beside a source that has passed its test, another with the same story needs only this.
_SIGNIFICANCE_OF_A_SIBLING = 0.1


def find_incidents(database: LogDatabase, windows: Iterable[ModelWindow]) -> list[Incident]:
    """The incidents of each model's window, worst first."""
    incidents = [
        _incident(database, window, group) for window in windows for group in _groups(_diagnoses(database, window))
    ]
    return sorted(incidents, key=lambda each: (*severity(each), -len(each.sources), -each.until.timestamp()))


def severity(each: Incident | AffectedSource) -> tuple[bool, bool, int]:
    """Sorts the worst first."""
    return not each.open, not each.hurts, WORST_SIGNAL_FIRST.index(each.kind)


def as_accuracy(measured: MeasuredAccuracy | None) -> Accuracy | None:
    if measured is None or measured.value is None or measured.low is None or measured.high is None:
        return None
    return Accuracy(measured.value, measured.low, measured.high)


def _diagnoses(database: LogDatabase, window: ModelWindow) -> Iterator[Diagnosis]:
    looked_at = window.count
    episodes = [
        (each, _chance(each, looked_at)) for each in episodes_in(database, window) if each.kind in WORST_SIGNAL_FIRST
    ]
    suspects = [(episode, chance) for episode, chance in episodes if chance < _SIGNIFICANCE_OF_A_SIBLING]
    suspects.sort(key=lambda pair: (not pair[0].is_open, WORST_SIGNAL_FIRST.index(pair[0].kind), -pair[0].count))
    # An earlier release logged no alarms for a source, and a server has room to watch only so many.
    unwatched = sorted((each for each in window.sources.values() if not each.is_watched), key=lambda each: -each.count)
    suspects, unwatched = suspects[:_MOST_EPISODES], unwatched[:_MOST_EPISODES]
    audits_each = max(_AUDITS_READ // max(len(suspects) + len(unwatched), 1), _LEAST_AUDITS_READ)
    found = [diagnose_areas(database, window, each.source, None, audits_each) for each in unwatched]
    for episode, chance in suspects:
        if episode.kind == "mps_area":
            found.append(diagnose_areas(database, window, episode.source, episode, audits_each))
        else:
            found.append(diagnose_episode(database, window, episode, chance, audits_each))
    return (each for each in found if each and each.chance < _SIGNIFICANCE_OF_A_SIBLING)


def _chance(episode: Episode, looked_at: int) -> float:
    """Repeats are a fact, a shortcut was tried on other images before its alarm rose, and areas are tested later."""
    if episode.kind not in ("input", "harm"):
        return 0.0
    changed = [each for each in episode.slices if each.signal != "mps_area"]
    return chance_of_input_alarm(
        max(each.peak or 0 for each in changed), sum(each.count for each in changed), looked_at
    )


def _groups(diagnoses: Iterable[Diagnosis]) -> list[list[Diagnosis]]:
    """Each is led by a source that has passed its test and, if there is one, that has a named cause."""
    groups: list[list[Diagnosis]] = []
    for each in sorted(
        diagnoses, key=lambda one: (one.chance >= SIGNIFICANCE, _is_unexplained(one), severity(one.affected))
    ):
        if group := next((group for group in groups if _belongs(each, group)), None):
            group.append(each)
        elif each.chance < SIGNIFICANCE:
            groups.append([each])
    return groups


def _belongs(diagnosis: Diagnosis, group: Sequence[Diagnosis]) -> bool:
    one, other = diagnosis.affected, group[0].affected
    coincide = abs(one.since - other.since) <= _STARTED_TOGETHER and (
        (one.open or other.since <= one.until) and (other.open or one.since <= other.until)
    )
    # One fault shows less on some cameras than on others, and two of its signs may come in either order.
    shows_theirs = other.causes[0] in diagnosis.faint_causes and not _is_unexplained(group[0])
    is_alike = one.causes[0] == other.causes[0] or (shows_theirs and one.causes[0] in group[0].faint_causes)
    return coincide and is_alike and all(each.affected.source != one.source for each in group)


def _is_unexplained(diagnosis: Diagnosis) -> bool:
    return diagnosis.affected.causes[0] == Cause.CONTENT


def _incident(database: LogDatabase, window: ModelWindow, group: Sequence[Diagnosis]) -> Incident:
    affected = sorted(_with_labels(database, window, [each.affected for each in group]), key=lambda each: each.source)
    affected.sort(key=lambda each: (severity(each), each.estimated.value if each.estimated else 1))
    places = Counter[str]()
    for each in affected:
        places.update({cause: len(Cause) // place for place, cause in enumerate(each.causes, 1)})
    # Every source's list ends in `content`, which must not add up to a good place.
    likeliest = Counter(each.affected.causes[0] for each in group).most_common(1)[0][0]
    incident = Incident(
        model=window.model,
        version=group[0].version,
        sources=tuple(sorted(each.source for each in affected)),
        kind=affected[0].kind,
        since=min(each.since for each in affected),
        until=max(each.until for each in affected),
        open=affected[0].open,
        causes=tuple(sorted(places, key=lambda cause: (cause != likeliest, cause == Cause.CONTENT, -places[cause]))),
        hurts=affected[0].hurts,
        summary="",
        by_source=tuple(affected),
        ways_out=(),
    )
    is_everywhere = window.query.source is None and len(affected) == len(window.sources)
    summary = summary_of(incident, is_everywhere=is_everywhere)
    return replace(incident, summary=summary, ways_out=ways_out_of(incident, database))


def _with_labels(
    database: LogDatabase, window: ModelWindow, affected: Sequence[AffectedSource]
) -> Iterator[AffectedSource]:
    def labels_during(sources: Sequence[AffectedSource], source: str | None) -> dict[str, MeasuredAccuracy]:
        since, until = max(each.since for each in sources), min(each.until for each in sources)
        during = replace(window.query, source=source, since=since, until=until + timedelta.resolution)
        return measured_accuracy(database, during)

    # Many sources are counted in one go, over the time that they share.
    overlap = max(each.since for each in affected) <= min(each.until for each in affected)
    shared = labels_during(affected, None) if overlap and len(affected) > _COUNTED_ONE_BY_ONE else None
    for each in affected:
        counted = (labels_during([each], each.source) if shared is None else shared).get(each.source)
        verdict = verdict_of(measured := as_accuracy(counted), each.normal_accuracy)
        # Right answers do not make a frozen camera sound, or a shortcut safe.
        hurts = verdict is Verdict.FALLEN or (each.hurts and not (verdict is Verdict.HOLDS and each.kind == "harm"))
        yield replace(each, measured=measured, labels=counted.labelled if counted else 0, hurts=hurts)
