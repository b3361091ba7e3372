"""Old, quantised and fp16 files keep their Grad-CAM, which is torch's for the float model, and their own logits."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch.nn import functional

from sufficio.bundle.reading import open_bundle
from sufficio.runtime.device.torch_program import TorchProgram
from sufficio.runtime.sessions import open_session, silenced
from sufficio_export.graph import upgrading
from sufficio_export.graph.editor import opset_of
from tests.support.models import Builder, colour_model

CHANNELS, HIDDEN = 8, 16
IMAGES = np.random.default_rng(0).random((6, 3, 4, 4), np.float32).repeat(4, axis=2).repeat(4, axis=3)


class Network:
    """One small network, as ONNX and in torch. Its feature map is 4×4, and `head` says how that is pooled."""

    def __init__(self, head, classes=5):
        rng, self.head = np.random.default_rng(1), head
        shapes = [(CHANNELS, 3, 4, 4), (CHANNELS,), (HIDDEN, CHANNELS), (HIDDEN,), (classes, HIDDEN), (classes,)]
        self.weights = [rng.normal(0, 0.4, shape).astype(np.float32) for shape in shapes]
        self.mixing = rng.normal(0.2, 1, (CHANNELS, 2 * CHANNELS, 1, 1)).astype(np.float32)

    def as_onnx(self, opset=17):
        b = Builder()
        kernel, shift, first, first_bias, last, last_bias = map(b.const, self.weights)
        x = b.op("Relu", b.op("Conv", "pixels", kernel, shift, strides=[4, 4]))
        if self.head == "max pool":
            x = b.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
        elif self.head == "gated":
            x = b.op("GlobalAveragePool", x)
            x = b.op("Mul", x, b.op("Sigmoid", x))
        elif self.head == "two pools":
            pools = (b.op(op, x, kernel_shape=[3, 3], strides=[2, 2]) for op in ("AveragePool", "MaxPool"))
            x = b.op("Conv", b.op("Concat", *pools, axis=1), b.const(self.mixing), b.const(np.ones(CHANNELS)))
            x = b.op("Clip", x, b.const(0), b.const(6))
        else:
            x = b.op("GlobalAveragePool", x)
        x = b.op("Relu", b.op("Gemm", b.op("Flatten", x), first, first_bias, transB=1))
        if self.head == "gated":
            x = b.op("Add", b.op("MatMul", x, b.const(self.weights[4].T)), last_bias)
        else:
            x = b.op("Gemm", x, last, last_bias, transB=1)
        return onnx.shape_inference.infer_shapes(b.model(["n", 3, 16, 16], {"scores": x}, opset))

    def maps(self, classes):
        kernel, shift, *dense = map(torch.from_numpy, self.weights)
        features = functional.conv2d(torch.from_numpy(IMAGES), kernel, shift, stride=4).relu().requires_grad_()
        x = functional.max_pool2d(features, 3, 2).flatten(1) if self.head == "max pool" else features.mean((2, 3))
        x = functional.silu(x) if self.head == "gated" else x
        if self.head == "two pools":
            pools = torch.cat([functional.avg_pool2d(features, 3, 2), functional.max_pool2d(features, 3, 2)], 1)
            x = functional.relu6(functional.conv2d(pools, torch.from_numpy(self.mixing)) + 1).flatten(1)
        logits = functional.linear(functional.linear(x, *dense[:2]).relu(), *dense[2:])
        (gradient,) = torch.autograd.grad(logits[range(len(IMAGES)), classes].sum(), features)
        return (gradient.mean((2, 3), keepdim=True) * features).sum(1).detach().numpy()


def run(model, images=IMAGES):
    session = open_session(model.SerializeToString(), threads=1)
    image = session.get_inputs()[0]
    batches = images[:, None].astype(np.float16 if "16" in image.type else np.float32)
    results = [session.run(None, {image.name: batch}) for batch in batches]
    return [np.concatenate(output) for output in zip(*results, strict=True)]


def lowered(model, form, folder):
    class Images(quantization.CalibrationDataReader):
        pending = iter(IMAGES[:, None])

        def get_next(self):
            return next(({"pixels": image} for image in self.pending), None)

    if form.startswith("fp16"):
        return convert_float_to_float16(model, keep_io_types=form == "fp16 inside")
    files, options = (folder / "float.onnx", folder / "int8.onnx"), {"reduce_range": True}
    onnx.save(model, files[0])
    with silenced():
        if form == "dynamic":
            quantization.quantize_dynamic(*files, weight_type=quantization.QuantType.QUInt8)
        else:
            layout, kind, *per_channel = form.split()
            options |= {"activation_type": quantization.QuantType[kind], "per_channel": bool(per_channel)}
            quantization.quantize_static(*files, Images(), quantization.QuantFormat[layout], **options)
    return onnx.load(files[1])


def check_bundle(bundle, source, network, error):
    assert open_bundle(bundle).manifest.graph.grad_cam
    served = onnx.load(bundle / "model.onnx")
    logits, *_, maps = run(served)
    assert logits == pytest.approx(run(source)[0], abs=2e-3 if error < 0.05 else 1e-5, rel=2e-3)
    expected = network.maps(logits.argmax(1))
    # The median, since rounding may switch a hidden unit that is near zero on or off.
    assert np.median(np.abs(maps - expected).max((1, 2)) / np.abs(expected).max((1, 2))) < error
    return served


@pytest.mark.parametrize("head", ["mean", "max pool", "gated", "two pools"])
@pytest.mark.parametrize("form", ["QDQ QInt8", "QDQ QUInt8 per-channel", "QOperator QUInt8 per-channel", "dynamic"])
def test_quantised_heads(make_bundle, tmp_path, head, form):
    source = lowered((network := Network(head)).as_onnx(), form, tmp_path)
    check_bundle(make_bundle(source), source, network, error=0.08)


@pytest.mark.parametrize("form", ["fp16", "fp16 inside"])
def test_fp16_with_many_classes(make_bundle, tmp_path, form):
    source = lowered((network := Network("mean", classes=5000)).as_onnx(), form, tmp_path)
    check_bundle(make_bundle(source), source, network, error=0.01)


@pytest.mark.parametrize(("opset", "form"), [(7, None), (17, None), (17, "QDQ QInt8")])
def test_a_partial_max_pool_also_runs_on_the_torch_backends(make_bundle, tmp_path, opset, form):
    source = (network := Network("max pool")).as_onnx(opset)
    source = lowered(source, form, tmp_path) if form else source
    served = check_bundle(make_bundle(source), source, network, error=0.08 if form else 1e-4)
    maps = TorchProgram(served, torch.device("cpu")).run({"pixels": torch.from_numpy(IMAGES)})["grad_cam"]
    assert np.median(np.abs(maps.numpy() - run(served)[-1])) < 1e-3


@pytest.mark.parametrize(("form", "is_read"), [("QDQ QInt8", False), ("QDQ QUInt8", True)])
def test_early_layers_are_not_read_where_that_would_change_the_logits(make_bundle, tmp_path, form, is_read):
    bundle = open_bundle(make_bundle(lowered(Network("mean").as_onnx(), form, tmp_path)))
    read = {name for node in onnx.load_from_string(bundle.read_early_layers()).graph.node for name in node.input}
    nodes = onnx.load(bundle.folder / "model.onnx").graph.node
    assert any(node.op_type == "DequantizeLinear" and node.output[0] in read for node in nodes) == is_read


def statistics(b, shape):
    return [b.const(np.random.default_rng(n).uniform(0.5, 1, shape)) for n in range(4)]


OLD_STEPS = {
    "ImageScaler": (7, lambda b, x: b.op("ImageScaler", x, scale=0.9, bias=[0.1, -0.2, 0.3])),
    "Affine": (8, lambda b, x: b.op("Affine", x, alpha=2.0, beta=-0.5)),
    "Scale": (7, lambda b, x: b.op("Scale", x, scale=2.0)),
    "Crop": (7, lambda b, x: b.op("Crop", x, border=[1, 2, 3, 0])),
    "Crop to a size": (7, lambda b, x: b.op("Crop", x, border=[1, 2, 0, 0], scale=[8, 12])),
    "ScaledTanh": (9, lambda b, x: b.op("ScaledTanh", x, alpha=1.7, beta=0.6)),
    "ParametricSoftplus": (7, lambda b, x: b.op("ParametricSoftplus", x, alpha=0.5, beta=2.0)),
    "ThresholdedRelu": (8, lambda b, x: b.op("ThresholdedRelu", x, alpha=0.4)),
    "MVN": (8, lambda b, x: b.op("MeanVarianceNormalization", x, across_channels=1, normalize_variance=1)),
    "MVN with axes": (9, lambda b, x: b.op("MeanVarianceNormalization", x, axes=[2, 3])),
    "DynamicSlice": (9, lambda b, x: b.op("DynamicSlice", x, b.ints([2]), b.ints([14]), b.ints([3]))),
    "BatchNorm by place": (7, lambda b, x: b.op("BatchNormalization", x, *statistics(b, (3, 16, 16)), spatial=0)),
    "BatchNorm": (7, lambda b, x: b.op("BatchNormalization", x, *statistics(b, 3), spatial=1)),
    "Upsample": (7, lambda b, x: b.op("Upsample", x, scales=[1.0, 1.0, 2.0, 2.0], mode="linear")),
    "Upsample 9": (9, lambda b, x: b.op("Upsample", x, b.const([1, 1, 1.5, 2]))),
    "Resize": (10, lambda b, x: b.op("Resize", x, b.const([1, 1, 2, 2]), mode="linear")),
    "Pad and Clip": (7, lambda b, x: b.op("Clip", b.op("Pad", x, pads=[0, 0, 1, 1] * 2), min=0.0, max=0.8)),
    "Dropout and LRN": (8, lambda b, x: b.op("Dropout", b.op("LRN", x, size=3), ratio=0.5)),
}


def old_model(opset, step):
    """As old exporters wrote them: the weights are inputs too, and the softmax is over four axes."""
    b, rng = Builder(), np.random.default_rng(0)
    x = b.op("Relu", b.op("Conv", step(b, "pixels"), b.const(rng.normal(0, 0.3, (6, 3, 4, 4))), strides=[2, 2]))
    x = b.op("Conv", b.op("GlobalAveragePool", x), b.const(rng.normal(size=(3, 6, 1, 1))))
    model = b.model([1, 3, 16, 16], {"scores": b.op("Softmax", x, axis=1)}, opset)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 3, 1, 1]))
    model.graph.input.extend(helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in b.weights)
    model.ir_version = 3
    return model


@pytest.mark.parametrize(("opset", "step"), OLD_STEPS.values(), ids=OLD_STEPS)
def test_old_operators(make_bundle, opset, step):
    bundle = make_bundle(source := old_model(opset, step))
    served = onnx.load(bundle / "model.onnx")
    assert (opset_of(served), bool(open_bundle(bundle).manifest.graph.grad_cam)) == (13, True)
    onnx.checker.check_model(served, full_check=True)
    assert torch.from_numpy(run(served)[0]).softmax(1).numpy() == pytest.approx(run(source)[0][:, :, 0, 0], abs=1e-5)


@pytest.mark.parametrize("opset", [3, 6, 11, 13])
def test_an_old_operator_in_an_opset_at_which_the_runtime_refuses_it(make_bundle, opset):
    _, step = OLD_STEPS["ImageScaler"]
    bundle = make_bundle(old_model(opset, step))
    assert open_bundle(bundle).manifest.graph.grad_cam
    expected = run(old_model(7, step))[0][:, :, 0, 0]
    assert torch.from_numpy(run(onnx.load(bundle / "model.onnx"))[0]).softmax(1).numpy() == pytest.approx(
        expected, abs=1e-5
    )


def test_an_upgrade_that_changes_the_answers_is_not_used(make_bundle, monkeypatch):
    monkeypatch.setitem(upgrading._DROPPED, "Scale", lambda graph, node: node.input[0])
    source = colour_model(opset=7, tail=lambda b, scores: b.op("Scale", scores, scale=2.0))
    bundle = make_bundle(source)
    assert open_bundle(bundle).manifest.graph.grad_cam is None
    assert run(onnx.load(bundle / "model.onnx"), np.zeros((1, 3, 48, 48)))[0].tolist() == [[2, 0, 0]]


def test_an_int8_model_with_its_channels_last_is_fused_as_its_own_file_is(make_bundle):
    # As tf2onnx writes it. Were the first layer fused too, a processor without VNNI would overflow on these weights.
    b, images = Builder(), np.random.default_rng(0).random((4, 3, 16, 16), np.float32)
    steps = b.const(1 / 255), b.const(-128, np.int8)
    x = b.op("DequantizeLinear", b.op("Transpose", b.op("QuantizeLinear", "pixels", *steps), perm=[0, 3, 1, 2]), *steps)
    kernel = b.op("DequantizeLinear", b.const(np.full((2, 3, 4, 4), 127), np.int8), b.const(1e-4), b.const(0, np.int8))
    x = b.op("DequantizeLinear", b.op("QuantizeLinear", b.op("Conv", x, kernel, strides=[4, 4]), *steps), *steps)
    source = b.model(["n", 16, 16, 3], {"y": b.op("Flatten", b.op("GlobalAveragePool", x))})
    served = onnx.load(make_bundle(source) / "model.onnx")
    assert run(served, images)[0] == pytest.approx(run(source, images.transpose(0, 2, 3, 1))[0], abs=1e-6)
