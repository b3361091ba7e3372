"""The demo's story: a small model inspects washers for five cameras, and one of them loses focus."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

import sufficio
from sufficio.bundle.references import reference_files
from sufficio.cli.audit import audit
from sufficio.cli.demo.console import open_console
from sufficio.cli.demo.model import NETWORK, train
from sufficio.cli.demo.picture import draw_cameras
from sufficio.cli.demo.server import Server, running_server
from sufficio.cli.demo.traffic import Outcome, advice, alarm_lines, send_traffic, table_lines
from sufficio.cli.demo.washers import CAMERAS, CLASSES, SIZE, frames, photograph
from sufficio.progress import say

BUNDLE, REFERENCE, OVERLAYS, PICTURE = "washers", "washers-reference", "overlays", "cameras.jpg"
MPS_AREA = "MPS area: the share of the image that is enough for the same prediction."

# Of each camera.
_TRAINING_FRAMES, _REFERENCE_FRAMES, _SOUND_FRAMES, _FAULTY_FRAMES = 60, 40, 20, 40
_BROKEN = replace(CAMERAS[2], blur=2.5)
_AFTER_THE_FAULT = [_BROKEN if camera.name == _BROKEN.name else camera for camera in CAMERAS]
_PICTURED = ("cracked", "stained", "good", "cracked", "stained")


def show_factory(output: Path, *, quick: bool, stays_open: bool) -> None:
    bundle, log = output / BUNDLE, output / "demo-log.db"
    training, reference, samples, traffic, pictured = np.random.default_rng(0).spawn(5)
    output.mkdir(parents=True, exist_ok=True)
    # An earlier demo's reference and traffic would spoil this one's story.
    for leftover in (*output.glob(f"{log.name}*"), *reference_files(bundle)):
        leftover.unlink()
    _make_model(bundle, training)
    _calibrate(bundle, output / REFERENCE, reference)
    with running_server(bundle, log) as server:
        _audit_samples(server, output, samples)
        outcomes = [] if quick else _break_a_camera(server, traffic)
    if outcomes:
        views = [(photograph(*each, pictured), each[1]) for each in zip(_AFTER_THE_FAULT, _PICTURED, strict=True)]
        draw_cameras(sufficio.Auditor.load(bundle), views, outcomes).save(output / PICTURE, quality=88)
        say("Writing the report ...")
        print(f"\nThe cameras, side by side: {output / PICTURE}")
        report = sufficio.report(log=log, output=output / "report.html")
        print(f"The report: {report.file}")
        print(f"The console: sufficio console --log {shlex.quote(str(log))}")
    print(f"To serve this model yourself: sufficio serve {shlex.quote(str(bundle))}")
    if outcomes and stays_open:
        open_console(log, report.incidents)


def _make_model(bundle: Path, rng: np.random.Generator) -> None:
    say(f"Drawing washers ({', '.join(CLASSES)}), and fitting a MobileNetV3's last layer to them ...")
    checkpoint, labels = bundle.with_suffix(".safetensors"), bundle.with_suffix(".txt")
    labels.write_text("".join(f"{name}\n" for name in CLASSES))
    train([each for camera in CAMERAS for each in islice(frames(camera, rng), _TRAINING_FRAMES)], CLASSES, checkpoint)
    # A model with so few classes is searched on the rival baseline, which uses no proxy.
    sufficio.export(f"timm:{NETWORK}", bundle, checkpoint=checkpoint, labels=labels, size=SIZE, resize=0, no_proxy=True)


def _calibrate(bundle: Path, folder: Path, rng: np.random.Generator) -> None:
    say(f"Calibrating on {_REFERENCE_FRAMES} frames from each of {len(CAMERAS)} cameras, in {folder} ...")
    folder.mkdir(exist_ok=True)
    rows = ["file,label,source\n"]
    for camera in CAMERAS:
        for index, (picture, label) in enumerate(islice(frames(camera, rng), _REFERENCE_FRAMES)):
            picture.save(folder / (name := f"{camera.name}-{index:02}.png"), compress_level=1)
            rows.append(f"{name},{label},{camera.name}\n")
    (folder / "labels.csv").write_text("".join(rows))
    sufficio.calibrate(bundle, folder)


def _audit_samples(server: Server, output: Path, rng: np.random.Generator) -> None:
    (folder := output / "samples").mkdir(exist_ok=True)
    files = [folder / f"{label}.png" for label in CLASSES]
    for file in files:
        photograph(CAMERAS[0], file.stem, rng).save(file)
    print(flush=True)
    audit(paths=files, server=server.address, overlays=output / OVERLAYS, unmonitored=True)
    print(f"{MPS_AREA} Pictures: {output / OVERLAYS}/")


def _break_a_camera(server: Server, rng: np.random.Generator) -> list[Outcome]:
    print(f"\nAll cameras are sound. Each sends {_SOUND_FRAMES} frames, with no labels.", flush=True)
    _print(alarm_lines(send_traffic(server, CAMERAS, _SOUND_FRAMES, rng)))
    print(f"\nNow {_BROKEN.name} slips out of focus. Each camera sends {_FAULTY_FRAMES} more.", flush=True)
    outcomes = send_traffic(server, _AFTER_THE_FAULT, _FAULTY_FRAMES, rng)
    _print([*alarm_lines(outcomes), "", *table_lines(outcomes), ""])
    print(f"The true accuracy, over those {_FAULTY_FRAMES} frames, is the demo's own. The rest is from /metrics.")
    _print(list(filter(None, map(advice, outcomes))) or [f"Sufficio has missed the fault of {_BROKEN.name}."])
    return outcomes


def _print(lines: Sequence[str]) -> None:
    print(*lines, sep="\n", flush=True)
