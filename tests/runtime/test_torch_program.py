"""Our ONNX interpreter, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from sufficio.bundle.reading import open_bundle
from sufficio.errors import SetupError
from sufficio.runtime.backends import BackendChoice, BackendName, open_backend
from sufficio.runtime.device.masking import masked_graph
from sufficio.runtime.device.torch_layers import LAYERS
from sufficio.runtime.device.torch_operators import OPERATORS
from sufficio.runtime.device.torch_program import TorchProgram
from sufficio.runtime.sessions import open_session
from sufficio_export.exporting import export
from sufficio_export.options import ExportOptions, PreprocessingOptions
from tests.runtime.graphs import assert_same, mixed_passes
from tests.support.models import Builder

X = np.random.default_rng(0).standard_normal((2, 4, 7, 9), np.float32)
SIGNS, POSITIVE, NUMBERS = X > 0, np.abs(X) + 0.1, (X * 9).astype(np.int32)
FOUR, KERNEL = POSITIVE[0, :, 0, 0], X[..., :2, :3].copy()
SAME, UNEVEN = {"auto_pad": "SAME_UPPER", "strides": [2, 2]}, {"pads": [0, 1, 2, 0]}
UNARY = """Abs ArgMax Ceil Cos Dropout Elu Erf Exp Flatten Floor Gelu GlobalAveragePool GlobalMaxPool HardSigmoid
HardSwish Identity IsNaN LeakyRelu LogSoftmax Neg Relu Round Shape Sigmoid Sign Sin Softmax Softplus Tanh Transpose"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Sub Sum"
# An operator, its inputs and its attributes. The first input is fed, and a list is of int64.
CASES = [
    *[(op, [X * 3], {}) for op in UNARY.split()],
    *[(op, [POSITIVE], {}) for op in ("Log", "Reciprocal", "Sqrt")],
    *[(op, [X, X[0]], {}) for op in BINARY.split()],
    *[(op, [SIGNS, SIGNS[0]], {}) for op in ("And", "Or")],
    *[(f"Reduce{op}", [X, [1, -1]], {"keepdims": 0}) for op in ["L2", "Max", "Mean", "Min", "Prod", "Sum"]],
    *[(op, [X], {"kernel_shape": [3, 2], **more}) for op in ("MaxPool", "AveragePool") for more in (SAME, UNEVEN)],
    ("MaxPool", [X], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", [X], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ("AveragePool", [X], {"kernel_shape": [3, 3], "count_include_pad": 1, **UNEVEN}),
    *[("Conv", [X, KERNEL], more) for more in (SAME, SAME | {"auto_pad": "SAME_LOWER"}, UNEVEN)],
    ("Conv", [X, KERNEL[:, :2], FOUR[:2]], {"group": 2, "dilations": [2, 1], "pads": [1] * 4}),
    ("ConvTranspose", [X, KERNEL.swapaxes(0, 1)], UNEVEN),
    ("ArgMax", [NUMBERS // 9], {"axis": -1, "keepdims": 0, "select_last_index": 1}),
    ("BatchNormalization", [X, FOUR, -FOUR, FOUR * 2, FOUR], {"epsilon": 0.1}),
    ("InstanceNormalization", [X, FOUR, -FOUR], {}),
    ("LayerNormalization", [X, X[0, 0], X[1, 1]], {"axis": 2}),
    ("Cast", [X * 9], {"to": onnx.TensorProto.INT32}),
    ("CastLike", [NUMBERS, X], {}),
    ("Clip", [X, None, np.float32(0.5)], {}),
    ("Concat", [X, X[:, :1]], {"axis": -3}),
    ("DequantizeLinear", [NUMBERS.astype(np.int8), FOUR, np.int8([0, 1, -2, 3])], {}),
    ("QuantizeLinear", [X, FOUR / 200, np.int8([0, 1, -2, 3])], {}),
    ("QuantizeLinear", [X, np.float32(0.01)], {}),
    ("Div", [NUMBERS, np.int32(4)], {}),
    ("Mod", [NUMBERS, np.int32(4)], {}),
    ("Expand", [X[:, :1], [3, 1, 5, 1, 1]], {}),
    ("Gather", [X, np.int64(-1)], {"axis": 2}),
    ("Gather", [X, [[0, 3], [-2, 1]]], {"axis": -1}),
    ("GatherND", [X, [[0, 3], [1, 1]]], {}),
    ("Gelu", [X], {"approximate": "tanh"}),
    ("Gemm", [X[0, 0], X[0, 1], X[0, 0, 0]], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
    ("MatMul", [X, X[0, 0].T], {}),
    ("Not", [SIGNS], {}),
    ("Pad", [X, [1, 0, 2, 3], np.float32(2), [3, 1]], {}),
    ("Pad", [X, [0, 0, 1, 2, 0, 0, 3, 1]], {"mode": "reflect"}),
    ("Pow", [X, np.int64(3)], {}),
    ("PRelu", [X, FOUR[:, None, None]], {}),
    ("ReduceSum", [X], {}),
    ("Reshape", [X, [0, -1, 3]], {}),
    ("ScatterND", [X, [[1, 2], [0, 1]], X[0, :2]], {}),
    ("Slice", [X, [1, -2], [2**62, -(2**62)], [2, -1], [2, -3]], {}),
    ("Split", [X, [2, 7]], {"axis": 3}),
    ("Split", [X], {"axis": 2, "num_outputs": 2}),
    ("Squeeze", [X[:1, :, :1], [-2]], {}),
    ("Tile", [X, [1, 2, 1, 3]], {}),
    ("Unsqueeze", [X, [-1, 1]], {}),
    ("Where", [SIGNS, X, X[0, 0]], {}),
]
ON_SHAPES = {"Constant", "ConstantOfShape", "Range"}


def run_in_torch(model, x):
    program = TorchProgram(model, torch.device("cpu"))
    # The second run follows the plan that the first made.
    return [program.run({"pixels": torch.from_numpy(x.copy())}) for _ in range(2)][1]


def assert_agrees(model, x):
    theirs = open_session(model.SerializeToString(), 1).run(None, {"pixels": x})
    for found, right in zip(run_in_torch(model, x).values(), theirs, strict=True):
        np.testing.assert_allclose(found.numpy(), right, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_agrees(op, inputs, attributes):
    b, (x, *rest) = Builder(), inputs
    names = ["" if v is None else b.ints(v) if isinstance(v, list) else b.const(v, v.dtype) for v in rest]
    outputs = {"first": b.op(op, "pixels", *names, **attributes)}
    if op == "Split":
        b.nodes[-1].output.append(outputs.setdefault("second", "other"))
    assert_agrees(b.model(x.shape, outputs, 20, onnx.helper.np_dtype_to_tensor_dtype(x.dtype)), x)


def test_every_operator_has_a_case():
    assert {case[0] for case in CASES} | ON_SHAPES == set(OPERATORS | LAYERS)


def test_shape_arithmetic():
    b = Builder()
    shape, one = b.op("Shape", "pixels"), b.op("Constant", value_int=1)
    steps = b.op("Cast", b.op("Range", one, b.op("Gather", shape, b.ints(-1)), one), to=onnx.TensorProto.FLOAT)
    twos = b.op("ConstantOfShape", shape, value=onnx.numpy_helper.from_array(np.float32([2])))
    scaled = b.op("Mul", b.op("Add", "pixels", twos), b.op("Pad", steps, b.op("Constant", value_ints=[1, 0])))
    assert_agrees(b.model(["n", 4, 7, "width"], {"scaled": scaled}), X)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b: b.op("Einsum", b.op("Celu", "pixels")), "lack the ONNX operator Celu, Einsum; use another"),
        (lambda b: b.op("DequantizeLinear", "pixels", b.const(1), block_size=2), "attribute block_size"),
        (lambda b: b.op("Tile", "pixels", b.op("ArgMax", "pixels")), "Tile depends on the image for its shape"),
    ],
)
def test_what_it_cannot_run_is_named(build, message):
    b = Builder()
    with pytest.raises(SetupError, match=message):
        run_in_torch(b.model(X.shape, {"out": build(b)}), X)


def resnet():
    return timm.create_model("resnet10t", num_classes=3, channels=(8, 8, 16, 16), zero_init_last=False)


def convnext():
    return timm.create_model("convnext_atto", num_classes=3, depths=(1, 1, 1, 1), dims=(8, 8, 8, 8), ls_init_value=1.0)


def vit():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=64, patch_size=16, num_labels=3, initializer_range=0.2)
    return transformers.ViTForImageClassification(config)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.devices = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.devices |= {a.device.type for a in torch.utils._pytree.tree_leaves(args) if isinstance(a, torch.Tensor)}
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["resnet", "convnext", "vit"])
def test_a_real_architecture_agrees_and_can_be_captured(tmp_path, name):
    torch.manual_seed(0)
    torch.save(globals()[name]().state_dict(), tmp_path / "weights.pth")
    options = ExportOptions(PreprocessingOptions(size=(64, 64)), checkpoint=tmp_path / "weights.pth")
    export(f"{__name__}:{name}", tmp_path / name, options)
    bundle = open_bundle(tmp_path / name)
    assert bundle.manifest.graph.grad_cam
    passes = mixed_passes(bundle.manifest, 9)
    assert_same(*(open_backend(bundle, BackendChoice(n)).run(passes) for n in (BackendName.TORCH_CPU, BackendName.CPU)))

    # A CUDA graph can neither read a value nor copy from the host. The meta device has no values to read.
    model, signature = masked_graph(bundle, 2)
    program = TorchProgram(model, torch.device("meta"))
    feeds = {name: torch.from_numpy(np.empty(t.shape, t.dtype)).to("meta") for name, t in signature.inputs.items()}
    program.run(feeds)
    with Recorder() as recorder:
        outputs = program.run(feeds)
    assert recorder.devices == {"meta"}
    assert {name: value.shape for name, value in outputs.items()} == {n: t.shape for n, t in signature.outputs.items()}
