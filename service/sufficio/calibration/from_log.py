"""Takes a calibration's examples from live traffic, as the audit log has it."""

from dataclasses import replace

from sufficio.bundle.classes import Classes
from sufficio.bundle.reading import Bundle
from sufficio.calibration.examples import Example
from sufficio.errors import InvalidInputError
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, logged_classes, nothing_matches, read_audits

_MOST_OF_EACH_KIND = 20_000


def logged_name(database: LogDatabase, bundle: Bundle) -> str:
    """The name under which a bundle was served. Copies under other names have its version, but not its traffic."""
    names = sorted(name for name, version in logged_classes(database) if version == bundle.version)
    if len(names) > 1 and bundle.name not in names:
        raise InvalidInputError(
            f"the log has several models of this version; choose one with --model: {', '.join(names)}"
        )
    return names[0] if len(names) == 1 else bundle.name


def logged_examples(database: LogDatabase, window: AuditQuery, classes: Classes | None) -> tuple[list[Example], str]:
    """Gives the window's newest distinct images, and says when they came. Labels need the model's `classes`."""
    examples: dict[str, Example] = {}
    times = []
    # Audits with an area have a limit of their own. Under sampling, the rest would use up a shared one.
    for has_area in (True, False):
        query = replace(window, monitored=True, has_fair_area=has_area)
        for audit in read_audits(database, query, limit=_MOST_OF_EACH_KIND):
            times.append(audit.time)
            if audit.image_hash not in examples:
                examples[audit.image_hash] = Example(
                    audit.observation(), classes.truth(audit.true_label) if classes else None
                )
    if not examples:
        raise nothing_matches(database, f"{window.model}, version {window.version}, with search {window.search_id}")
    return list(examples.values()), f"live traffic from {min(times):%Y-%m-%d %H:%M} to {max(times):%Y-%m-%d %H:%M} UTC"
