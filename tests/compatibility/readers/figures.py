"""The keys of the JSON that the studies, the repairs and the other commands print, from a small run of each."""

import asyncio
import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from sufficio.__main__ import main
from sufficio.inputs.tensors import upright
from tests.support import tiny_llava
from tests.support.biased import CLASSES, tinted_model, write_biased, write_rows
from tests.support.in_process import served
from tests.support.models import LABELS, colour_model
from tests.support.traffic import scene

# Under these, the keys are the data's own: the names of its groups, its regions and its searches' outcomes.
_KEYED_BY_DATA = ("groups", "patches", "statuses", "log show > regions")


def entries():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for command, arguments in _runs():
            yield from dict(_keys(f"{command} > ", json.loads(_run(*command.split(), *arguments, "--json")))).items()


def _keys(path, value):
    """The path to every key, with [] for the items of a list."""
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            name = path + ("" if path.endswith(" ") else ".") + ("*" if path.endswith(_KEYED_BY_DATA) else key)
            yield name, []
            yield from _keys(name, item)


def _runs():
    rng, one_thread = np.random.default_rng(0), ["--threads", 1]
    Path("scenes").mkdir()
    rows = []
    for seed in range(40):
        image, colour = scene(seed)
        Path(f"scenes/{seed}.png").write_bytes(image)
        rows.append({"file": f"scenes/{seed}.png", "label": colour if seed % 4 else "nothing", "site": "ab"[seed % 2]})
    write_rows(Path("scenes.csv"), rows)
    _export("first", colour_model(), LABELS)
    _export("second", colour_model(tail=lambda b, scores: b.op("Mul", scores, b.const([1.5, 1, 1]))), LABELS)
    yield "study regions", ["first", "second", "scenes.csv", "--group-column", "site", *one_thread]
    yield (
        "study compare",
        ["first", "second", "--data", "scenes.csv", "--sensitivity", 6, "--max-changed", 1, *one_thread],
    )
    yield "calibrate", ["first", "scenes.csv", *one_thread]
    yield "reference list", ["first"]
    asyncio.run(_darken_a_camera())
    yield "report", ["--log", "log.db"]
    yield "log show", ["last", "--log", "log.db"]

    write_biased(Path("biased").absolute())
    write_biased(Path("changed").absolute(), [("train", 60)], tie=0)
    _export("tinted", tinted_model(), CLASSES)
    repair = ["tinted", "biased", "--group-column", "ground", "--force", "--budget", 2, *one_thread]
    yield (
        "repair refit",
        ["tinted", "changed", "--home", "biased", "--force", "--no-calibrate", "-o", "refit", *one_thread],
    )
    yield "repair mid", [*repair, "-o", "mid"]
    repair += ["--embedder", "none", "--generator", "none"]
    yield "repair sage", [*repair, "-o", "sage"]
    yield "repair sage --estimate", [*repair, "-o", "sage"]

    Path("llava").mkdir()
    people = []
    for index in range(48):
        group, present = ["cold", "warm"][index % 2], rng.random(4) < 0.5
        tiny_llava.portrait(group, present, rng).save(f"{index}.png")
        present[0] ^= index % 8 == 0
        people.append(
            {"file": f"{index}.png", "ground": group} | dict(zip(tiny_llava.CORNERS, present.astype(int), strict=True))
        )
    model = tiny_llava.save(Path("llava"), *tiny_llava.trained())
    concepts = [part for word in tiny_llava.CORNERS for part in ("--concept", f"{word}={tiny_llava.question(word)}")]
    data = write_rows(Path("people.csv"), people)
    yield "study vlm", [model, data, "--group-column", "ground", "--dtype", "float32", *concepts, *one_thread]


async def _darken_a_camera():
    async with served([Path("first")], "log.db") as (client, _):
        for seed in range(30):
            dark = np.asarray(upright(scene(seed)[0])) // 3
            await client.audit(dark, source="dock", request_id="last" * (seed == 29))
        await client.feedback("last", "red", random=True)


def _export(name, model, labels):
    onnx.save(model, f"{name}.onnx")
    Path("labels.txt").write_text("\n".join(labels))
    _run("export", f"{name}.onnx", "--labels", "labels.txt", "-o", name)


def _run(*arguments):
    with (
        mock.patch.object(sys, "argv", ["sufficio", *map(str, arguments)]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise
    return printed.getvalue()
