"""Converts a source's ONNX graph into a bundle's: one input form, logits, an embedding and Grad-CAM."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from sufficio.bundle.manifest import Graph
from sufficio.errors import ExportError, SufficioError
from sufficio_export.graph.batch_axis import free_batch
from sufficio_export.graph.class_output import find_class_output
from sufficio_export.graph.editor import Array, GraphEditor
from sufficio_export.graph.feature_layer import NoGradCamError
from sufficio_export.graph.grad_cam import add_grad_cam
from sufficio_export.graph.head import add_embedding
from sufficio_export.graph.trace import trace_tail
from sufficio_export.options import ExportOptions
from sufficio_export.self_check import SourceOutputs, compare_batches
from sufficio_export.sources.source import SourceModel


@dataclass(frozen=True)
class ConvertedModel:
    model: onnx.ModelProto
    names: Graph
    width: int
    multi_label: bool
    source_outputs: SourceOutputs
    why_no_grad_cam: str | None


def convert(source: SourceModel, samples: Array, options: ExportOptions) -> ConvertedModel:
    frozen = source.image.batch or 1
    first_outputs = source.run_graph(_fill(samples, frozen))
    graph = GraphEditor(source.model)
    image = source.image.adapt(graph)
    output = find_class_output(graph, first_outputs, frozen, options.logits, options.multi_label or source.multi_label)
    expected = source.expected(samples, output.name).reshape(len(samples), -1)
    if not np.isfinite(expected).all():
        raise ExportError("the model gives NaN or infinite scores; check its weights, --scale, --mean and --std")
    is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.constants.values())
    source_outputs = SourceOutputs(expected, output.activate, half=is_half, rounded=output.rounded)

    def any_batch_works() -> bool:
        try:
            compare_batches(lambda batch: graph.evaluate({image: batch}, [output.logits])[0], samples, source_outputs)
        except SufficioError:
            return False
        return True

    fixed_batch = None if free_batch(graph, image, output.logits, frozen, any_batch_works) else frozen
    sample = _fill(samples, fixed_batch or 2)
    trace = trace_tail(graph, {image: sample}, output.logits)

    def declare(name: str, *shape: int, rows: int | str = fixed_batch or "batch") -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, *shape])

    inputs, outputs = [declare(image, *samples.shape[1:])], [declare(output.logits, output.width)]
    head = embedding = grad_cam = why_no_grad_cam = None
    if found := add_embedding(graph, trace, output.logits):
        head, embedding, embedding_width = found
        outputs.append(declare(embedding, embedding_width))
    try:
        if options.black_box:
            raise NoGradCamError("--black-box was given")
        grad_cam, grid = add_grad_cam(graph, trace, image, output.logits, sample)
    except NoGradCamError as reason:
        why_no_grad_cam = str(reason)
    else:
        inputs.append(declare(grad_cam.offsets_input, max(output.width, 2), rows="one_or_batch"))
        inputs.append(declare(grad_cam.contrast_input, 1, rows="one_or_batch"))
        outputs.append(declare(grad_cam.output, *grid))
    names = Graph(
        input=image, logits=output.logits, fixed_batch=fixed_batch, embedding=embedding, head=head, grad_cam=grad_cam
    )
    return ConvertedModel(
        graph.extract(inputs, outputs), names, output.width, output.multi_label, source_outputs, why_no_grad_cam
    )


def _fill(samples: Array, count: int) -> Array:
    return samples[np.arange(count) % len(samples)]
