import numpy as np
import onnx
import pytest

from sufficio import Auditor
from sufficio.bundle.reading import MODEL_FILE, open_bundle
from tests.support.images import BLUE, RED, encode, patch_image
from tests.support.models import Builder, colour_model


@pytest.fixture
def export(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for seed in range(24):
        image = patch_image((RED, BLUE, None)[seed % 3], top=seed // 4 * 4, seed=seed)
        (tmp_path / "photos" / f"{seed}.png").write_bytes(encode(image))

    def run(model, *arguments):
        onnx.save(model, "m.onnx")
        return cli("export", "m.onnx", "-o", "out", *arguments)

    return run


def brightness_model(gain, bias):
    """Class 1's logit is the mean brightness times `gain`, plus `bias`, worked out in the trunk."""
    b = Builder()
    features = b.op("Conv", "pixels", b.const(np.full((2, 3, 4, 4), gain / 48)), b.const([bias, 0]), strides=[4, 4])
    pooled = b.op("Flatten", b.op("GlobalAveragePool", features))
    return b.model(["n", 3, 48, 48], {"y": b.op("Gemm", pooled, b.const([[0, 1], [1, 0]]), b.const([0, 0]))})


@pytest.mark.parametrize("flags", [[], ["--black-box"]])
@pytest.mark.parametrize(("precision", "stored_as"), [("fp16", "FLOAT16"), ("int8", "INT8")])
def test_the_precision_is_in_the_graph_and_the_search_id(export, precision, stored_as, flags):
    export(colour_model(), *flags)
    exact = open_bundle("out").version
    result = export(colour_model(), "--precision", precision, "--check", "photos", *flags)
    assert (result.status, f"{precision}; against fp32, 0 of" in result.out) == (0, True), result.err
    model = onnx.load(f"out/{MODEL_FILE}")
    assert getattr(onnx.TensorProto, stored_as) in {tensor.data_type for tensor in model.graph.initializer}
    audit = Auditor.load("out").audit(patch_image(BLUE))
    assert (audit.prediction.index, audit.mps.status) == (2, "found")
    assert audit.model.search_id.endswith(precision)
    assert audit.model.version != exact


def test_an_overflow_that_a_cpu_would_hide_is_refused(export, tmp_path):
    result = export(brightness_model(gain=300_000, bias=1), "--precision", "fp16", "--check", "photos")
    assert (result.status, "infinite in fp16" in result.err, (tmp_path / "out").exists()) == (1, True, False)


def test_changed_answers_are_refused_unless_allowed(export, tmp_path):
    # The lead is far below one of int8's steps.
    model, arguments = brightness_model(gain=8000, bias=0.01), ("--precision", "int8", "--check", "photos")
    result = export(model, *arguments)
    assert (result.status, "answers change" in result.err, "--max-changed" in result.err) == (1, True, True)
    assert not (tmp_path / "out").exists()
    assert export(model, *arguments, "--max-changed", "1").status == 0


def test_unreadable_images_check_nothing(export, tmp_path):
    for file in sorted((tmp_path / "photos").iterdir())[2:]:
        file.write_bytes(b"junk")
    assert "too few" in export(colour_model(), "--precision", "fp16", "--check", "photos").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--precision fp16", "add --check"),
        ("--precision bf16 --check photos", "choose from"),
        ("--max-changed 0.1", "goes with --precision"),
        ("--precision int8 --check photos --max-changed 5", "from 0 to 1"),
    ],
)
def test_wrong_flags(export, arguments, message):
    result = export(colour_model(), *arguments.split())
    assert (result.status, message in result.err) == (1, True)


def test_a_source_in_fp16_is_named_so_and_not_lowered_again(export):
    assert export(colour_model(dtype=np.float16)).status == 0
    assert open_bundle("out").manifest.precision == "fp16"
    assert "already in fp16" in export(colour_model(dtype=np.float16), "--precision", "int8", "--check", "photos").err
