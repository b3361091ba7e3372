"""The three things that can be done about an incident, each with its commands."""

import shlex
from datetime import datetime
from pathlib import PurePath

from sufficio.incidents.incident import Incident, WayOut
from sufficio.incidents.verdicts import Verdict, verdict_of
from sufficio.log.database import LogDatabase
from sufficio.log.queries import served_folders

_MOST_COMMANDS = 5
_WHAT_TO_CHECK = {
    "blur": "Clean the lens, and check the focus, the mount and the exposure time.",
    "noise": "Check the lighting, the sensor's gain and the cable.",
    "dark": "Check the lamps, the exposure and the aperture.",
    "bright": "Check for glare or sunlight, and the exposure.",
    "contrast": "Look for fog, dust or condensation on the lens or its housing.",
    "colour": "Check the white balance, the lamps, and that the client sends RGB.",
    "compression": "Check the encoder's quality, and whether the network has lowered its bit rate.",
    "size": "Check the camera's resolution, and any resizing in the client.",
    "blank": "Check that the lens is uncovered, the lamps are on and the camera has a signal.",
    "frozen": "Restart the camera or its capture process, which is sending one frame again and again.",
    "shortcut": "Find what puts the mark on the pictures, such as an overlay or a sticker, and remove it. "
    "The command sufficio repair mid can teach the model to ignore it.",
    "content": "Check whether the camera was moved or turned, and whether the product has changed.",
}


def ways_out_of(incident: Incident, database: LogDatabase) -> tuple[WayOut, ...]:
    """The likeliest first. An incident that is over needs none."""
    if not incident.open:
        return ()
    commands = _Commands(incident, database)
    accept = WayOut(
        "accept",
        "The change is harmless",
        "Take the new pictures as normal. This refuses a window that seems harmful, and can be undone. Without "
        "--source and --only-source, it renews the whole reference.",
        commands.accept(),
    )
    fix = WayOut(
        "fix",
        "The camera is broken",
        f"{_WHAT_TO_CHECK.get(incident.causes[0], '')} The incident closes by itself once the pictures recover.",
        commands.check(),
    )
    refit = WayOut(
        "refit",
        "The world changed",
        "Label about 100 of the new pictures, refit the last layer, and try the result on live traffic. HOME_DATASET "
        "is the labelled data on which the model must stay good.",
        commands.refit(),
    )
    if incident.kind == "frozen":
        return (fix,)
    is_camera_fault = incident.causes[0] != "content"
    if incident.hurts:
        return (fix, refit, accept) if is_camera_fault else (refit, fix, accept)
    holds = all(verdict_of(each.measured, each.normal_accuracy) is Verdict.HOLDS for each in incident.by_source)
    return (fix, accept, refit) if is_camera_fault and not holds else (accept, fix, refit)


class _Commands:
    def __init__(self, incident: Incident, database: LogDatabase) -> None:
        self._incident, self._open = incident, [each for each in incident.by_source if each.open]
        self._bundle = served_folders(database).get((incident.model, incident.version), "BUNDLE")
        # A URL may need a password, so it is left to SUFFICIO_LOG.
        self._log = [*["--log", str(database.file)] * bool(database.file), *_flag("--model", incident.model)]

    def accept(self) -> tuple[str, ...]:
        calibrate = ["calibrate", self._bundle, "--from-log", *self._log, "--only-source"]
        if len(self._open) <= _MOST_COMMANDS:
            return tuple(
                command_line(*calibrate, *_flag("--source", each.source), *_since(each.since)) for each in self._open
            )
        names, since = (_quoted(each.source) for each in self._open), max(each.since for each in self._open)
        return (f'for each in {" ".join(names)}; do {command_line(*calibrate, *_since(since))} --source="$each"; done',)

    def check(self) -> tuple[str, ...]:
        return (command_line("report", *self._log, *self._only_source()),)

    def refit(self) -> tuple[str, ...]:
        # Named for the incident, so that a later refit does not meet this one's folders.
        served, stamp = served_path(self._bundle, self._incident.model), f"{self._incident.since:%Y%m%d-%H%M%S}"
        labelled, new = f"labels-{stamp}", f"{served}-{stamp}"
        window = *self._log, *self._only_source(), *_since(self._incident.since)
        return (
            command_line("log", "export", *window, "--labelled", "-o", labelled),
            command_line("repair", "refit", self._bundle, labelled, "--home", "HOME_DATASET", "-o", new),
            command_line("version", "try", served, new),
        )

    def _only_source(self) -> list[str]:
        return _flag("--source", self._open[0].source) if len(self._open) == 1 else []


def served_path(bundle: str, model: str) -> str:
    """What `sufficio version` calls NAME. After a promotion, the bundle has another name than the model."""
    return str(PurePath(bundle).parent / model)


def _since(moment: datetime) -> list[str]:
    return ["--since", f"{moment:%Y-%m-%dT%H:%M:%S.%f}"[:-3]]


def _flag(name: str, value: str) -> list[str]:
    return [f"{name}={value}"] if value.startswith("-") else [name, value]


def command_line(*arguments: str) -> str:
    return " ".join(map(_quoted, ("sufficio", *arguments)))


def _quoted(argument: str) -> str:
    """Control characters are spelt out, as bash and zsh read them, so that a pasted name cannot drive a terminal."""
    if argument.isprintable():
        return shlex.quote(argument)
    spelt = (chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in argument.encode())
    return f"$'{''.join(spelt)}'"
