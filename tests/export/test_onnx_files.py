"""Users' ONNX files, as they come."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ExportError
from sufficio_export.exporting import export
from sufficio_export.options import ExportOptions, PreprocessingOptions
from tests.support.images import RED, WHITE, patch_image
from tests.support.models import Builder, colour_features, colour_model


def written_out_softmax(b, scores):
    weights = b.op("Exp", scores)
    return b.op("Div", weights, b.op("ReduceSum", weights, b.ints([1])))


FORMS = {
    "plain": {},
    "nhwc": {"layout": "nhwc"},
    "grey": {"channels": 1},
    "grey nhwc": {"channels": 1, "layout": "nhwc"},
    "grey without a channel axis": {"channels": 1, "layout": "nhw"},
    "wide": {"size": (48, 96)},
    "tall nhwc uint8": {"size": (96, 48), "layout": "nhwc", "dtype": np.uint8},
    "half": {"dtype": np.float16},
    "batch of 1": {"batch": 1},
    "batch of 4": {"batch": 4},
    "one logit": {"binary": True},
    "sigmoid": {"binary": True, "tail": "Sigmoid"},
    "squeezed logit": {"binary": True, "tail": lambda b, s: b.op("Squeeze", s, b.ints([1]))},
    "softmax": {"tail": "Softmax"},
    "log softmax": {"tail": "LogSoftmax"},
    "matmul head": {"head": "matmul"},
    "conv head": {"head": "conv", "tail": "Softmax"},
    "opset 9": {"opset": 9, "tail": "Softmax"},
    "three outputs": {"tail": lambda b, s: {"id": b.op("ArgMax", s, axis=1), "p": b.op("Softmax", s), "logits": s}},
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_evidence(make_bundle, form):
    bundle, (height, width) = make_bundle(colour_model(**form)), form.get("size", (48, 48))
    colour = WHITE if form.get("channels") == 1 else RED
    audit = Auditor.load(bundle).audit(patch_image(colour, left=width - 16, size=(height, width)))
    assert (audit.prediction.index, audit.attribution.method) == (1, "grad_cam")
    assert audit.band.margin == pytest.approx(3, abs=0.02)
    assert max(audit.regions, key=lambda region: region.ior).name == "top_right"
    assert audit.mps.mask[:16, -16:].sum() > 0.8 * audit.mps.mask.sum()

    graph = open_bundle(bundle).manifest.graph
    assert graph.fixed_batch is None
    model = onnx.load(bundle / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    matrix = weights[graph.head.weight]
    matrix = matrix.reshape(len(matrix), -1) if graph.head.layout == "classes_first" else matrix.T
    assert matrix @ audit.embedding + weights[graph.head.bias] == pytest.approx(audit.logits, abs=0.02)


def test_the_bundles_file_runs_with_the_image_alone(colours):
    session = onnxruntime.InferenceSession(colours / "model.onnx")
    (image,) = session.get_inputs()
    assert session.run(None, {image.name: np.zeros((3, 3, 48, 48), np.float32)})[0].tolist() == [[1, 0, 0]] * 3


def pick(op, index):
    return lambda b, scores: b.op("Gather", b.op(op, scores), b.ints(index), axis=1)


@pytest.mark.parametrize(
    ("binary", "tail", "probability"),
    [
        (False, written_out_softmax, 0.9362),
        (False, pick("Softmax", 1), 0.9362),
        (False, pick("Softmax", [0, 1]), 0.9526),
        (False, pick("Sigmoid", 1), 0.9820),
        (True, lambda b, s: b.op("Clip", b.op("Sigmoid", s), b.const(1e-7), b.const(1 - 1e-7)), 0.9526),
        (True, lambda b, s: b.op("Mean", b.op("Sigmoid", s), b.op("Sigmoid", s)), 0.9526),
    ],
)
def test_probabilities_in_other_forms_become_logits(make_bundle, binary, tail, probability):
    prediction = Auditor.load(make_bundle(colour_model(binary=binary, tail=tail))).predict(patch_image())
    assert (prediction.index, prediction.probability) == (1, pytest.approx(probability, abs=1e-3))


def quantised(model, folder, form):
    class Images(quantization.CalibrationDataReader):
        pending = iter(patch_image(colour).transpose(2, 0, 1)[None] / np.float32(255) for colour in (RED, None))

        def get_next(self):
            return next(({"pixels": image} for image in self.pending), None)

    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx", folder / "int8.onnx", Images(), quantization.QuantFormat[form], reduce_range=True
    )
    return onnx.load(folder / "int8.onnx")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_quantised_models(make_bundle, tmp_path, form):
    for options in ({"tail": "Softmax"}, {"tail": "Sigmoid", "binary": True}):
        audit = Auditor.load(make_bundle(quantised(colour_model(**options), tmp_path, form))).audit(patch_image())
        assert (audit.prediction.index, audit.band.margin) == (1, pytest.approx(3, abs=0.3))
    tags = Auditor.load(make_bundle(quantised(colour_model(tail="Sigmoid"), tmp_path, form))).audit(patch_image())
    assert tags.multi_label.on[:2] == ("1", "0")


def test_a_deep_residual_graph_with_no_convolution_does_not_hang(make_bundle):
    b, x = Builder(), "pixels"
    for _ in range(60):
        x = b.op("Add", x, b.op("Mul", b.op("Tanh", x), b.const(0.01)))
    bundle = make_bundle(b.model(["n", 3, 8, 8], {"y": b.op("GlobalAveragePool", x)}))
    assert open_bundle(bundle).manifest.graph.grad_cam is None


def test_a_model_that_gives_nan_on_a_blank_image_is_audited(make_bundle):
    def divide_by_brightness(b, scores):
        peak = b.op("ReduceMax", b.op("Flatten", "pixels"), axes=[1])
        return b.op("Mul", scores, b.op("Div", peak, peak))

    assert Auditor.load(make_bundle(colour_model(tail=divide_by_brightness))).audit(patch_image()).mps.status == "found"


@pytest.mark.parametrize("batch", [1, 3])
def test_a_batch_size_that_cannot_be_freed_still_works(make_bundle, auditor, batch):
    def frozen(b, scores):
        return b.op("Gather", scores, b.ints(range(batch)), axis=0)

    bundle = make_bundle(colour_model(batch=batch, tail=frozen))
    audit = Auditor.load(bundle).audit(patch_image(), search="reference", budget=200)
    assert open_bundle(bundle).manifest.graph.fixed_batch == batch
    assert (audit.prediction.index, audit.mps.status) == (1, "found")


def test_a_graph_that_claims_any_batch_but_froze_one(make_bundle):
    model = colour_model(batch=1)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    assert open_bundle(make_bundle(model)).manifest.graph.fixed_batch is None


def mix_batch(b, scores):
    return b.op("Add", scores, b.op("ReduceSum", scores, b.ints([0])))


def test_a_model_whose_rows_affect_each_other_runs_one_at_a_time(make_bundle):
    def saturated(b, scores):
        return b.op("Softmax", b.op("Mul", mix_batch(b, scores), b.const(50)))

    for tail in (mix_batch, saturated):
        assert open_bundle(make_bundle(colour_model(tail=tail))).manifest.graph.fixed_batch == 1


def test_external_weights(tmp_path):
    onnx.save(colour_model(), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    export(str(tmp_path / "m.onnx"), tmp_path / "out", ExportOptions())
    (tmp_path / "w.bin").unlink()
    assert Auditor.load(tmp_path / "out").predict(patch_image()).index == 1
    with pytest.raises(ExportError, match=r"w\.bin, which is missing"):
        export(str(tmp_path / "m.onnx"), tmp_path / "out", ExportOptions())


def test_an_open_size_comes_from_the_flag(make_bundle):
    def open_model():
        model = colour_model()
        for axis in (1, 2, 3):
            model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"d{axis}"
        return model

    with pytest.raises(ExportError, match="--size"):
        make_bundle(open_model())
    bundle = make_bundle(open_model(), preprocessing=PreprocessingOptions(size=(32, 64)))
    assert Auditor.load(bundle).audit(patch_image()).mps.mask.shape == (32, 64)


@pytest.mark.parametrize(("threshold", "index", "margin"), [(None, 1, 3), (0.9, 1, 0.8028), (0.99, 0, 1.5951)])
def test_prediction_band_and_mps_follow_the_threshold(make_bundle, threshold, index, margin):
    audit = Auditor.load(make_bundle(colour_model(binary=True), threshold=threshold, labels=("red",))).audit(
        patch_image()
    )
    assert (audit.prediction.label, audit.band.margin) == (("not red", "red")[index], pytest.approx(margin, abs=1e-3))
    # Red is never evidence for class 0, so that class's map has nothing in it.
    assert audit.attribution.flat == (index == 0)
    assert {None: 64, 0.9: 204, 0.99: 0}[threshold] <= audit.mps.mask.sum() <= {None: 200, 0.9: 400, 0.99: 0}[threshold]


def test_a_head_with_no_gradient_rule_falls_back_to_occlusion(tmp_path):
    onnx.save(colour_model(tail="Atan"), tmp_path / "m.onnx")
    assert "Atan" in export(str(tmp_path / "m.onnx"), tmp_path / "out", ExportOptions()).why_no_grad_cam
    audit = Auditor.load(tmp_path / "out").audit(patch_image())
    assert (audit.attribution.method, audit.mps.status) == ("occlusion", "found")


def test_a_model_on_raw_pixels_has_an_embedding_but_no_grad_cam(make_bundle):
    b = Builder()
    model = b.model(["n", 1, 4, 4], {"y": b.op("MatMul", b.op("Flatten", "pixels"), b.const(np.eye(16)[:, :3]))})
    graph = open_bundle(make_bundle(model)).manifest.graph
    assert (graph.grad_cam, graph.embedding, graph.head.bias) == (None, "embedding", None)


def segmenter():
    b = Builder()
    return b.model(["n", 3, 48, 48], {"y": colour_features(b, "pixels")})


def two_inputs():
    model = colour_model()
    model.graph.input.append(helper.make_tensor_value_info("age", onnx.TensorProto.FLOAT, ["n"]))
    return model


def identity(shape):
    return Builder().model(shape, {"y": "pixels"})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (colour_model(tail=lambda b, s: {"scores": s, "boxes": b.op("Neg", s)}), "detector"),
        (
            colour_model(tail=lambda b, s: b.op("Tile", b.op("Unsqueeze", s, b.ints([1])), b.ints([1, 50, 2]))),
            "detector",
        ),
        (segmenter(), "segmenter"),
        (colour_model(tail=lambda b, s: b.op("ArgMax", s, axis=1)), "only the class"),
        (colour_model(tail=lambda b, s: {"a": s, "b": b.op("Neg", s)}), "--logits"),
        (colour_model(tail=lambda b, s: b.op("Log", b.op("Neg", s))), "NaN"),
        (colour_model(binary=True, tail="Softmax"), "constant"),
        (two_inputs(), "2 inputs"),
        (identity(["n", 4, 48, 48]), "one or three channels"),
        (identity(["n", 784]), "not a batch of images"),
        (identity([3, 48, 48]), "no batch axis"),
        (onnx.ModelProto(), "no ONNX graph"),
    ],
    ids=range(12),
)
def test_what_cannot_be_served_is_refused_with_the_reason(make_bundle, model, message):
    with pytest.raises(ExportError, match=message):
        make_bundle(model)


def test_the_scores_can_be_chosen_by_name(make_bundle):
    model = colour_model(tail=lambda b, s: {"a": b.op("Neg", s), "b": s})
    assert Auditor.load(make_bundle(model, logits="b")).predict(patch_image()).index == 1


def test_the_self_check_stops_a_model_whose_fixed_batch_mixes_images(make_bundle):
    b = Builder()
    scores = b.op("Flatten", b.op("GlobalAveragePool", "pixels"))
    with pytest.raises(ExportError, match="differs from its source"):
        make_bundle(b.model([2, 3, 8, 8], {"y": mix_batch(b, scores)}))
