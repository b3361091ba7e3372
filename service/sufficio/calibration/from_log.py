"""Takes a calibration's examples from live traffic, as the audit log has it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from sufficio.bundle.classes import Classes
from sufficio.bundle.reading import Bundle
from sufficio.bundle.references import references_for, without_proxy_hash
from sufficio.calibration.examples import Example
from sufficio.errors import InvalidInputError
from sufficio.incidents.finding import find_incidents
from sufficio.incidents.incident import HARMFUL_KINDS, AffectedSource
from sufficio.incidents.verdicts import Verdict, verdict_of
from sufficio.log.alarms import AlarmSlice, alarm_slices
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, logged_classes, nothing_matches, read_audits
from sufficio.log.summaries import ModelWindow, model_windows, time_of_nth_newest
from sufficio.progress import printable

_MOST_OF_EACH_KIND = 20_000
_HARMFUL_SHARE, _ONCE_HARMFUL_SHARE = 0.05, 0.25
_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


def logged_name(database: LogDatabase, bundle: Bundle) -> str:
    """The name under which a bundle was served. Copies under other names have its version, but not its traffic."""
    names = sorted(name for name, version in logged_classes(database) if version == bundle.version)
    if len(names) > 1 and bundle.name not in names:
        raise InvalidInputError(
            f"the log has several models of this version; choose one with --model: {', '.join(names)}"
        )
    return names[0] if len(names) == 1 else bundle.name


def search_with_normals(bundle: Bundle, search_id: str) -> str:
    """The search whose reference gives a server its sources' normals: its own, if that has one."""
    stored = references_for(bundle)
    if stored.keys() & {search_id, without_proxy_hash(search_id)}:
        return search_id
    return next((each for each, found in stored.items() if found.reference.inputs), search_id)


def refuse_harmful(database: LogDatabase, window: AuditQuery) -> None:
    """Raises if harm has a good part of some source's audits, since it would become the normal."""
    # Older audits than these are not taken.
    kinds = (replace(window, has_fair_area=each) for each in (True, False))
    since = min(time_of_nth_newest(database, each, _MOST_OF_EACH_KIND) or window.since or _BEGINNING for each in kinds)
    # A frozen camera's audits are not monitored.
    for found in model_windows(database, replace(window, since=since, monitored=None)):
        harmed = [each for each in alarm_slices(database, found) if each.signal in HARMFUL_KINDS]
        incidents = sorted(find_incidents(database, [found]), key=lambda incident: not incident.hurts)
        for incident in incidents:
            if any(_seems_harmful(part, harmed, found) for part in incident.by_source):
                earlier = "" if incident.hurts else " It had a harm alarm earlier."
                raise InvalidInputError(
                    f"this window seems harmful, so the reference is unchanged. {printable(incident.summary)}{earlier} "
                    "Fix the camera or refit the model, or leave that out with --since, --until or --source. Random "
                    "labels in `sufficio console` can show that accuracy holds. To take it all the same, add --force"
                )


def logged_examples(
    database: LogDatabase, window: AuditQuery, classes: Classes | None, *, any_search: bool = False
) -> tuple[list[Example], str]:
    """Gives the window's newest distinct images, in order, and says when they came. Labels need `classes`.

    With `any_search`, requests that had other search settings count too, though not their areas.
    """
    found: dict[str, tuple[datetime, Example]] = {}
    # Audits with an area have a limit of their own. Under sampling, the rest would use up a shared one.
    queries = [replace(window, monitored=True, has_fair_area=has_area) for has_area in (True, False)]
    if any_search:
        queries[1] = replace(window, monitored=None, search_id=None)
    for query in queries:
        for audit in read_audits(database, query, limit=_MOST_OF_EACH_KIND, with_inputs=True):
            truth = classes.truth(audit.true_label) if classes else None
            seen, oversampled = audit.source_observation(), None
            if query.search_id != window.search_id:
                seen = seen.without_search()
            elif audit.oversampled and window.source is None:
                seen, oversampled = seen.without_search(), seen
            example = Example(seen, truth, source=audit.source, inputs=audit.input_features(), oversampled=oversampled)
            found.setdefault(audit.image_hash, (audit.time, example))
    if not found:
        raise nothing_matches(database, f"{window.model}, version {window.version}, with search {window.search_id}")
    times, examples = zip(*sorted(found.values(), key=lambda pair: pair[0]), strict=True)
    return list(examples), f"live traffic from {times[0]:%Y-%m-%d %H:%M} to {times[-1]:%Y-%m-%d %H:%M} UTC"


def _seems_harmful(part: AffectedSource, harmed: Sequence[AlarmSlice], window: ModelWindow) -> bool:
    total = window.sources[part.source].count
    if part.hurts:
        return part.audits >= _HARMFUL_SHARE * total
    # An open incident goes by its latest audits, and may have hurt before.
    is_cleared = verdict_of(part.measured, part.normal_accuracy) is Verdict.HOLDS
    own = sum(each.count for each in harmed if each.source == part.source and each.first >= part.since)
    return part.open and not is_cleared and own >= _ONCE_HARMFUL_SHARE * total
