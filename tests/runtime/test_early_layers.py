"""The early layers' output: its values, whatever form the graph has, and that the model stays as it was."""

import shutil

import numpy as np
import pytest

from sufficio.audit.probes import MaskableImage, Probe
from sufficio.bundle.reading import open_bundle
from sufficio.runtime.backends import BackendChoice, open_backend
from sufficio.runtime.early_layers import write_early_layers
from tests.support.images import RED, patch_image
from tests.support.models import LABELS, Builder, colour_model


def outcome_of(folder, image):
    (outcome,) = open_backend(open_bundle(folder), BackendChoice()).run(
        [(MaskableImage(image, image), Probe(embedding=True))]
    )
    return outcome


@pytest.mark.parametrize(
    "form",
    [{}, {"opset": 13}, {"opset": 18}, {"layout": "nhwc"}, {"batch": 1}, {"dtype": np.float16}, {"head": "conv"}],
    ids=str,
)
def test_they_are_each_channels_mean(make_bundle, form):
    image = patch_image(RED, side=16).transpose(2, 0, 1).astype(np.float32) / 255
    # Sixteen of the 144 cells are red, and each gives 0.4.
    found = outcome_of(make_bundle(colour_model(**form), labels=LABELS), image).early_layers
    assert found == pytest.approx([0.4 * 16 / 144, 0], abs=1e-3)


@pytest.mark.parametrize("opset", [17, 18])
def test_a_model_of_tokens_gives_its_widest_layers_thinned(make_bundle, opset):
    b, rng = Builder(), np.random.default_rng(0)
    patches, wide, narrow = rng.normal(size=(8, 3, 8, 8)) / 14, rng.normal(size=(8, 256)), rng.normal(size=(256, 8))
    tokens = b.op("Conv", "pixels", b.const(patches), strides=[8, 8])
    tokens = b.op("Transpose", b.op("Reshape", tokens, b.ints([0, 8, 16])), perm=[0, 2, 1])
    tokens = b.op("MatMul", b.op("Relu", b.op("MatMul", tokens, b.const(wide))), b.const(narrow))
    pooled = b.op(
        "ReduceMean", tokens, *[b.ints([1])] * (opset == 18), keepdims=0, **{"axes": [1]} if opset < 18 else {}
    )
    model = b.model(["n", 3, 32, 32], {"y": b.op("MatMul", pooled, b.const(rng.normal(size=(8, 3))))}, opset)
    image = rng.random((3, 32, 32), np.float32)
    embedded = np.einsum("kcij,caibj->abk", patches, image.reshape(3, 4, 8, 4, 8)).reshape(16, 8)
    expected = np.maximum(embedded @ wide, 0).mean(axis=0)[::2]
    assert outcome_of(make_bundle(model), image).early_layers == pytest.approx(expected, abs=1e-4)


def test_the_file_changes_no_answer_and_one_of_another_version_is_not_used(colours, black_box, tmp_path):
    image, bundle = (
        np.random.default_rng(0).random((3, 48, 48), np.float32),
        shutil.copytree(colours, tmp_path / "copy"),
    )
    with_them = outcome_of(bundle, image)
    open_bundle(bundle).early_layers_file.rename(bundle / "early-layers-0123456789ab.onnx")
    without = outcome_of(bundle, image)
    assert (without.early_layers, without.logits.tolist()) == (None, with_them.logits.tolist())
    write_early_layers(open_bundle(bundle))
    assert [file.name for file in bundle.glob("early*")] == [f"early-layers-{open_bundle(colours).version}.onnx"]
    assert outcome_of(black_box, image).early_layers is None
