"""The demo, and the README's examples run against what it leaves behind."""

import os
import re
import shutil
import subprocess
import sys
from itertools import takewhile

import pytest
from PIL import Image

from sufficio.cli.demo.server import SourceMetrics
from sufficio.cli.demo.traffic import Outcome, advice, alarm_lines
from tests.support.images import PHOTOS, ROOT
from tests.support.servers import fetch, running_server, started, wait_until


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def printed(folder):
    """What the demo said. The page on which it opened a browser is kept as `opened.html`."""
    (browser := folder / "browser").write_text('#!/bin/sh\necho "$1" > opened.url\n')
    browser.chmod(0o755)
    command, variables = [sys.executable, "-m", "sufficio", "demo", "--console"], os.environ | {"BROWSER": str(browser)}
    with started(command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True) as process:
        text = "".join(takewhile(lambda line: "The console is open" not in line, process.stdout))
        assert process.poll() is None, text
        (folder / "opened.html").write_text(fetch(wait_until(lambda: (folder / "opened.url").read_text().strip()))[1])
    assert process.returncode == 0
    return text


@pytest.mark.usefixtures("printed")
def test_it_ends_with_the_console_open_on_the_incident(folder):
    page = (folder / "opened.html").read_text()
    assert ("Pictures from line-3 became blurred" in page, "no-pictures" in page) == (True, False)


def test_only_the_broken_camera_alarms(printed):
    sound, faulty = printed.split("Now line-3")
    assert "No alarm." in sound
    alarms = re.findall(r"(\S+): `(\w+)` alarm at frame", faulty)
    assert {camera for camera, _ in alarms} == {"line-3"}
    assert [signal for _, signal in alarms if signal != "mps_area"] == ["input", "harm"]
    assert "Have line-3 checked" in faulty


def test_the_broken_cameras_accuracy_falls_as_estimated(printed):
    rows = re.findall(r"^(line-\d) .*\((\d+)% to (\d+)%\) +(\d+)%$", printed, re.MULTILINE)
    figures = {camera: [int(each) for each in numbers] for camera, *numbers in rows}
    low, high, true = figures.pop("line-3")
    assert low <= true <= high
    assert [accuracy > true + 15 for *_, accuracy in figures.values()] == [True] * 4


def test_the_cause_is_blur(printed):
    assert "likely cause: blur" in printed


def test_it_leaves_pictures_and_a_report(printed, folder):
    assert re.search(r"cracked\.png +cracked +[\d.]+ +[\d.]+%", printed)
    output = folder / "sufficio-demo"
    assert {file.stem for file in (output / "overlays").iterdir()} == {"good", "cracked", "stained"}
    with Image.open(output / "cameras.jpg") as picture:
        assert picture.width > 3 * picture.height
    assert "line-3" in (output / "report.html").read_text()


@pytest.mark.usefixtures("printed")
def test_the_python_examples(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    pages = "".join((ROOT / page).read_text() for page in ("README.md", "docs/api.md"))
    examples = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    assert len(examples) == 3
    with running_server("sufficio-demo/washers") as server:
        for example in examples:
            exec(example.replace("127.0.0.1:50051", server.address), {})
            assert capsys.readouterr().out.startswith("cracked")


def test_an_alarm_that_has_cleared_is_told_but_needs_no_action():
    outcome = Outcome("dock", SourceMetrics(), {"input": 7}, true_accuracy=1)
    assert (alarm_lines([outcome]), advice(outcome)) == (["dock: `input` alarm at frame 7"], None)


def test_a_change_with_no_harm_is_not_called_a_page():
    outcome = Outcome("dock", SourceMetrics(["input"], "dark"), {"input": 7}, true_accuracy=1)
    assert advice(outcome) == "dock has changed (likely cause: dark), but no `harm` alarm is up."


def test_demo_on_the_users_folder(cli, tmp_path):
    (tmp_path / "mine").mkdir()
    shutil.copy(PHOTOS / "camera.png", tmp_path / "mine/holiday.png")
    result = cli("demo", tmp_path / "mine", "-o", tmp_path / "out", "--quick")
    assert re.search(r"holiday\.png +tripod", result.out)
    assert [file.name for file in (tmp_path / "out/overlays").iterdir()] == ["holiday.png"]
