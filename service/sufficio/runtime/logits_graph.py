"""Cuts a bundle's graph down to its logits. ONNX Runtime runs every node, whichever outputs are asked for."""

from collections.abc import Iterator
from pathlib import Path

import onnx


def logits_graph(model_file: Path, logits: str) -> bytes:
    """The same nodes and weights, less those that only Grad-CAM and the embedding need."""
    model, needed, nodes = onnx.load(model_file), {logits}, list[onnx.NodeProto]()
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(_names_read(node))
            nodes.append(node)
    cut = onnx.GraphProto(
        name=model.graph.name,
        node=nodes[::-1],
        input=[value for value in model.graph.input if value.name in needed],
        output=[value for value in model.graph.output if value.name == logits],
        initializer=[tensor for tensor in model.graph.initializer if tensor.name in needed],
    )
    model.graph.CopyFrom(cut)
    return bytes(model.SerializeToString())


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, with those of its branches and loop bodies."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from _names_read(inner)
