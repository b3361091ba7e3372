"""Puts a lower precision in the graph, and checks it against fp32 on the user's own images."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from sufficio.audit.probes import Floats
from sufficio.audit.settings import Precision
from sufficio.bundle.manifest import Manifest
from sufficio.errors import ExportError, InvalidInputError, first_line
from sufficio.inputs.decoding import open_image
from sufficio.inputs.tensors import decode_for
from sufficio.runtime.cpus import available_cpus
from sufficio.runtime.sessions import open_session
from sufficio_export.graph.editor import Array, GraphEditor, reads
from sufficio_export.graph.trunk import rewrite_trunk
from sufficio_export.options import LEAST_PRECISION_IMAGES
from sufficio_export.quantising import is_convolutional, quantise_static
from sufficio_export.synthetic import blob

DEFAULT_MAX_CHANGED = {"fp16": 0.01, "int8": 0.05}
_MOST_FOR_CALIBRATION, _MOST_FOR_CHECK = 64, 500
_MOST_FOR_OVERFLOW = 8
_HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class PrecisionCheck:
    images: int
    changed: int
    median_margin_error: float


def precision_of(model: onnx.ModelProto) -> Precision:
    """The precision that a source's graph already has."""
    if any(re.search("Quantize|QLinear|QGemm|Integer", node.op_type) for node in model.graph.node):
        return "int8"
    is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
    return "fp16" if is_half else "fp32"


def lower_precision(
    model: onnx.ModelProto, manifest: Manifest, files: Sequence[Path], max_changed: float | None
) -> tuple[onnx.ModelProto, PrecisionCheck]:
    """Converts a model to `manifest.precision`. The head stays in fp32 where there is a feature layer to cut at."""
    precision, rng = manifest.precision, np.random.default_rng(0)
    # Shuffled, since data sets are often sorted by class.
    files = [files[index] for index in rng.permutation(len(files))]
    held = min(_MOST_FOR_CALIBRATION, len(files) // 3) if precision == "int8" else 0
    sample = next(_batches(files, manifest), None)
    if sample is None:
        raise InvalidInputError("none of the images for --check can be read")

    def calibration() -> Iterator[Array]:
        # A search shows the model masked images, which need a range too.
        for index, batch in enumerate(_batches(files[:held], manifest)):
            yield batch
            if index % 2:
                yield batch * blob(manifest.preprocessing.size, rng.uniform(0.02, 0.5), rng)

    def rewrite(part: onnx.ModelProto) -> onnx.ModelProto:
        if precision == "int8":
            operators = ("Conv", "Add", "MaxPool", "Relu", "Clip") if is_convolutional(part) else ("MatMul",)
            return quantise_static(part, calibration(), operators, symmetric=True)
        _refuse_overflow(part, _batches(files[:_MOST_FOR_OVERFLOW], manifest))
        return _to_half(part)

    grad_cam = manifest.graph.grad_cam
    try:
        lowered = rewrite_trunk(model, grad_cam.layer, sample, rewrite) if grad_cam else rewrite(model)
    except ExportError as error:
        raise ExportError(f"--precision {precision} fails, so nothing was written: {error}") from error
    check = _compare(model, lowered, manifest, files[held : held + _MOST_FOR_CHECK])
    most = DEFAULT_MAX_CHANGED[precision] if max_changed is None else max_changed
    if check.changed > most * check.images:
        raise ExportError(
            f"in {precision}, {check.changed} of {check.images} answers change, and at most {most:.1%} may, so "
            "nothing was written; keep a higher precision, or allow more with --max-changed"
        )
    return lowered, check


def _to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    source = onnx.ModelProto()
    source.CopyFrom(model)
    # The converter names its casts after the nodes.
    for index, node in enumerate(source.graph.node):
        node.name = f"node_{index}"
    try:
        with warnings.catch_warnings(action="ignore"):
            half = convert_float_to_float16(source, max_finite_val=_HALF_MAX, keep_io_types=True)
    except Exception as error:
        raise ExportError(f"it cannot be converted ({first_line(error)})") from error
    # It leaves them out of order, which TensorRT refuses.
    return GraphEditor(half).extract(half.graph.input, half.graph.output)


def _refuse_overflow(model: onnx.ModelProto, batches: Iterator[Array]) -> None:
    """Refuses a model whose activations pass fp16's range. A CPU runs fp16 layers in fp32, and would hide that."""
    graph, image = GraphEditor(model), model.graph.input[0].name
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm", "Add", "Mul", "Pow")]
    flowing = {name for out in model.graph.output for name in graph.dependents(image, out.name)}
    layers = [node for node in layers if flowing.intersection(reads(node))]
    peaks = [
        graph.add("ReduceMax", graph.add("Abs", graph.add("Cast", node.output[0], to=onnx.TensorProto.FLOAT)))
        for node in layers
    ]
    if not peaks:
        return
    probe = graph.extract(model.graph.input, [onnx.ValueInfoProto(name=name) for name in peaks])
    session = open_session(probe.SerializeToString(), available_cpus(), optimise=False)
    for batch in batches:
        for node, peak in zip(layers, session.run(peaks, {image: batch}), strict=True):
            if peak.max() > _HALF_MAX:
                raise ExportError(
                    f"the tensor {node.output[0]} reaches {peak.max():.3g}, which is infinite in fp16; keep fp32"
                )


def _compare(
    exact: onnx.ModelProto, lowered: onnx.ModelProto, manifest: Manifest, files: Sequence[Path]
) -> PrecisionCheck:
    graph, rule = manifest.graph, manifest.rule
    sessions = [open_session(model.SerializeToString(), available_cpus()) for model in (exact, lowered)]
    changed, errors = 0, []
    for batch in _batches(files, manifest):
        before, after = (session.run([graph.logits], {graph.input: batch})[0][0] for session in sessions)
        if not np.isfinite(after).all():
            raise ExportError(
                f"in {manifest.precision} the model gives NaN or infinite logits, so nothing was written; keep fp32"
            )
        answer = int(rule.ranking(before)[0])
        changed += rule.classes_given(after) != rule.classes_given(before)
        errors.append(abs(rule.margin(after, answer) - rule.margin(before, answer)))
    if len(errors) < LEAST_PRECISION_IMAGES // 2:
        raise InvalidInputError(
            f"too few of the images for --check can be read; give at least {LEAST_PRECISION_IMAGES}"
        )
    return PrecisionCheck(len(errors), changed, float(np.median(errors)))


def _batches(files: Sequence[Path], manifest: Manifest) -> Iterator[Floats]:
    """Each image that can be read, repeated to fill a fixed batch."""
    for file in files:
        try:
            decoded = decode_for(open_image(file), manifest.preprocessing)
        except InvalidInputError:
            continue
        yield np.repeat(decoded.tensor(manifest.preprocessing)[None], manifest.graph.fixed_batch or 1, axis=0)
