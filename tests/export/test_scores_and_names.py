"""Files whose scores are a map or integers, whose input is integers, or that name their own classes."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import sufficio
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ExportError, InvalidInputError
from tests.support.images import patch_image
from tests.support.models import LABELS, Builder, colour_features, colour_model

ML = "ai.onnx.ml"


@pytest.fixture
def export(tmp_path):
    """Exports a model, and gives its summary and its audit of a red patch, whose logits are 1, 4 and 0."""

    def run(model, metadata=None, **flags):
        model.opset_import.extend([helper.make_opsetid(ML, 1), helper.make_opsetid("com.microsoft", 1)])
        helper.set_model_props(model, metadata or {})
        onnx.save(model, tmp_path / "model.onnx")
        summary = sufficio.export(tmp_path / "model.onnx", tmp_path / "bundle", **flags).summary
        run.manifest = open_bundle(tmp_path / "bundle").manifest
        return summary, sufficio.Auditor.load(tmp_path / "bundle", threads=1).audit(patch_image())

    return run


def zip_map(b, scores, **keys):
    return b.op("ZipMap", scores, domain=ML, **keys)


def label_of(b, scores):
    b.weights.append(helper.make_tensor("classes", TensorProto.STRING, [3], [name.encode() for name in LABELS]))
    return b.op("ArrayFeatureExtractor", "classes", b.op("ArgMax", scores, axis=1), domain=ML)


def core_ml(b, scores):
    chances = b.op("Softmax", scores)
    return {"classLabel": label_of(b, chances), "loss": zip_map(b, chances, classlabels_strings=LABELS)}


def scikit_learn(b, scores):
    options = {"coefficients": np.eye(3).ravel(), "intercepts": [0.0] * 3, "post_transform": "SOFTMAX"}
    scaled = b.op("Scaler", scores, offset=[0.0], scale=[1.0], domain=ML)
    outputs = ["label", "chances"]
    b.nodes.append(
        helper.make_node("LinearClassifier", [scaled], outputs, domain=ML, classlabels_ints=[7, 8, 9], **options)
    )
    chances = b.op("Normalizer", "chances", norm="L1", domain=ML)
    return {"output_label": "label", "output_probability": zip_map(b, chances, classlabels_int64s=[7, 8, 9])}


@pytest.mark.parametrize(
    ("form", "label"),
    [
        ({"tail": lambda b, s: zip_map(b, s, classlabels_strings=LABELS)}, "red"),
        ({"tail": lambda b, s: zip_map(b, b.op("Softmax", s), classlabels_int64s=[30, 20, 10])}, "20"),
        ({"tail": core_ml, "opset": 7, "batch": 1}, "red"),
        ({"tail": scikit_learn}, "8"),
        ({"tail": lambda b, s: {"label": label_of(b, s), "scores": s}}, "red"),
    ],
    ids=["strings", "integers", "Core ML", "scikit-learn", "a label beside the scores"],
)
def test_the_graphs_own_classes_are_the_names(export, form, label):
    _, audit = export(colour_model(**form))
    assert (audit.prediction.label, audit.attribution.method) == (label, "grad_cam")
    assert audit.logits == pytest.approx([1, 4, 0], abs=1e-3)


def quantise(b, x, scale, zero, dtype):
    return b.op("QuantizeLinear", x, b.const(scale), b.const(zero, dtype))


def cast(b, x, factor, to, shift=0):
    return b.op("Cast", b.op("Round", b.op("Add", b.op("Mul", x, b.const(factor)), b.const(shift))), to=to)


def quantised_softmax(b, scores):
    steps = [b.const(0.25), b.const(0, np.uint8), b.const(1 / 256), b.const(0, np.uint8)]
    return b.op("QLinearSoftmax", quantise(b, scores, 0.25, 0, np.uint8), *steps, opset=13, domain="com.microsoft")


@pytest.mark.parametrize(
    ("tail", "step", "note"),
    [
        (
            lambda b, s: quantise(b, b.op("Softmax", s), 1 / 256, 0, np.uint8),
            0,
            "uint8 probabilities, in steps of 1/256",
        ),
        (lambda b, s: quantise(b, b.op("Softmax", s), 1 / 256, -128, np.int8), 0, "int8 probabilities"),
        (lambda b, s: cast(b, b.op("Softmax", s), 100, TensorProto.INT32), 0, "steps of 1/100"),
        (lambda b, s: cast(b, b.op("Softmax", s), 255, TensorProto.INT8, -128), 0, "steps of 1/255"),
        (quantised_softmax, 0.25, "coarse, in steps of 0.25 logits"),
        (lambda b, s: quantise(b, s, 0.5, -20, np.int8), 0.5, "coarse, in steps of 0.5 logits"),
        (lambda b, s: cast(b, s, 8, TensorProto.INT32), 0.125, "coarse, in steps of 0.12 logits"),
        (lambda b, s: b.op("Cast", b.op("Round", s), to=TensorProto.INT64), 1, "no scale in the file"),
    ],
    ids=range(8),
)
def test_integer_scores(export, tmp_path, tail, step, note):
    summary, audit = export(colour_model(tail=tail))
    assert note in summary
    assert (audit.attribution.method, audit.mps.status) == ("grad_cam", "found")
    assert audit.logits == pytest.approx([1, 4, 0], abs=1e-3)
    written = json.loads((tmp_path / "bundle" / "manifest.json").read_text())
    assert written.get("logit_step") == (step or None)


def test_integer_sigmoids_are_binary_or_multi_label(export):
    def tail(b, scores):
        return quantise(b, b.op("Sigmoid", scores), 1 / 256, 0, np.uint8)

    assert export(colour_model(binary=True, tail=tail))[1].band.margin == pytest.approx(3, abs=1e-3)
    assert export(colour_model(tail=tail), labels=LABELS)[1].multi_label.on == ("red", "nothing")


def percent(b, chances):
    return b.op("Mul", chances, b.const(100))


@pytest.mark.parametrize(
    "tail",
    [
        lambda b, s: percent(b, b.op("Softmax", s)),
        lambda b, s: b.op("Round", percent(b, b.op("Softmax", s))),
        lambda b, s: percent(b, b.op("Mean", b.op("Softmax", s), b.op("Softmax", s))),
    ],
    ids=["plain", "rounded", "an ensemble's"],
)
def test_percentages_are_not_logits(export, tail):
    logits = np.array(export(colour_model(tail=tail))[1].logits)
    assert logits - logits[2] == pytest.approx([1, 4, 0], abs=1e-3)


def test_a_temperature_is_no_percentage(export):
    assert export(colour_model(tail=percent))[1].logits == pytest.approx([100, 400, 0], abs=0.1)


def test_integer_scores_do_not_give_way_to_a_float_embedding(export):
    def with_embedding(b, s):
        return {"scores": quantise(b, b.op("Softmax", s), 1 / 256, 0, np.uint8), "features": b.nodes[-3].input[0]}

    with pytest.raises(ExportError, match="choose one with --logits"):
        export(colour_model(tail=with_embedding))
    assert export(colour_model(tail=with_embedding), logits="scores")[1].logits == pytest.approx([1, 4, 0], abs=1e-3)

    def with_integers(b, s):
        features = quantise(b, b.nodes[-1].input[0], 0.1, 0, np.uint8)
        return {"features": features, "percent": cast(b, b.op("Softmax", s), 100, TensorProto.INT32), "out": s}

    assert export(colour_model(tail=with_integers))[1].logits == pytest.approx([1, 4, 0], abs=1e-3)


def taking(dtype, read, layout="nchw"):
    """The colour model behind an input of this type, which `read` turns into values from 0 to 1."""
    model, b = colour_model(layout=layout), Builder()
    b.nodes, b.weights = [onnx.NodeProto()] * 100, [onnx.TensorProto()] * 100
    model.graph.node[0].input[0] = read(b, "pixels")
    nodes = [*b.nodes[100:], *model.graph.node]
    model.graph.CopyFrom(
        helper.make_graph(
            nodes, "g", model.graph.input, model.graph.output, [*model.graph.initializer, *b.weights[100:]]
        )
    )
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model


def divided(b, x):
    return b.op("Div", b.op("Cast", x, to=TensorProto.FLOAT), b.const(255))


def dequantised(b, x):
    return b.op("DequantizeLinear", x, b.const(1 / 255), b.const(-128, np.int8))


@pytest.mark.parametrize(
    ("dtype", "read", "layout", "flags"),
    [
        (np.int32, divided, "nchw", {}),
        (np.int64, divided, "nhwc", {}),
        (np.int8, dequantised, "nchw", {}),
        (np.int8, dequantised, "nhwc", {}),
        (np.int8, dequantised, "nhwc", {"scale": "1/255"}),
    ],
)
def test_integer_inputs(export, dtype, read, layout, flags):
    summary, audit = export(taking(dtype, read, layout), **flags)
    assert audit.logits == pytest.approx([1, 4, 0], abs=1e-3)
    assert (audit.attribution.method, "much of the picture" in summary) == ("grad_cam", False)


def test_flags_that_do_not_suit_an_integer_input_are_warned_of(export):
    assert "from 0 to 1, and much of the picture is lost" in export(taking(np.uint8, divided), scale="1/255")[0]


def test_flat_rows_of_pixels_need_a_size(export):
    def model():
        flat = taking(np.float32, lambda b, x: b.op("Reshape", x, b.ints([-1, 48, 48, 3])), "nhwc")
        flat.graph.input[0].CopyFrom(helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["n", 48 * 48 * 3]))
        return flat

    with pytest.raises(ExportError, match=r"a row of 6912 values.*--size"):
        export(model(), size=32)
    assert export(model(), size=48)[1].logits == pytest.approx([1, 4, 0], abs=1e-3)


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'nothing', 2: 'blue', 1: 'red'}", "task": "classify"},
        {"class_names": json.dumps(LABELS)},
        {"id2label": json.dumps(dict(enumerate(LABELS)))},
        {"Labels": "nothing, red, blue"},
        {"model_info labels": "nothing red blue"},
        {"classes": "3", "character": "nothing\nred\nblue"},
        {"names": "['image', 'scores']", "labels": json.dumps(LABELS)},
    ],
    ids=str,
)
def test_names_in_the_metadata(export, metadata):
    summary, _ = export(colour_model(), metadata)
    assert (export.manifest.labels, "named by the file's metadata" in summary) == (LABELS, True)


def test_a_row_too_many_is_named(export, tmp_path):
    (tmp_path / "labels.txt").write_text("colour\nnothing\nred\nblue\n")
    with pytest.raises(ExportError, match="The first is 'colour'"):
        export(colour_model(), labels=tmp_path / "labels.txt")


def test_which_names_win(export, tmp_path):
    def model():
        return colour_model(tail=lambda b, s: zip_map(b, s, classlabels_int64s=[0, 1, 2]))

    metadata = {"names": json.dumps(LABELS)}
    assert export(model(), metadata)[1].prediction.label == "red"
    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    assert export(model(), metadata, labels=tmp_path / "labels.txt")[1].prediction.label == "b"
    with pytest.raises(InvalidInputError, match=r"absent\.txt"):
        export(model(), labels=tmp_path / "absent.txt")


@pytest.mark.parametrize(
    ("names", "reason"), [("['a', 'b']", "has 2 names, and the model has 3"), ("{0: 'a", "'names'")]
)
def test_names_that_do_not_fit_are_warned_of(export, names, reason):
    summary, audit = export(colour_model(), {"names": names})
    assert (audit.prediction.label, "the classes are numbered" in summary, reason in summary) == ("1", True, True)


def test_preprocessing_in_the_metadata(export):
    def open_model():
        model = colour_model()
        for axis in (2, 3):
            model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"d{axis}"
        return model

    ultralytics = {"task": "classify", "imgsz": "[32, 32]"}
    for flags, size, resize in (({}, 32, (32, 32)), ({"size": 64}, 64, (64, 64)), ({"resize": 0}, 32, None)):
        export(open_model(), ultralytics, **flags)
        steps = export.manifest.preprocessing
        assert (steps.size, steps.resize and steps.resize.size) == ((size, size), resize)
    windows = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    for flags, scale in (({}, 1), ({"mean": 0.5}, 1 / 255)):
        export(colour_model(), windows, **flags)
        assert (export.manifest.preprocessing.bgr, export.manifest.preprocessing.scale) == (True, scale)


def top_two(b, scores):
    b.nodes.append(helper.make_node("TopK", [scores, b.ints([2])], ["best", "which"]))
    return {"scores": "best", "classes": "which"}


def segmenter():
    b = Builder()
    return b.model(["n", 3, 48, 48], {"y": b.op("ArgMax", colour_features(b, "pixels"), axis=1, keepdims=0)})


def class_and_confidence(b, scores):
    return {"class": b.op("ArgMax", scores, axis=1), "confidence": b.op("ReduceMax", scores, axes=[1])}


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ({"tail": lambda b, s: b.op("ArgMax", s, axis=1)}, "only the class, through ArgMax"),
        ({"tail": lambda b, s: b.op("Cast", b.op("ArgMax", s, axis=1), to=TensorProto.FLOAT)}, "only the class"),
        ({"tail": label_of}, "only the class"),
        ({"tail": class_and_confidence}, "only the class"),
        ({"tail": lambda b, s: b.op("Cast", b.op("Greater", s, b.const(0)), to=TensorProto.UINT8)}, "through Greater"),
        ({"tail": lambda b, s: cast(b, b.op("Sigmoid", s), 1, TensorProto.INT32), "binary": True}, "only the class"),
        ({"tail": top_two}, "only its best classes"),
    ],
    ids=range(7),
)
def test_a_decision_is_not_taken_for_scores_or_for_a_detector(export, form, reason):
    with pytest.raises(ExportError, match=reason) as refusal:
        export(colour_model(**form))
    assert "detector" not in str(refusal.value)


def test_other_refusals_give_the_true_reason(export):
    with pytest.raises(ExportError, match="a map for each image"):
        export(segmenter())
    with pytest.raises(ExportError, match="is a pose estimator"):
        export(colour_model(), {"task": "pose"})
    with pytest.raises(ExportError, match="is string, which cannot hold pixels"):
        export(Builder().model(["n"], {"y": "pixels"}, input_type=TensorProto.STRING))
    for name in ("box_type", "boxes_or_bags"):
        assert export(colour_model(tail=lambda b, s, name=name: {name: s}))[1].prediction.index == 1
    with pytest.raises(ExportError, match="is a detector"):
        export(colour_model(tail=lambda b, s: {"bbox": b.op("MatMul", s, b.const(np.ones((3, 4))))}))
