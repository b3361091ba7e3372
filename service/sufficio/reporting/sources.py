"""What the report says of each source that had an alarm."""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, source_alarms_in
from sufficio.monitor.shift_tests import Finding

# The worst first.
_HEADLINES = {
    "frozen": "shows no new picture",
    "shortcut": "shows a shortcut",
    "harm": "has changed, and its accuracy has probably fallen",
    "input": "has changed",
    "mps_area": "has unusual MPS areas",
}
_SOURCES_NAMED = 10


@dataclass
class _Alarmed:
    first: datetime
    last: datetime
    signals: set[str] = field(default_factory=set)
    causes: Counter[str] = field(default_factory=Counter)

    @property
    def worst(self) -> int:
        return next((place for place, signal in enumerate(_HEADLINES) if signal in self.signals), len(_HEADLINES) - 1)


def source_findings(database: LogDatabase, window: AuditQuery) -> list[Finding]:
    """A finding for each of the worst sources, from all the window's audits: a frozen camera's are not monitored."""
    sources: dict[str, _Alarmed] = {}
    for source, alarms, cause, count, first, last in source_alarms_in(database, window):
        alarmed = sources.setdefault(source, _Alarmed(first, last))
        alarmed.first, alarmed.last = min(alarmed.first, first), max(alarmed.last, last)
        alarmed.signals.update(json.loads(alarms))
        alarmed.causes[cause] += count
    ordered = sorted(sources.items(), key=lambda item: (item[1].worst, item[0]))
    findings = [
        Finding(
            f"{f'The source {name}' if name else 'Traffic with no source'} {list(_HEADLINES.values())[each.worst]}.",
            f"The likely cause is {each.causes.most_common(1)[0][0]}. It had an alarm in {each.causes.total():,} "
            f"audits, from {each.first:%Y-%m-%d %H:%M:%S} to {each.last:%Y-%m-%d %H:%M:%S} UTC.",
        )
        for name, each in ordered[:_SOURCES_NAMED]
    ]
    more = len(ordered) - _SOURCES_NAMED
    return findings + [Finding(f"{more:,} more sources had an alarm.")] * (more > 0)
