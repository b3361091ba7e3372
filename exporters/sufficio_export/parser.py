"""Exports a segmentation model as a bundle's region parser: a normalised image in, a label map out."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from sufficio.audit.attribution import upsample
from sufficio.bundle.manifest import Preprocessing, Regions
from sufficio.errors import ExportError
from sufficio.inputs.part_masks import with_face_names
from sufficio.runtime.region_segmenter import RegionSegmenter
from sufficio_export.conversion import modern_graph
from sufficio_export.graph.editor import COPIES, MODERN_OPSET, Array, GraphEditor, tensor_type
from sufficio_export.options import ExportOptions
from sufficio_export.preprocessing import settle_preprocessing
from sufficio_export.self_check import sample_batch
from sufficio_export.sources import load_segmenter


def export_parser(spec: str, file: Path, options: ExportOptions, classifier: Preprocessing) -> Regions:
    source = load_segmenter(spec, options)
    if source.image.batch not in (None, 1):
        raise ExportError(f"the parser takes batches of {source.image.batch}; export it for one image")
    known, source.image = source.preprocessing, source.image.sized(options.parser_preprocessing.size)
    size = options.parser_preprocessing.size or (source.image.height, source.image.width)
    if known is None and source.image.channels == classifier.channels and source.image.dtype.kind == "f":
        known = classifier.model_copy(update={"size": size if all(size) else classifier.size})
    preprocessing = settle_preprocessing(options.parser_preprocessing, known, source.image, "--parser-")
    # The parser labels the whole picture; its map is cropped afterwards, like any mask.
    preprocessing = preprocessing.model_copy(update={"resize": None})
    sample = sample_batch(preprocessing)[:1]
    name = source.model.graph.output[0].name
    scores = source.expected(sample, name)
    names = options.region_names or with_face_names(source.labels or ())

    graph = modern_graph(source, sample, name)
    if graph.opset < MODERN_OPSET:
        raise ExportError(f"the parser's opset is {graph.opset}; export it with {MODERN_OPSET} or later")
    image = source.image.adapt(graph)
    labels, expected = _add_labels(graph, name, scores, preprocessing.size, len(names))
    model = graph.extract(
        [helper.make_tensor_value_info(image, onnx.TensorProto.FLOAT, sample.shape)],
        [helper.make_tensor_value_info(labels, onnx.TensorProto.INT32, (1, *expected.shape))],
    )
    file.write_bytes(model.SerializeToString())
    if np.mean(RegionSegmenter(file, threads=1).label(sample[0]) == expected) < 0.99:
        raise ExportError("the exported parser's regions differ from its source's; is it in eval() mode?")
    return Regions(names=names, parser=preprocessing)


def _add_labels(
    graph: GraphEditor, tensor: str, scores: Array, size: tuple[int, int], name_count: int
) -> tuple[str, Array]:
    """Adds a label map as an output. Returns its name, and the labels that it should give for these scores."""
    as_labels = tensor_type(np.int32)
    plane = scores.squeeze()
    if plane.ndim == 2 and scores.ndim > 2:
        tensor = graph.add("Reshape", tensor, graph.constant([1, *plane.shape]))
        last = graph.producers[
            graph.upstream(tensor, COPIES | {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Cast"})
        ]
        if scores.dtype.kind != "f" or last.op_type == "ArgMax":
            return graph.add("Cast", tensor, to=as_labels), plane
        if name_count > 2:
            raise ExportError(
                f"the parser gives one score for each pixel, which tells two regions apart, and --regions names "
                f"{name_count}; if those are labels, export them as integers"
            )
        cut = 0.5 if last.op_type == "Sigmoid" else 0.0
        inside = graph.add("Greater", tensor, graph.constant(cut, scores.dtype))
        return graph.add("Cast", inside, to=as_labels), plane > cut
    if scores.ndim != 4 or plane.ndim != 3:
        raise ExportError(
            f"the parser's output has shape {list(scores.shape)}; --parser needs a semantic segmentation "
            "model, which gives a label or class scores for each pixel"
        )
    tensor, plane = graph.add("Cast", tensor, to=tensor_type(np.float32)), plane.astype(np.float32)
    if _has_classes_last(plane.shape, size):
        tensor, plane = graph.add("Transpose", tensor, perm=[0, 3, 1, 2]), plane.transpose(2, 0, 1)
    if name_count not in (0, len(plane)):
        raise ExportError(f"the parser has {len(plane)} classes, and --regions names {name_count}")
    # Scores, not labels, are scaled up, which keeps the outlines smooth.
    tensor = graph.add("Resize", tensor, "", "", graph.constant([1, len(plane), *size]), mode="linear")
    labels = graph.add("Cast", graph.add("ArgMax", tensor, axis=1, keepdims=0), to=as_labels)
    return labels, np.argmax([upsample(np.ascontiguousarray(channel), size) for channel in plane], axis=0)


def _has_classes_last(shape: tuple[int, ...], size: tuple[int, int]) -> bool:
    """Whether a score map's class axis is its last. The spatial axes are the pair with the input's proportions."""
    wanted = size[0] / size[1]
    return abs(shape[0] / shape[1] - wanted) < abs(shape[1] / shape[2] - wanted)
