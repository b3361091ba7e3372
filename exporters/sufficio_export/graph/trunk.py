"""Rewrites the part of a graph before its feature layer, and leaves the head and Grad-CAM as they are."""

from collections.abc import Callable

import onnx
from onnx import compose, helper

from sufficio_export.graph.editor import Array, GraphEditor, reads, tensor_type

Rewrite = Callable[[onnx.ModelProto], onnx.ModelProto]


def rewrite_trunk(model: onnx.ModelProto, layer: str, sample: Array, rewrite: Rewrite) -> onnx.ModelProto:
    """Applies `rewrite` to the graph up to `layer`. It must keep that part's inputs and outputs."""
    graph, (image, *steering) = GraphEditor(model), model.graph.input
    made = {name for node in graph.ancestors([layer]) for name in node.output}
    tail = [node for node in graph.ancestors(out.name for out in model.graph.output) if node.output[0] not in made]
    read = dict.fromkeys(name for node in tail for name in reads(node))
    # Beside the features, the tail may read a size that the trunk worked out.
    handed = [name for name in read if name in made]
    declared = [
        helper.make_tensor_value_info(name, tensor_type(value.dtype), [None] * value.ndim)
        for name, value in zip(handed, graph.evaluate({image.name: sample}, handed), strict=True)
    ]
    trunk = rewrite(graph.extract([image], declared))
    del trunk.graph.value_info[:]
    # The tail may share a constant with the trunk, whose copy has just changed.
    trunk = compose.add_prefix(trunk, "trunk_", rename_inputs=False, rename_outputs=False, inplace=True)
    del trunk.graph.output[:]
    trunk.graph.output.extend(model.graph.output)
    trunk.graph.input.extend(steering)
    trunk.graph.node.extend(tail)
    trunk.graph.initializer.extend(graph.constants[name] for name in read if name in graph.constants)
    return trunk
