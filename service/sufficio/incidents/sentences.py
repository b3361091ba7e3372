"""Says what an incident is, in one plain sentence."""

from sufficio.incidents.incident import AffectedSource, Incident
from sufficio.incidents.verdicts import Verdict, verdict_of
from sufficio.text import source_name

_NAMED = 3
_ENDINGS = {
    "recovered": "all was normal again after",
    "new reference": "a new reference ended the alarm at",
    "new version": "another version of the model took over at",
    "another fault": "another change took its place at",
}
_WHAT_PICTURES_DID = {
    "blur": "became blurred",
    "noise": "became noisy",
    "dark": "became darker",
    "bright": "became brighter",
    "contrast": "changed in contrast",
    "colour": "changed colour",
    "compression": "became heavily compressed",
    "size": "changed size",
    "blank": "became partly blank",
}


def summary_of(incident: Incident, *, is_everywhere: bool) -> str:
    who, cause, worst = _who(incident, is_everywhere), incident.causes[0], incident.by_source[0]
    if incident.kind == "frozen":
        what = f"Pictures from {who} {'went blank' if cause == 'blank' else 'froze on one frame'}"
    elif incident.kind == "shortcut":
        what = f"A recurring mark, a shortcut, began to decide answers on {who}"
    elif incident.kind == "mps_area":
        change = "much less of the picture, as with a shortcut," if cause == "shortcut" else "more of the picture"
        what = f"Answers on {who} began to rest on {change}"
    else:
        what = f"Pictures from {who} {_WHAT_PICTURES_DID.get(cause, 'changed in content')}"
    sentence = f"{what} at {incident.since:%H:%M} UTC on {incident.since.day} {incident.since:%b}"
    if not incident.open:
        return f"{sentence}, and {_ENDINGS[worst.ending or 'recovered']} {incident.until:%H:%M}."
    return f"{sentence}, {_consequence(worst, f' on {source_name(worst.source)}' * (len(incident.sources) > 1))}."


def _who(incident: Incident, is_everywhere: bool) -> str:
    names = list(map(source_name, incident.sources))
    if len(names) == 1:
        return names[0] if incident.sources[0] else "callers that name no source"
    if len(names) > _NAMED:
        return f"{'all ' * is_everywhere}{len(names):,} sources"
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _consequence(worst: AffectedSource, where: str) -> str:
    if worst.kind == "frozen":
        return "so the answers say nothing of what is there"
    verdict, normal = verdict_of(worst.measured, worst.normal_accuracy), worst.normal_accuracy
    if worst.measured and verdict is not Verdict.NEEDS_MORE:
        before = "" if normal is None else f", {'down from' if verdict is Verdict.FALLEN else 'against'} {normal:.0%}"
        return f"and {worst.labels:,} random labels put accuracy{where} at {worst.measured.value:.0%}{before}"
    if worst.kind == "shortcut":
        return "so those answers cannot be trusted"
    if worst.kind == "mps_area":
        return "and only labels can say whether that hurts"
    if worst.kind == "input":
        return "with no clear sign of harm so far"
    if worst.estimated and normal is not None and worst.estimated.value < normal:
        return f"and accuracy{where} has probably fallen from {normal:.0%} to about {worst.estimated.value:.0%}"
    return f"and accuracy{where} has probably fallen"
