"""Adds Grad-CAM (arXiv 1610.02391) to a graph as one more output."""

import math
from dataclasses import replace

import numpy as np

from sufficio.bundle.manifest import GradCam
from sufficio.errors import SufficioError
from sufficio_export.graph.backward import add_gradient
from sufficio_export.graph.editor import MODERN_OPSET, Array, GraphEditor, tensor_type
from sufficio_export.graph.feature_layer import FeatureLayer, NoGradCamError, find_feature_layer
from sufficio_export.graph.float_head import add_float_head, needs_float_head
from sufficio_export.graph.gradient_rules import RULES
from sufficio_export.graph.quantisation import quantisation_of
from sufficio_export.graph.trace import ShapeTrace, trace_tail

_FLOAT = tensor_type(np.float32)
# Rivals are weighted by a softmax of their logits times this, so the nearest few count.
_RIVAL_SHARPNESS = 2.0
# Changes in a logit to test the gradient by: a large one may cross a kink, a small one drown in rounding.
_TEST_CHANGES = (0.02, 0.3, 0.002)


def add_grad_cam(
    graph: GraphEditor, trace: ShapeTrace, image: str, logits: str, sample: Array
) -> tuple[GradCam, tuple[int, int]]:
    """Adds the map, and returns its tensors' names and its size. Raises NoGradCamError if no true map is possible."""
    if graph.opset < MODERN_OPSET:
        raise NoGradCamError(f"its opset, {graph.opset}, cannot be converted to {MODERN_OPSET}")
    layer = find_feature_layer(graph, trace, image, logits)
    width = trace.shapes[logits][1]
    # Both inputs have defaults, so the file still runs with the image alone.
    offsets = graph.constant(np.zeros((1, max(width, 2))), np.float32, "grad_cam_offsets")
    contrast = graph.constant([[0]], np.float32, "grad_cam_contrast")
    seed = _class_weights(graph, logits, width, offsets, contrast)
    source = features = layer.name
    try:
        if needs_float_head(graph, trace, layer.name, logits):
            source, logits = add_float_head(graph, trace, image, layer.name, logits)
            features = _from_zero(graph, trace, layer.name, source)
            trace = trace_tail(graph, {image: sample}, logits)
        gradient = add_gradient(graph, trace, RULES, logits, seed, source)
        weights = np.random.default_rng(0).standard_normal(trace.shapes[logits], np.float32)
        _check_gradient(graph, {image: sample, seed: weights}, weights, logits, source, gradient)
    except SufficioError as error:
        raise NoGradCamError(f"its gradient cannot be computed ({error})") from error
    output = _weighted_features(graph, replace(layer, name=features), gradient, trace.shapes[source])
    return GradCam(output=output, offsets_input=offsets, contrast_input=contrast, layer=layer.name), layer.grid


def _from_zero(graph: GraphEditor, trace: ShapeTrace, layer: str, features: str) -> str:
    """Counts quantised features from their zero point. Their scale cancels with the gradient's."""
    steps = quantisation_of(graph, layer) if trace.dtypes[layer].kind != "f" else None
    return graph.add("Sub", features, graph.constant(steps.zero[0], np.float32)) if steps else features


def _class_weights(graph: GraphEditor, logits: str, width: int, offsets: str, contrast: str) -> str:
    """The gradient's seed: 1 for the class that leads with the offsets, less `contrast` shared among its rivals."""

    def floats(value: object) -> str:
        return graph.constant(value, np.float32)

    scores = logits if width > 1 else graph.add("MatMul", logits, floats([[0, 1]]))
    leader = graph.add("ArgMax", graph.add("Add", scores, offsets), axis=1, keepdims=1)
    chosen = graph.add("Cast", graph.add("Equal", leader, graph.constant([range(max(width, 2))])), to=_FLOAT)
    others = graph.add("Sub", scores, graph.add("Mul", chosen, floats(1e4)))
    rivals = graph.add("Softmax", graph.add("Mul", others, floats(_RIVAL_SHARPNESS)), axis=1)
    weights = graph.add("Sub", chosen, graph.add("Mul", rivals, contrast))
    # What lowers a single logit is the evidence for class 0.
    return weights if width > 1 else graph.add("MatMul", weights, floats([[-1], [1]]))


def _weighted_features(graph: GraphEditor, layer: FeatureLayer, gradient: str, shape: tuple[int, ...]) -> str:
    channels, places = shape[layer.channel_axis], math.prod(layer.grid)

    def channels_by_places(tensor: str) -> str:
        tensor = graph.add("Cast", tensor, to=_FLOAT)
        if layer.channel_axis != 1:
            rest = [axis for axis in range(1, len(shape)) if axis != layer.channel_axis]
            tensor = graph.add("Transpose", tensor, perm=[0, layer.channel_axis, *rest])
        tensor = graph.add("Reshape", tensor, graph.constant([0, channels, -1]))
        if layer.prefix_tokens:
            bounds = ([layer.prefix_tokens], [layer.prefix_tokens + places], [2])
            tensor = graph.add("Slice", tensor, *map(graph.constant, bounds))
        return tensor

    totals = graph.add("ReduceSum", channels_by_places(gradient), graph.constant([2]))
    weights = graph.add("Div", totals, graph.constant(places, np.float32))
    flat = graph.add("MatMul", graph.add("Transpose", weights, perm=[0, 2, 1]), channels_by_places(layer.name))
    return graph.add("Reshape", flat, graph.constant([-1, *layer.grid]), output=graph.fresh_name("grad_cam"))


def _check_gradient(
    graph: GraphEditor, feeds: dict[str, Array], weights: Array, logits: str, layer: str, gradient: str
) -> None:
    """A step along the gradient must change the weighted sum of the logits by as much as the gradient says."""
    (seen,) = graph.evaluate(feeds, [layer])
    # Features that tie under a max pool sit on a kink, which a little noise moves them off.
    noise = np.random.default_rng(0).normal(0, 0.01 * (seen.std() or 1), seen.shape).astype(seen.dtype)
    problem = "is zero or not finite"
    for features in (seen, seen + noise):
        slope = graph.evaluate(feeds | {layer: features}, [gradient])[0].astype(np.float64)
        steepness = np.square(slope).sum()
        for change in _TEST_CHANGES if 0 < steepness < math.inf else ():
            step, problem = slope * (change / steepness), "disagrees with finite differences"
            above, below = (
                graph.evaluate(feeds | {layer: (features + sign * step).astype(features.dtype)}, [logits])[0]
                for sign in (1, -1)
            )
            if math.isclose(((above - below) * weights).sum(), 2 * change, rel_tol=0.05):
                return
    raise NoGradCamError(f"its gradient {problem}")
