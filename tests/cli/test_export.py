import onnx
import pytest

import sufficio
from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.errors import InvalidInputError
from tests.support.images import BLUE, RED, encode, patch_image
from tests.support.models import colour_model


@pytest.fixture
def export(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(colour_model(), "m.onnx")
    (tmp_path / "labels.txt").write_text("nothing\nred\nblue\n")
    for name, colour in (("red", RED), ("blue", BLUE)):
        (tmp_path / "set" / name).mkdir(parents=True)
        (tmp_path / "set" / name / "1.png").write_bytes(encode(patch_image(colour)))
    return lambda *arguments, source="m.onnx": cli("export", source, "-o", "out", *arguments)


def test_flags_reach_the_manifest(export):
    flags = (
        "--size 48x48 --resize 56 --interpolation BICUBIC --scale 1/127.5 --mean -1,0,1 --std 2 --bgr --regions face"
    )
    assert export(*flags.split()).status == 0
    manifest = open_bundle("out").manifest
    steps = manifest.preprocessing
    assert (steps.resize.size, steps.interpolation, steps.scale) == ((56, 56), "bicubic", 1 / 127.5)
    assert (steps.mean, steps.std, steps.bgr, len(manifest.regions.names)) == ((-1, 0, 1), (2, 2, 2), True, 19)


def test_check_exposes_a_wrong_setting(export, tmp_path):
    (tmp_path / "set/red/broken.jpg").touch()
    right, wrong = (export("--labels", "labels.txt", "--check", "set", *flags).out for flags in ([], ["--bgr"]))
    assert ("100.0% (2 of 2)" in right, "broken.jpg" in right, "no better than" in right) == (True, True, False)
    assert ("0.0% (0 of 2)" in wrong, "no better than" in wrong) == (True, True)
    # Both warn that a blank picture gives a class, and nothing else may.
    assert (right.count("Warning"), wrong.count("Warning")) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--size 64", "the model takes 48x48"),
        ("--size big", "not a size"),
        ("--resize 32", "smaller than"),
        ("--mean 1,2", "2 values"),
        ("--mean a", "not a list of numbers"),
        ("--std 0", "std.0: Input should be greater than 0"),
        ("--interpolation cubic", "bicubic"),
        ("--threshold 0.3", "binary model"),
        ("--threshold 30", "between 0 and 1"),
        ("--labels nowhere.txt", "cannot read"),
        ("--labels m.onnx", "not a text file"),
        ("--checkpoint labels.txt", "its own weights"),
        ("--check set", "export the model with --labels"),
        ("--check set/red", "needs labels"),
    ],
)
def test_a_refusal_leaves_the_old_bundle(export, tmp_path, arguments, message):
    export("--labels", "labels.txt")
    result = export(*arguments.split())
    assert (result.status, message in result.err) == (1, True), result.err
    assert Auditor.load("out").labels == ("nothing", "red", "blue")
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(("source", "message"), [("weights.pth", "--checkpoint"), ("gone.onnx", "no file")])
def test_an_unknown_source(export, source, message):
    assert message in export(source=source).err


def test_exporting_again_keeps_edited_audit_settings(export, tmp_path):
    export()
    manifest = tmp_path / "out/manifest.json"
    manifest.write_text(manifest.read_text().replace('"band_width": 0.5', '"band_width": 2'))
    export("--bgr")
    assert open_bundle("out").manifest.audit.band_width == 2


def test_the_working_directory_is_not_replaced(export, cli, monkeypatch):
    export()
    monkeypatch.chdir("out")
    assert "working directory" in cli("export", "../m.onnx", "-o", ".").err


def test_settings_that_cannot_be_carried_over_are_not_lost_in_silence(export, tmp_path):
    assert "Warning" not in export().err + export().err
    manifest = tmp_path / "out/manifest.json"
    manifest.write_text(manifest.read_text().replace('"zero"', '"blurred"'))
    assert "will not be carried over" in export().err


def test_a_heading_over_a_single_outputs_one_name_is_no_class(export, tmp_path):
    onnx.save(colour_model(binary=True), "binary.onnx")
    (tmp_path / "names.csv").write_text("name\ndefect\n")
    assert export("--labels", "names.csv", source="binary.onnx").status == 0
    assert open_bundle("out").manifest.labels == ("not defect", "defect")


def test_names_from_python_are_checked_like_those_of_a_file(export):
    with pytest.raises(InvalidInputError, match="U\\+0000"):
        sufficio.export("m.onnx", "out", labels=["nothing", "r\0ed", "blue"])
