"""`sufficio.export`, `sufficio.calibrate` and `sufficio.report`."""

import inspect
import json
import runpy
import sys
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import typer

import sufficio
from sufficio.bundle.reading import open_bundle
from sufficio.cli.app import app
from tests.support.images import ROOT
from tests.support.models import LABELS
from tests.support.traffic import write_dataset


@pytest.mark.parametrize("name", ["export", "calibrate", "report"])
def test_a_function_takes_what_its_command_takes_in_the_same_order(name):
    command = typer.main.get_command(app).commands[name]
    spelt = [max(each.opts, key=len).lstrip("-").replace("-", "_").lower() for each in command.params]
    assert list(inspect.signature(getattr(sufficio, name)).parameters) == [each for each in spelt if each != "json"]


def test_python_values_mean_what_the_flags_do_and_nothing_is_printed(cli, colours, dataset, tmp_path, capsys):
    source, names = colours.parent / "source.onnx", tmp_path / "names.txt"
    names.write_text("\n".join(LABELS))
    result = sufficio.export(
        source,
        output=tmp_path / "a",
        labels=LABELS,
        size=(48, 48),
        scale=1 / 250,
        mean=np.zeros(3),
        std=1,
        check=dataset,
    )
    calibration = sufficio.calibrate(str(result.bundle), dataset, budget=4, baseline="mean")
    assert capsys.readouterr() == ("", "")
    flags = "--size", "48x48", "--scale", "1/250", "--mean", "0,0,0", "--std", 1, "--check", dataset
    exported = cli("export", source, "-o", tmp_path / "b", "--labels", names, *flags)
    assert exported.out.replace(str(tmp_path / "b"), str(tmp_path / "a")) == result.summary + "\n"
    assert (result.version, result.labels, 0.5 < result.accuracy < 1) == (
        open_bundle(tmp_path / "b").version,
        LABELS,
        True,
    )
    printed = json.loads(cli("calibrate", tmp_path / "b", dataset, "--budget", 4, "--baseline", "mean", "--json").out)
    assert (printed["search_id"], printed["held_out"]) == (calibration.search_id, asdict(calibration.held_out))
    assert calibration.file.is_file()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"band_share": 0.9}, "band_share is 0.9"),
        ({"band_share": float("nan")}, "band_share is nan"),
        ({"budget": -1}, "budget is -1"),
        ({"threads": 0}, "1 or more"),
        ({"baseline": "black"}, "choose from zero"),
        ({"backend": "tpu"}, "choose from cpu"),
        ({"since": "2h"}, "--from-log"),
    ],
)
def test_what_the_command_would_refuse_is_refused(colours, dataset, options, message):
    with pytest.raises(sufficio.InvalidInputError, match=message):
        sufficio.calibrate(colours, dataset, **options)


def test_the_names_stay_functions_once_their_packages_are_loaded():
    assert all(inspect.isfunction(getattr(sufficio, name)) for name in ("export", "calibrate", "report") * 2)


def test_the_example(colours, tmp_path, monkeypatch, capsys):
    data = write_dataset(tmp_path / "data", 30)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["pipeline.py", str(colours.parent / "source.onnx"), str(data)])
    runpy.run_path(str(ROOT / "examples/pipeline.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert ("from 30 images" in printed, "30 audits" in printed) == (True, True)
    since = datetime.now(UTC) - timedelta(hours=1)
    assert sufficio.report(log="sufficio-example/log.db", since=since, source="example").audits == 30
