"""The demo's second half: calibrate, send clean and then blurred traffic, and report."""

import io
import random
import shutil
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

from PIL import Image, ImageFilter, ImageOps

from sufficio.cli.calibrate import calibrate
from sufficio.errors import InvalidInputError, SetupError
from sufficio.inputs.tensors import upright
from sufficio.offline.runs import in_order
from sufficio.offline.server_auditor import REQUESTS_AT_ONCE
from sufficio.progress import say, track
from sufficio_client import Client

_REFERENCE, _CLEAN, _MOST_BLURRED, _ROUND = 60, 20, 80, 4
# Enough for the report's timeline to show it.
_ROUNDS_IN_ALARM = 3
_SIDE, _BLUR_RADIUS = 256, 5
_RELOAD_SECONDS = 120


def show_drift(photos: Sequence[Path], bundle: Path, address: str, metrics_url: str) -> None:
    views, folder = _views(photos), bundle.with_name("reference-views")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for index in range(_REFERENCE):
        next(views).save(folder / f"{index:02}.png")
    print(f"\nCalibrating on {_REFERENCE} random crops of the photos. A real reference needs real traffic.", flush=True)
    calibrate(bundle, str(folder), server=address)
    with Client(address) as client:
        deadline = time.monotonic() + _RELOAD_SECONDS
        while not client.list_models()[0].reference_images:
            if time.monotonic() > deadline:
                raise SetupError("the server did not load the new reference; its own message is above")
            time.sleep(0.2)

        def send(pictures: list[Image.Image], source: str) -> Iterator[float]:
            return in_order(lambda each: client.audit(_png(each), source=source).mps.area, pictures, REQUESTS_AT_ONCE)

        areas = list(track(send([next(views) for _ in range(_CLEAN)], "sharp-camera"), "Clean traffic", _CLEAN))
        _describe("Clean traffic", areas, metrics_url)
        say("Sending blurred traffic until the area alarm is raised ...")
        areas, rounds_in_alarm = [], 0
        while len(areas) < _MOST_BLURRED and rounds_in_alarm < _ROUNDS_IN_ALARM:
            blurred = [next(views).filter(ImageFilter.GaussianBlur(_BLUR_RADIUS)) for _ in range(_ROUND)]
            areas += send(blurred, "blurred-camera")
            rounds_in_alarm += any('"mps_area"' in alarm for alarm in _alarms(metrics_url))
        _describe("Blurred traffic", areas, metrics_url)


def _describe(title: str, areas: list[float], metrics_url: str) -> None:
    alarms = _alarms(metrics_url)
    print(f"{title}: {len(areas)} audits, median MPS area {median(areas):.1%}, {'ALARM' if alarms else 'no alarm'}")
    for line in alarms:
        print(f"  {line}", flush=True)


def _alarms(metrics_url: str) -> list[str]:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(metrics_url, timeout=30) as page:
        lines = page.read().decode().splitlines()
    return [line for line in lines if line.startswith("sufficio_drift_alarm") and line.endswith(" 1.0")]


def _views(photos: Sequence[Path]) -> Iterator[Image.Image]:
    """An endless supply of slightly different crops, which stands in for traffic."""
    pictures, rng = [], random.Random(0)
    for file in photos:
        with suppress(InvalidInputError):
            pictures.append(ImageOps.fit(upright(file), (2 * _SIDE, 2 * _SIDE)))
    while True:
        for picture in pictures:
            side = rng.uniform(0.75, 1) * picture.width
            left, top = (rng.uniform(0, picture.width - side) for _ in "xy")
            view = picture.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
            yield ImageOps.mirror(view) if rng.random() < 0.5 else view


def _png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()
