"""Takes a calibration's examples from live traffic."""

from collections.abc import Sequence
from datetime import datetime

from sufficio.calibration.examples import Example
from sufficio.log.database import LogDatabase
from sufficio.log.labels import true_class
from sufficio.log.queries import Window, nothing_matches, read_audits
from sufficio.log.schema import audits

_MOST_WITH_AN_AREA, _MOST_WITHOUT = 20_000, 20_000


def logged_examples(
    database: LogDatabase, window: Window, names: Sequence[str]
) -> tuple[list[Example], datetime, datetime]:
    """The window's newest distinct images, and the times of the first and the last."""
    examples: dict[str, Example] = {}
    times = []
    # Apart, or under sampling the audits with no search would crowd out those with one.
    has_area = audits.c.area.is_not(None) & ~audits.c.extra_search
    for condition, most in ((has_area, _MOST_WITH_AN_AREA), (~has_area, _MOST_WITHOUT)):
        rows = read_audits(database, [*window.conditions(), audits.c.monitored, condition], limit=most)
        for audit, label in rows:
            times.append(audit.time)
            if audit.image_hash not in examples:
                examples[audit.image_hash] = Example(audit.observation(), true_class(label, names))
    if not examples:
        raise nothing_matches(database, f"version {window.version} with search {window.search_id}")
    return list(examples.values()), min(times), max(times)
