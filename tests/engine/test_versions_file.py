"""`sufficio version`, and the file that it edits."""

import shutil
import tomllib
from pathlib import Path

import pytest

from sufficio.bundle.reading import open_bundle
from sufficio.bundle.versions import ServedName, Versions

FILE = Path("models/washers.versions.toml")


@pytest.fixture(autouse=True)
def models(colours, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("washers", "second", 'third "é"'):
        shutil.copytree(colours, tmp_path / "models" / name)


def test_each_command_edits_only_the_file(cli):
    def after(command, *arguments):
        run = cli("version", command, "models/washers", *arguments)
        assert run.status == 0, run.err
        fields = tomllib.loads(FILE.read_text())
        assert fields.pop("format_version") == 1
        return fields

    third, before = 'third "é"', {path: path.stat().st_mtime_ns for path in Path("models").glob("*/**/*")}
    assert after("try", "models/second/") == {"live": "washers", "candidate": "second", "share": 0.1}
    assert after("try", "second", "--share", 0.5)["share"] == 0.5
    assert after("stop") == {"live": "washers", "withdrawn": ["second"]}
    assert after("try", Path("models/second").resolve()) == {"live": "washers", "candidate": "second", "share": 0.1}
    assert after("promote") == {"live": "second", "previous": ["washers"]}
    after("try", third)
    assert after("promote") == {"live": third, "previous": ["second", "washers"]}
    assert f"previous   second (version {open_bundle('models/second').version})" in cli("version", "show", FILE).out
    assert after("rollback") == {"live": "second", "previous": ["washers"], "withdrawn": [third]}
    assert after("rollback") == {"live": "washers", "withdrawn": ["second", third]}
    assert before == {path: path.stat().st_mtime_ns for path in Path("models").glob("*/**/*")}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("try models models/second", "give the path of the model that is served"),
        ("try models/washers absent", "no such folder"),
        ("try models/washers washers", "already answers to washers"),
        ("try models/washers second --share 10", "from 0 to 1"),
        ("try models/washers second --share nan", "from 0 to 1"),
        ("promote models/washers", "no candidate to promote"),
        ("stop models/washers", "no trial to stop"),
        ("rollback models/washers", "no earlier version"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(cli, arguments, said):
    assert said in cli("version", *arguments.split()).err
    assert not FILE.exists()


@pytest.mark.parametrize("command", ["promote", "rollback"])
def test_a_name_is_never_pointed_at_a_missing_bundle(cli, command):
    FILE.write_text(text := 'format_version = 1\nlive = "washers"\ncandidate = "gone"\nprevious = ["gone"]\n')
    assert "no such folder" in cli("version", command, FILE).err
    assert FILE.read_text() == text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('format_version = 2\nlive = "washers"', "upgrade"),
        ('live = "washers"', "format_version"),
        ("format_version = 1\nlive = washers", "straight quotes"),
        ('format_version = 1\nlive = "washers"\ncanditate = "second"', "canditate"),
        ('format_version = 1\nlive = "washers"\nshare = 10', "share"),
        ('format_version = 1\nlive = "second"\ncandidate = "second/"', "both live and the candidate"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(cli, text, said):
    FILE.write_text(text)
    run = cli("version", "show", "models/washers")
    assert (run.status, FILE.name in run.err, said in run.err) == (1, True, True)


def test_a_file_as_a_person_saves_it():
    text = '\ufeffformat_version = 1\r\nlive = "second "\r\ncandidate = ""\r\nshare = 1\r\nprevious = "washers"'
    FILE.write_bytes(text.encode())
    assert ServedName.at(FILE).read() == Versions(format_version=1, live="second", share=1, previous=("washers",))


def test_a_bare_name_is_found_beside_the_new_bundle(cli):
    assert "sufficio version promote models/washers" in cli("version", "try", "washers", "models/second").err
    assert ServedName.at(FILE).read().candidate == "second"


def test_a_linked_file_stays_a_link(cli):
    Path("original.toml").write_text('format_version = 1\nlive = "washers"\n')
    FILE.symlink_to("../original.toml")
    assert "has no reference" in cli("version", "try", "models/washers", "second").err
    assert (FILE.is_symlink(), 'candidate = "second"' in Path("original.toml").read_text()) == (True, True)
