"""Tests one source's suspect audits, and says what happened to it: since when, why, and how much it hurts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from sufficio.audit.input_features import PROPERTIES
from sufficio.audit.input_normals import SourceNormal
from sufficio.incidents.episodes import Episode
from sufficio.incidents.incident import HARMFUL_KINDS, Accuracy, AffectedSource
from sufficio.incidents.normals import normal_at, normal_of, reference_of
from sufficio.incidents.significance import MOST_AREAS, strongest_area_shift
from sufficio.log.database import LogDatabase
from sufficio.log.entries import LoggedAudit
from sufficio.log.queries import AuditQuery, read_audits
from sufficio.log.summaries import ModelWindow, time_of_first, time_of_nth_newest
from sufficio.monitor.sources.causes import Cause, likely_causes

_TELLING_AUDITS, _LEAD_UP_AUDITS = 60, 20
# Audits whose shift is within this share of the peak are of the fault itself, and not of the recovery from it.
_NEAR_THE_PEAK = 0.8
_REPEATS_BEFORE_THE_ALARM = 4
_FAINT = 0.5
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Diagnosis:
    """What happened to a source, before any label is counted. `chance` bounds that of its evidence in clean traffic.

    `faint_causes` are those that its pictures show at all, even too little to be named.
    """

    affected: AffectedSource
    version: str
    chance: float
    faint_causes: tuple[str, ...] = ()


def diagnose_episode(
    database: LogDatabase, window: ModelWindow, episode: Episode, chance: float, most_audits: int
) -> Diagnosis | None:
    """For an episode of any signal but `mps_area`. None if its audits have since been deleted."""
    # An episode may have begun before the window did.
    own = replace(window.query, source=episode.source, since=None)
    slices = [each for each in episode.telling if each.signal == episode.kind]
    peak = max(each.peak or 0 for each in slices) if episode.kind in ("input", "harm") else 0
    plateau_end = max(each.last for each in slices if (each.peak or 0) >= _NEAR_THE_PEAK * peak)
    alarmed = replace(own, since=episode.first, until=plateau_end + _TICK, alarmed=True)
    audits = list(read_audits(database, alarmed, limit=min(most_audits, _TELLING_AUDITS), with_inputs=True))
    if not audits:
        return None
    normal = normal_at(database, audits[0])
    if peak:
        least = _NEAR_THE_PEAK * max(audit.input_shift or 0 for audit in audits)
        audits = [audit for audit in audits if (audit.input_shift or 0) >= least]
        causes, estimated = _causes_by_properties(audits, normal) or _logged_causes(audits), estimate_at(audits[0])
    else:
        causes, estimated = _logged_causes([each for each in audits if each.signal == episode.kind]), None
    affected = AffectedSource(
        source=episode.source,
        kind=episode.kind,
        since=_onset(database, own, episode, window),
        until=episode.last,
        open=episode.is_open,
        ending=None if episode.is_open else _ending(database, own, episode.last),
        audits=episode.count,
        causes=causes,
        hurts=episode.kind in HARMFUL_KINDS,
        normal_accuracy=normal.accuracy if normal else None,
        estimated=estimated,
        measured=None,
        labels=0,
    )
    faint = _causes_by_properties(audits, normal, _FAINT) if peak else ()
    return Diagnosis(affected, audits[0].version, chance, faint)


def diagnose_areas(
    database: LogDatabase, window: ModelWindow, source: str, episode: Episode | None, most_audits: int
) -> Diagnosis | None:
    """Tests a source's latest areas: up to the end of an `mps_area` episode or, with none, of the window."""
    until = episode.last + _TICK if episode else window.query.until
    own = replace(window.query, source=source, until=until, monitored=True)
    if not (reference := reference_of(database, read_audits(database, own, limit=1))) or not reference.areas:
        return None
    searched = replace(own, search_id=reference.search_id, version=reference.model_version, has_fair_area=True)
    newest = list(read_audits(database, searched, limit=min(most_audits, MOST_AREAS), with_inputs=True))
    every = ((each, reference.areas.drift_rank(each.source_observation())) for each in newest[::-1])
    ranked = [(each, rank) for each, rank in every if rank is not None]
    audits, ranks = [each for each, _ in ranked], [rank for _, rank in ranked]
    rows, normal = (
        reference.areas.blended.effective_rows([each.class_index for each in audits]),
        normal_of(reference, source),
    )
    if normal and normal.area_ranks:
        ranks, rows = list(map(normal.area_ranks.rank, ranks)), min(rows, normal.area_ranks.size)
    if (shift := strongest_area_shift(ranks, rows, window.count)) is None:
        return None
    shifted = audits[shift.start : shift.end]
    last = episode.last if episode else shifted[-1].time
    is_open = episode.is_open if episode else len(audits) - shift.end < len(shifted) / 2
    causes = (Cause.SHORTCUT.value,) if shift.is_smaller else _causes_by_properties(shifted, normal)
    affected = AffectedSource(
        source=source,
        kind="mps_area",
        since=min(shifted[0].time, episode.first) if episode else shifted[0].time,
        until=last,
        open=is_open,
        ending=None if is_open else _ending(database, own, last),
        audits=episode.count if episode else len(shifted),
        causes=tuple(dict.fromkeys([*causes, Cause.CONTENT.value])),
        hurts=False,
        normal_accuracy=normal.accuracy if normal else None,
        estimated=None,
        measured=None,
        labels=0,
    )
    return Diagnosis(affected, reference.model_version, shift.chance)


def estimate_at(audit: LoggedAudit) -> Accuracy | None:
    """The source's accuracy as the server then estimated it."""
    value, low, high = audit.source_accuracy, audit.source_accuracy_low, audit.source_accuracy_high
    return None if value is None or low is None or high is None else Accuracy(value, low, high)


def _causes_by_properties(
    audits: Sequence[LoggedAudit], normal: SourceNormal | None, least: float = 1
) -> tuple[str, ...]:
    vectors = [inputs.vectors[PROPERTIES] for audit in audits if (inputs := audit.input_features())]
    return (
        tuple(cause.value for cause in likely_causes(np.mean(vectors, axis=0), normal, least))
        if normal and vectors
        else ()
    )


def _logged_causes(audits: Sequence[LoggedAudit]) -> tuple[str, ...]:
    counts = Counter(audit.cause for audit in audits if audit.cause)
    return tuple(cause for cause, _ in counts.most_common()) or (Cause.CONTENT.value,)


def _ending(database: LogDatabase, own: AuditQuery, last: datetime) -> str:
    """What came after an incident's last audit."""
    source = AuditQuery(model=own.model, source=own.source)
    following = time_of_first(database, replace(source, since=last + _TICK))
    pair = list(read_audits(database, replace(source, until=following), limit=2)) if following else []
    if len(pair) == 2:
        after, before = pair
        if after.version != before.version:
            return "new version"
        if after.normals_id != before.normals_id:
            return "new reference"
        if after.signal and before.signal:
            return "another fault"
    return "recovered"


def _onset(database: LogDatabase, own: AuditQuery, episode: Episode, window: ModelWindow) -> datetime:
    """When the change began, which is some frames before its alarm: where the input shift started to climb."""
    before = replace(own, until=episode.first)
    if episode.follows_another:
        return episode.first
    if episode.first <= window.sources[episode.source].first:
        if (last_calm := time_of_nth_newest(database, replace(before, alarmed=False), 0)) is None:
            return episode.first
        before = replace(own, until=last_calm)
    lead_up = list(read_audits(database, before, limit=_LEAD_UP_AUDITS))
    if episode.kind == "frozen" and lead_up and lead_up[0].signal == "frozen":
        return lead_up[: _REPEATS_BEFORE_THE_ALARM + 1][-1].time
    shifts, start = [audit.input_shift or 0 for audit in lead_up], 0
    # Each step back must be a good part of the climb, or chance would add a frame or two.
    while start + 2 < len(shifts) and shifts[start + 1] - shifts[start + 2] > 0.02 * shifts[0]:
        start += 1
    return lead_up[start].time if lead_up else episode.first
