"""Converts a source's ONNX graph into a bundle's: one input form, logits, an embedding and Grad-CAM."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from sufficio.bundle.manifest import Graph
from sufficio.errors import ExportError, SufficioError
from sufficio_export.graph.batch_axis import free_batch
from sufficio_export.graph.class_output import ClassOutput, find_class_output
from sufficio_export.graph.editor import Array, GraphEditor, opset_of
from sufficio_export.graph.feature_layer import NoGradCamError
from sufficio_export.graph.grad_cam import add_grad_cam
from sufficio_export.graph.head import add_embedding
from sufficio_export.graph.output_choice import choose_output
from sufficio_export.graph.trace import trace_tail
from sufficio_export.graph.upgrading import upgraded
from sufficio_export.options import ExportOptions
from sufficio_export.precision import precision_of
from sufficio_export.self_check import SourceOutputs, compare_batches, difference
from sufficio_export.sources.source import SourceModel


@dataclass(frozen=True)
class ConvertedModel:
    model: onnx.ModelProto
    names: Graph
    output: ClassOutput
    source_outputs: SourceOutputs
    why_no_grad_cam: str | None


def convert(source: SourceModel, samples: Array, options: ExportOptions) -> ConvertedModel:
    frozen = source.image.batch or 1
    first_outputs = source.run_graph(_fill(samples, frozen))
    task = source.metadata.get("task")
    name = choose_output(GraphEditor(source.model), source.image.name, first_outputs, frozen, options.logits, task)
    graph = modern_graph(source, _fill(samples, frozen), name)
    is_quantised = precision_of(source.model) == "int8"
    unfused = _unfused_outputs(graph, source, samples, name) if is_quantised else None
    image = source.image.adapt(graph, keep_apart=is_quantised)
    scores = first_outputs[name].reshape(frozen, -1)
    output = find_class_output(graph, name, scores, options.multi_label or source.multi_label)
    expected = output.scores(source.expected(samples, name))
    if not np.isfinite(expected).all():
        raise ExportError("the model gives NaN or infinite scores; check its weights, --scale, --mean and --std")
    is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.constants.values())
    slack = output.integers.step if output.integers and output.rounded else 0.0
    if unfused is not None:
        # The file's own outputs depend on which layers the runtime fuses, and any edit can change that.
        one_step = output.logit_step / max(1.0, float(np.abs(expected).max()))
        slack += one_step + 2 * difference(output.scores(unfused), expected)
    source_outputs = SourceOutputs(expected, output.activate, half=is_half, rounded=output.rounded, slack=slack)

    def logits_of(batch: Array) -> Array:
        # Quantised layers round differently once the runtime has fused them, as it did for the source.
        return graph.evaluate({image: batch}, [output.logits], optimise=is_quantised)[0]

    def any_batch_works() -> bool:
        try:
            compare_batches(logits_of, samples, source_outputs)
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
    return ConvertedModel(graph.extract(inputs, outputs), names, output, source_outputs, why_no_grad_cam)


def modern_graph(source: SourceModel, batch: Array, output: str) -> GraphEditor:
    """The source's graph in modern operators, or as it is if they would change its answers."""
    graph = upgraded(source.model)
    if graph.opset == opset_of(source.model):
        return graph
    with suppress(SufficioError):
        (actual,) = graph.evaluate({source.image.name: source.image.native(batch)}, [output], optimise=True)
        if difference(actual.astype(np.float64), source.run_graph(batch)[output].astype(np.float64)) <= 0.02:
            return graph
    return GraphEditor(source.model)


def _unfused_outputs(graph: GraphEditor, source: SourceModel, samples: Array, output: str) -> Array:
    batch, image = source.image.batch or 1, source.image
    results = (graph.evaluate({image.name: image.native(_fill(each[None], batch))}, [output]) for each in samples)
    return np.stack([result.reshape(batch, -1)[0] for (result,) in results])


def _fill(samples: Array, count: int) -> Array:
    return samples[np.arange(count) % len(samples)]
