"""Sends cameras' frames to a server, and tells what its metrics made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from sufficio.cli.demo.server import Server, SourceMetrics
from sufficio.cli.demo.washers import Camera, frames
from sufficio.progress import track
from sufficio.text import aligned
from sufficio_client import Client


@dataclass(frozen=True)
class Outcome:
    """One camera after a spell of traffic. `first_alarms` has the frame, from 1, at which each signal first rose."""

    camera: str
    metrics: SourceMetrics
    first_alarms: dict[str, int]
    true_accuracy: float


def send_traffic(server: Server, cameras: Sequence[Camera], count: int, rng: np.random.Generator) -> list[Outcome]:
    """Sends `count` frames from each camera, in turns. The server is never told a frame's true class."""
    streams = {camera.name: frames(camera, rng) for camera in cameras}
    were_right: dict[str, list[bool]] = {name: [] for name in streams}
    first_alarms: dict[str, dict[str, int]] = {name: {} for name in streams}
    with Client(server.address) as client:
        for frame in track(range(1, count + 1), "Sending frames"):
            for name, stream in streams.items():
                picture, label = next(stream)
                were_right[name].append(client.audit(np.asarray(picture), source=name).prediction.label == label)
            sources = server.sources()
            for name in streams:
                for signal in sources[name].alarms:
                    first_alarms[name].setdefault(signal, frame)
    return [Outcome(name, sources[name], first_alarms[name], fmean(were_right[name])) for name in streams]


def alarm_lines(outcomes: Sequence[Outcome]) -> list[str]:
    """Every alarm that rose, on any camera, even if it has since cleared."""
    rose = [(frame, each.camera, signal) for each in outcomes for signal, frame in each.first_alarms.items()]
    rose.sort(key=lambda alarm: alarm[0])
    return [f"{camera}: `{signal}` alarm at frame {frame}" for frame, camera, signal in rose] or ["No alarm."]


def table_lines(outcomes: Sequence[Outcome]) -> list[str]:
    rows = [("Camera", "Alarms", "Likely cause", "Estimated accuracy", "True accuracy")]
    for each in outcomes:
        alarms, cause = ", ".join(each.metrics.alarms) or "-", each.metrics.cause or "-"
        value, low, high = (each.metrics.gauges[f"estimated_accuracy{end}"] for end in ("", "_low", "_high"))
        rows.append((each.camera, alarms, cause, f"{value:.0%} ({low:.0%} to {high:.0%})", f"{each.true_accuracy:.0%}"))
    return aligned(rows)


def advice(outcome: Outcome) -> str | None:
    cause = f"likely cause: {outcome.metrics.cause}"
    if "harm" in outcome.metrics.alarms:
        return f"Have {outcome.camera} checked ({cause}), and do not trust its answers. In production this is a page."
    if outcome.metrics.alarms:
        return f"{outcome.camera} has changed ({cause}), but no `harm` alarm is up."
    return None
