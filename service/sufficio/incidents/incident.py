"""An incident, as `sufficio report --json` prints it and as the report and the console show it."""

from dataclasses import dataclass
from datetime import datetime

# These hurt, or may, whatever the estimate of accuracy says.
HARMFUL_KINDS = ("frozen", "shortcut", "harm")


@dataclass(frozen=True)
class Accuracy:
    """A share of right answers, with its range."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class AffectedSource:
    """One source's part in an incident. `until` is its last alarmed audit, and `audits` counts those.

    `measured` rests on so many `labels`, all of them drawn at random. `hurts` goes by those once they are clear.
    One that is over has the `ending` "recovered", "new reference", "new version" or "another fault".
    """

    source: str
    kind: str
    since: datetime
    until: datetime
    open: bool
    ending: str | None
    audits: int
    causes: tuple[str, ...]
    hurts: bool
    normal_accuracy: float | None
    estimated: Accuracy | None
    measured: Accuracy | None
    labels: int


@dataclass(frozen=True)
class WayOut:
    """One thing to do about an incident: accept, fix or refit. Users fill in a command's words in capitals."""

    name: str
    title: str
    explanation: str
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Incident:
    """One thing that happened to some of a model's sources. `kind` is the worst signal among them.

    It is `open` until all of them have recovered. `causes` and `ways_out` have the likeliest first.
    """

    model: str
    version: str
    sources: tuple[str, ...]
    kind: str
    since: datetime
    until: datetime
    open: bool
    causes: tuple[str, ...]
    hurts: bool
    summary: str
    by_source: tuple[AffectedSource, ...]
    ways_out: tuple[WayOut, ...]
