"""Takes a calibration's examples from live traffic, as the audit log has it."""

from dataclasses import replace
from datetime import UTC, datetime

from sufficio.bundle.classes import Classes
from sufficio.bundle.reading import Bundle
from sufficio.calibration.examples import Example
from sufficio.errors import InvalidInputError
from sufficio.incidents.finding import find_incidents
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, logged_classes, nothing_matches, read_audits
from sufficio.log.summaries import model_windows, time_of_nth_newest
from sufficio.progress import printable

_MOST_OF_EACH_KIND = 20_000
_HARMFUL_SHARE = 0.05
_BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


def logged_name(database: LogDatabase, bundle: Bundle) -> str:
    """The name under which a bundle was served. Copies under other names have its version, but not its traffic."""
    names = sorted(name for name, version in logged_classes(database) if version == bundle.version)
    if len(names) > 1 and bundle.name not in names:
        raise InvalidInputError(
            f"the log has several models of this version; choose one with --model: {', '.join(names)}"
        )
    return names[0] if len(names) == 1 else bundle.name


def refuse_harmful(database: LogDatabase, window: AuditQuery) -> None:
    """Raises if an incident that hurts has a good part of some source's audits, since it would become the normal."""
    # Older audits than these are not taken.
    oldest = [
        time_of_nth_newest(database, replace(window, has_fair_area=each), _MOST_OF_EACH_KIND) for each in (True, False)
    ]
    since = min(each or window.since or _BEGINNING for each in oldest)
    # A frozen camera's audits are not monitored.
    for each in model_windows(database, replace(window, since=since, monitored=None)):
        for incident in find_incidents(database, [each]):
            if any(
                part.hurts and part.audits >= _HARMFUL_SHARE * each.sources[part.source].count
                for part in incident.by_source
            ):
                raise InvalidInputError(
                    f"this window seems harmful, so the reference is unchanged. {printable(incident.summary)} Fix the "
                    "camera or refit the model, or leave that out with --since, --until or --source. Random labels in "
                    "`sufficio console` can show that accuracy holds. To take the window all the same, add --force"
                )


def logged_examples(database: LogDatabase, window: AuditQuery, classes: Classes | None) -> tuple[list[Example], str]:
    """Gives the window's newest distinct images, in order, and says when they came. Labels need `classes`."""
    found: dict[str, tuple[datetime, Example]] = {}
    # Audits with an area have a limit of their own. Under sampling, the rest would use up a shared one.
    for has_area in (True, False):
        query = replace(window, monitored=True, has_fair_area=has_area)
        for audit in read_audits(database, query, limit=_MOST_OF_EACH_KIND, with_inputs=True):
            truth = classes.truth(audit.true_label) if classes else None
            example = Example(audit.observation(), truth, source=audit.source, inputs=audit.input_features())
            found.setdefault(audit.image_hash, (audit.time, example))
    if not found:
        raise nothing_matches(database, f"{window.model}, version {window.version}, with search {window.search_id}")
    times, examples = zip(*sorted(found.values(), key=lambda pair: pair[0]), strict=True)
    return list(examples), f"live traffic from {times[0]:%Y-%m-%d %H:%M} to {times[-1]:%Y-%m-%d %H:%M} UTC"
