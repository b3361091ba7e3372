"""Finds the last linear layer, and the embedding that it reads."""

import math

import numpy as np
import onnx

from sufficio.bundle.manifest import Head
from sufficio_export.graph.editor import COPIES, RESHAPES, GraphEditor, attribute, tensor_type
from sufficio_export.graph.trace import ShapeTrace


def add_embedding(graph: GraphEditor, trace: ShapeTrace, logits: str) -> tuple[Head, str, int] | None:
    """Adds the last linear layer's input as an output. Returns the layer's names, that output and its width."""
    batch, classes = trace.shapes[logits]
    node = graph.producers.get(graph.upstream(logits, COPIES | RESHAPES))
    bias = None
    if node is not None and node.op_type == "Add":
        bias, summand = sorted(node.input, key=lambda name: name not in graph.constants)
        node = graph.producers.get(graph.upstream(summand, COPIES | RESHAPES))
    if node is None or not _is_plain_linear(node) or node.input[1] not in graph.constants:
        return None
    if len(node.input) > 2 and node.input[2]:
        if bias:
            return None
        bias = node.input[2]
    width = math.prod(trace.shapes[node.input[0]]) // batch
    if math.prod(trace.shapes[node.input[1]]) != width * classes or (bias and bias not in graph.constants):
        return None
    classes_first = node.op_type == "Conv" or attribute(node, "transB", 0)
    head = Head(weight=node.input[1], bias=bias, layout="classes_first" if classes_first else "classes_last")
    as_float = graph.add("Cast", node.input[0], to=tensor_type(np.float32))
    output = graph.add("Reshape", as_float, graph.constant([-1, width]), output=graph.fresh_name("embedding"))
    return head, output, width


def _is_plain_linear(node: onnx.NodeProto) -> bool:
    unscaled = all(attribute(node, name, 1) == 1 for name in ("alpha", "beta", "group"))
    return node.op_type in ("Gemm", "MatMul", "Conv") and unscaled and not attribute(node, "transA", 0)
