"""A repair's outcome, for the terminal."""

from collections.abc import Iterator

from sufficio.bundle.names import short_name
from sufficio.repair.findings import Findings
from sufficio.repair.head_selection import LEAST_GAIN

_GROUPS_SHOWN = 12


def summary(found: Findings) -> Iterator[str]:
    chosen, gain = found.attempt.chosen, found.gain
    yield (
        f"The repair {'helps' if gain.helps else 'does not help'} by the rule (a score for the worst and the average "
        f"held-out class × cluster): {found.before.score:.3f} -> {chosen.verdict.score:.3f}, from {chosen.rows}."
    )
    yield (
        f"On rows that did not choose it, it gains {gain.mean:.3f} and costs {max(gain.cost, 0):.3f} in accuracy. "
        f"The rule takes a gain of {LEAST_GAIN} over the cost."
    )
    yield from _accuracies(found)
    yield from (f"Note: {note}" for note in found.notes)
    if found.new:
        state = f"calibrated for {found.calibration['search_id']}" if found.calibration else "not calibrated"
        yield f"Wrote {found.new.folder} (version {found.new.version}, {state})"


def _accuracies(found: Findings) -> Iterator[str]:
    accuracies, cells = found.accuracies, found.accuracies.groups
    by = f"class and {found.group_column}" if accuracies.by_group else "class"
    yield f"Accuracy on the {'test' if len(found.data.test) else 'held-out'} images by {by}, with 95% intervals:"
    if len(cells) > _GROUPS_SHOWN:
        weakest = sorted(accuracies.large_groups or accuracies.by_group, key=lambda each: each.after.value)
        cells = weakest[:_GROUPS_SHOWN]
    names = [", ".join(filter(None, (short_name(each.label or ""), each.group)))[:40] for each in cells] + ["all"]
    for name, each in zip(names, [*cells, accuracies.overall], strict=True):
        before, after = (
            f"{share.value:4.0%} ({share.low:.0%} to {share.high:.0%})" for share in (each.before, each.after)
        )
        yield f"  {name:<{max(map(len, names))}} {each.images:>7,}  {before:<19} -> {after}"
    if len(accuracies.groups) > _GROUPS_SHOWN:
        shown = "Those are the weakest after the repair. " if cells else ""
        yield f"  {shown}The JSON has all {len(accuracies.groups):,}."
