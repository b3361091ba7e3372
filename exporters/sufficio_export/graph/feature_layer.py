"""Chooses the tensor that Grad-CAM explains: the last one that is still laid out over the image."""

from dataclasses import dataclass

from sufficio_export.graph.editor import RESHAPES, GraphEditor, attribute
from sufficio_export.graph.trace import ShapeTrace

# The tokens that may come before the patches: a class token, a distillation token, registers.
_MAX_PREFIX_TOKENS = 8


class NoGradCamError(Exception):
    """Says why a model can have no Grad-CAM, and so must be explained by occlusion."""


@dataclass(frozen=True)
class FeatureLayer:
    name: str
    channel_axis: int
    grid: tuple[int, int]
    prefix_tokens: int


def find_feature_layer(graph: GraphEditor, trace: ShapeTrace, image: str, logits: str) -> FeatureLayer:
    axes = _channel_axes(graph, trace, logits)
    layers = (_as_layer(trace, image, name, axes.get(name)) for name in graph.bottlenecks(image, logits))
    last = next(filter(None, layers), None)
    if last is None:
        raise NoGradCamError("it has no convolutional feature map or grid of tokens before its head")
    if not last.prefix_tokens:
        return last
    # A head that reads the class token gives the last patch tokens no gradient, and so an empty map.
    # They last matter where they enter the final attention.
    attention = [node for node in graph.ancestors([last.name]) if node.op_type in ("Softmax", "QLinearSoftmax")]
    for name in graph.bottlenecks(image, attention[-1].input[0]) if attention else ():
        if trace.shapes.get(name) == trace.shapes[last.name]:
            return FeatureLayer(name, last.channel_axis, last.grid, last.prefix_tokens)
    raise NoGradCamError("its last attention layer is fused, or in a form that is not recognised")


def _as_layer(trace: ShapeTrace, image: str, name: str, channel_axis: int | None) -> FeatureLayer | None:
    shape = trace.shapes.get(name, ())
    batch, _, height, width = trace.shapes[image]
    if len(shape) not in (3, 4) or shape[0] != batch or trace.dtypes[name].kind not in "fiu" or not channel_axis:
        return None
    places = [size for axis, size in enumerate(shape) if axis not in (0, channel_axis)]
    if len(places) == 2:
        return FeatureLayer(name, channel_axis, (places[0], places[1]), 0) if min(places) > 1 else None
    grids = [(height // patch, width // patch) for patch in range(1, min(height, width) // 2 + 1)]
    for rows, columns in grids:
        if 0 <= (prefix := places[0] - rows * columns) <= _MAX_PREFIX_TOKENS:
            return FeatureLayer(name, channel_axis, (rows, columns), prefix)
    return None


def _channel_axes(graph: GraphEditor, trace: ShapeTrace, logits: str) -> dict[str, int]:
    """Follows the channels on from the layers that make them. Sizes alone cannot tell NCHW from NHWC."""
    axes: dict[str, int] = {}
    for node in graph.ancestors([logits]):
        name = node.output[0]
        if name not in trace.shapes or node.op_type in RESHAPES:
            continue
        rank = len(trace.shapes[name])
        inherited = [axes[source] for source in node.input if source in axes and len(trace.shapes[source]) == rank]
        if "Conv" in node.op_type:
            axes[name] = 1
        elif "MatMul" in node.op_type or node.op_type == "LayerNormalization":
            axes[name] = rank - 1
        elif inherited and node.op_type == "Transpose":
            axes[name] = list(attribute(node, "perm", range(rank)[::-1])).index(inherited[0])
        elif inherited:
            axes[name] = inherited[0]
    return axes
