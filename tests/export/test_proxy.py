"""The search's cheaper copy of a model."""

import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sufficio import Auditor, SufficioError
from sufficio.bundle.reading import MODEL_FILE, PROXY_FILE, open_bundle
from sufficio.bundle.writing import write_manifest
from sufficio.runtime.sessions import open_session
from sufficio_export import proxy
from sufficio_export.exporting import export
from sufficio_export.graph.trunk import rewrite_trunk
from sufficio_export.graph.windows import in_windows
from sufficio_export.options import ExportOptions
from tests.support.images import PHOTOS, patch_image
from tests.support.models import Builder, colour_model

SIZE = (64, 96)


def residual_model():
    """Its reach is within a window's context, so windows should change nothing."""
    b, rng = Builder(), np.random.default_rng(0)

    def conv(x, inputs, stride):
        weight, bias = b.const(rng.normal(0, 0.25, (6, inputs, 3, 3))), b.const(rng.normal(0, 0.3, 6))
        return b.op("Relu", b.op("Conv", x, weight, bias, pads=[1] * 4, strides=[stride] * 2))

    x = conv(conv("pixels", 3, 2), 6, 2)
    x = conv(b.op("Add", x, conv(x, 6, 1)), 6, 2)
    pooled = b.op("Flatten", b.op("GlobalAveragePool", x))
    return b.model(["n", 3, *SIZE], {"y": b.op("Gemm", pooled, b.const(rng.normal(size=(6, 4))), b.const([0] * 4))})


@pytest.fixture(scope="module")
def whole_and_windowed(make_bundle):
    bundle = open_bundle(make_bundle(residual_model()))
    model, graph = onnx.load(bundle.folder / MODEL_FILE), bundle.manifest.graph
    blank, layer = np.zeros((1, 3, *SIZE), np.float32), graph.grad_cam.layer
    windowed = rewrite_trunk(model, layer, blank, lambda trunk: in_windows(trunk, layer, blank, lambda stride: 2.5))
    assert any(node.op_type == "Slice" for node in windowed.graph.node)
    sessions = [open_session(each.SerializeToString(), 1) for each in (model, windowed)]
    return lambda x: [session.run([graph.logits, graph.grad_cam.output], {graph.input: x}) for session in sessions]


@given(top=st.integers(0, 63), left=st.integers(0, 95), height=st.integers(0, 64), width=st.integers(0, 96))
def test_windows_give_the_whole_trunk_s_answer_wherever_the_pixels_are(whole_and_windowed, top, left, height, width):
    x, box = np.zeros((1, 3, *SIZE), np.float32), np.s_[..., top : top + height, left : left + width]
    x[box] = np.random.default_rng(0).normal(size=x[box].shape)
    for exact, given_ in zip(*whole_and_windowed(x), strict=True):
        assert given_ == pytest.approx(exact, abs=1e-3)


def test_the_proxy_changes_the_search_and_nothing_else(resnet18):
    with_proxy, without = (
        Auditor.load(resnet18, threads=1, width=width).audit(PHOTOS / "coffee.png", budget=12) for width in (1, 2)
    )
    assert with_proxy.model.search_id == f"default2-b12-w1-zero-fp32-proxy-{open_bundle(resnet18).proxy_hash}"
    assert without.model.search_id == "default2-b12-w2-zero-fp32"
    assert np.array_equal(with_proxy.logits, without.logits)
    assert np.array_equal(with_proxy.attribution.heat_map, without.attribution.heat_map)


@pytest.mark.parametrize("options", [{"budget": 9}, {"budget": 12, "search": "reference"}])
def test_a_short_or_reference_search_uses_the_served_model(resnet18, options):
    assert "proxy" not in Auditor.load(resnet18).audit(PHOTOS / "coffee.png", **options).model.search_id


@pytest.fixture
def small_with_proxy(monkeypatch, tmp_path):
    monkeypatch.setattr(proxy, "LEAST_WEIGHTS", 0)
    onnx.save(residual_model(), tmp_path / "m.onnx")
    assert export(str(tmp_path / "m.onnx"), tmp_path / "m", ExportOptions()).manifest.proxy
    return tmp_path / "m"


def test_an_export_makes_the_same_proxy_each_time_and_no_proxy_removes_it(small_with_proxy, cli, tmp_path):
    first, version = (small_with_proxy / PROXY_FILE).read_bytes(), open_bundle(small_with_proxy).version
    assert "by a proxy" in cli("export", tmp_path / "m.onnx", "-o", small_with_proxy).out
    assert (small_with_proxy / PROXY_FILE).read_bytes() == first
    assert "No proxy" in cli("export", tmp_path / "m.onnx", "-o", small_with_proxy, "--no-proxy").out
    assert not (small_with_proxy / PROXY_FILE).exists()
    assert open_bundle(small_with_proxy).version == version


def test_an_export_over_a_bundle_on_search_version_1_keeps_that_version_s_proxy(monkeypatch, small_with_proxy):
    def proxy_on(version):
        manifest = open_bundle(small_with_proxy).manifest
        audit = manifest.audit.model_copy(update={"search_version": version})
        write_manifest(small_with_proxy, manifest.model_copy(update={"audit": audit}))
        export(str(small_with_proxy.with_suffix(".onnx")), small_with_proxy, ExportOptions())
        return open_bundle(small_with_proxy).proxy_hash

    before = proxy_on(1), proxy_on(2)
    monkeypatch.setattr(proxy, "_NARROW_CONTEXT", {8: 2.0})
    assert (proxy_on(1) == before[0], proxy_on(2) == before[1]) == (True, False)


@pytest.mark.parametrize("baseline", ["zero", "blur", "noise"])
def test_the_proxy_takes_any_baseline(small_with_proxy, baseline):
    audit = Auditor.load(small_with_proxy).audit(PHOTOS / "coffee.png", baseline=baseline)
    assert "-proxy-" in audit.model.search_id
    assert audit.mps.margin > 0


@pytest.mark.parametrize("damage", ["missing", "junk", "another model's"])
def test_a_damaged_proxy_is_refused_on_loading(small_with_proxy, colours, damage):
    (small_with_proxy / PROXY_FILE).unlink()
    if damage == "junk":
        (small_with_proxy / PROXY_FILE).write_bytes(b"junk")
    elif damage != "missing":
        shutil.copy(colours / MODEL_FILE, small_with_proxy / PROXY_FILE)
    with pytest.raises(SufficioError, match=r"proxy\.onnx.*export"):
        Auditor.load(small_with_proxy)


def test_a_copy_that_strays_is_not_kept(monkeypatch, make_bundle):
    monkeypatch.setattr(proxy, "LEAST_WEIGHTS", 0)
    monkeypatch.setattr(proxy, "_MOST_ERROR", -1)
    bundle = make_bundle(colour_model())
    assert not (bundle / PROXY_FILE).exists()
    assert Auditor.load(bundle).audit(patch_image()).mps.status == "found"


def trunk_with(middle):
    b, rng = Builder(), np.random.default_rng(0)

    def conv(x, inputs, stride):
        return b.op("Conv", x, b.const(rng.normal(0, 0.3, (6, inputs, 3, 3))), pads=[1] * 4, strides=[stride] * 2)

    x = b.op("Relu", conv(middle(b, b.op("Relu", conv(conv("pixels", 3, 2), 6, 2))), 6, 1))
    pooled = b.op("Flatten", b.op("GlobalAveragePool", x))
    return b.model(["n", 3, *SIZE], {"y": b.op("Gemm", pooled, b.const(rng.normal(size=(6, 4))), b.const([0] * 4))})


UNWINDOWABLE = {
    "pools": lambda b, x: b.op("Mul", x, b.op("GlobalAveragePool", x)),
    "adds positions": lambda b, x: b.op("Add", x, b.const(np.random.default_rng(0).normal(0, 0.1, (1, 6, 16, 24)))),
    "upsamples": lambda b, x: b.op("Resize", x, "", b.const([1, 1, 2, 2])),
}


@pytest.mark.parametrize("what", UNWINDOWABLE)
def test_a_trunk_that_needs_the_whole_image_is_not_run_in_windows(monkeypatch, cli, tmp_path, what):
    monkeypatch.setattr(proxy, "LEAST_WEIGHTS", 0)
    onnx.save(trunk_with(UNWINDOWABLE[what]), tmp_path / "m.onnx")
    result = cli("export", tmp_path / "m.onnx", "-o", tmp_path / "m")
    assert (result.status, "Search:" in result.out, "around the mask" in result.out) == (0, True, False)
