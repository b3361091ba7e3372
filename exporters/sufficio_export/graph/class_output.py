"""Finds a graph's class scores and recovers the logits behind them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import onnx

from sufficio.errors import ExportError
from sufficio_export.graph.editor import COPIES, RESHAPES, Array, GraphEditor, tensor_type
from sufficio_export.graph.quantisation import ROUNDINGS, Quantisation, quantisation_of, written_out_quantisation

Activation = Literal["none", "softmax", "log_softmax", "sigmoid", "exp"]

_ACTIVATIONS: dict[str, Activation] = {
    "Softmax": "softmax",
    "QLinearSoftmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
    "QLinearSigmoid": "sigmoid",
}
_QUANTISERS = frozenset({"QuantizeLinear", "DequantizeLinear", "Clip"})
_SELECTIONS = frozenset({"Gather", "Slice"})
_LINEAR = frozenset({"Gemm", "MatMul", "Conv", "QGemm", "QLinearMatMul", "QLinearConv", "MatMulInteger", "ConvInteger"})
_SQUASHING = frozenset(
    {"Softmax", "QLinearSoftmax", "Sigmoid", "QLinearSigmoid", "HardSigmoid", "Exp"}
    | {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
)
_COARSE_STEP = 0.01
_UNSCALED = Quantisation(np.ones(1, np.float32), np.zeros(1, np.float32))


@dataclass(frozen=True)
class ClassOutput:
    """The source graph's output of class scores (`name`), and the `logits` added for it: float32, batch × `width`.

    `rounded` says that the source quantises or clips its probabilities, so they match only roughly. `units` is what
    an output of integers or percentages stands for, and `integers` is the same if it has only whole numbers.
    `logit_step` is the least by which the logits can differ, if they are rounded.
    """

    name: str
    logits: str
    width: int
    activation: Activation
    rounded: bool
    multi_label: bool
    units: Quantisation | None
    integers: Quantisation | None
    logit_step: float
    margins_note: str | None

    def scores(self, outputs: Array) -> Array:
        """The source's own outputs as numbers, one row for each image."""
        rows = outputs.reshape(len(outputs), -1)
        return self.units.values(rows) if self.units else rows

    def activate(self, logits: Array) -> Array:
        """What the source's own output should be, for these logits."""
        if self.activation in ("none", "exp"):
            return logits if self.activation == "none" else np.exp(logits)
        wide = logits.astype(np.float64)
        total = (
            np.logaddexp(0, wide) if self.activation == "sigmoid" else np.logaddexp.reduce(wide, axis=1, keepdims=True)
        )
        return np.asarray(wide - total if self.activation == "log_softmax" else np.exp(wide - total))


def find_class_output(graph: GraphEditor, name: str, scores: Array, multi_label: bool) -> ClassOutput:
    """Adds the logits behind the source's output `name` to the graph. `scores` are its rows for one batch."""
    width, dtype = scores.shape[1], scores.dtype
    if dtype.kind == "f":
        units, unrounded = _meaning_of_percentages(graph, name, scores, multi_label)
        ending = graph.producers.get(graph.upstream(name, COPIES | RESHAPES))
        integers = units if ending and ending.op_type in ROUNDINGS else None
    else:
        units, unrounded = _meaning_of_integers(graph, name)
        integers = units
    scores = units.values(scores) if units else scores
    last, after = _last_real_step(graph, unrounded)
    floats = partial(graph.constant, dtype=np.float32)
    steps = {node.op_type for node in after}
    activation = _ACTIVATIONS.get(last.op_type, "none") if last else "none"
    if multi_label and activation in ("softmax", "log_softmax") and width > 1:
        raise ExportError("the model ends in a softmax, so its classes rule each other out; leave --multi-label out")
    if integers and integers.step >= 1 and activation in ("softmax", "sigmoid"):
        raise ExportError(
            f"the model gives only the class, by rounding its probabilities to whole numbers ({name}), and an audit "
            "needs each class's score to measure a margin; export it again without that step"
        )
    # Part of a softmax depends on the logits that were left out, so that softmax has to stay.
    if last and (activation == "sigmoid" or (activation != "none" and not steps & _SELECTIONS)):
        if activation != "sigmoid" and width == 1:
            raise ExportError("the model ends in a softmax over one output, which is constant; use a sigmoid")
        tensor = _without_activation(graph, last, after)
        logit_step = _step_of(graph, tensor)
    else:
        tensor, activation = graph.add("Cast", name, to=tensor_type(np.float32)), "none"
        step = logit_step = integers.step if integers else _step_of(graph, name)
        if units:
            centred = graph.add("Sub", graph.add("Reshape", tensor, graph.constant([-1, width])), floats(units.zero))
            tensor = graph.add("Mul", centred, floats(units.scale))
        if behind := _activation_behind(graph, name, scores, multi_label, step):
            tensor, activation = _to_logits(graph, tensor, behind, step), behind
            # Where two probabilities are near a half, as at a tie.
            logit_step = 4 * step
    if "logits" in graph.producers:
        graph.rename("logits", "source_logits")
    logits = graph.add("Reshape", tensor, graph.constant([-1, width]), output=graph.fresh_name("logits"))
    rounded = activation != "none" and bool(steps & _QUANTISERS or integers)
    multi_label = width > 1 and (multi_label or activation == "sigmoid")
    note = _margins_note(dtype, integers, activation, logit_step)
    return ClassOutput(name, logits, width, activation, rounded, multi_label, units, integers, logit_step, note)


def _meaning_of_integers(graph: GraphEditor, name: str) -> tuple[Quantisation, str]:
    """What an integer output stands for, and the tensor from which to look back for an activation."""
    if found := quantisation_of(graph, name):
        return found, name
    return written_out_quantisation(graph, name) or (_UNSCALED, graph.upstream(name, COPIES | {"Round"}))


def _meaning_of_percentages(
    graph: GraphEditor, name: str, scores: Array, multi_label: bool
) -> tuple[Quantisation | None, str]:
    """As `_meaning_of_integers`, for floats that are probabilities times 100, or times any other number over 1."""
    units, inner = written_out_quantisation(graph, name) or (_UNSCALED, name)
    if units.step < 1 and _activation_behind(graph, inner, units.values(scores), multi_label, units.step):
        return units, inner
    return None, name


def _step_of(graph: GraphEditor, name: str) -> float:
    """The step of a float tensor that was quantised, and otherwise 0."""
    node = graph.producers.get(graph.upstream(name, COPIES | RESHAPES | _SELECTIONS))
    steps = Quantisation.at(graph, node, 1) if node and node.op_type == "DequantizeLinear" else None
    return steps.step if steps else 0.0


def _margins_note(
    dtype: np.dtype[Any], integers: Quantisation | None, activation: Activation, logit_step: float
) -> str | None:
    """Says how coarse the margins are, for a model that rounds its scores."""
    coarse = "coarse, " * (logit_step > _COARSE_STEP)
    coarse += f"in steps of {logit_step:.2g} logits, so classes that are closer than that may tie"
    if integers is None:
        return f"{coarse}: the model quantises its scores" if logit_step else None
    if integers is _UNSCALED:
        return f"{coarse}: the scores are {dtype} with no scale in the file, so each unit is taken as one logit"
    if activation == "none":
        return f"{coarse}: the scores are {dtype}"
    rounding = f"{dtype} {'log-' * (activation == 'log_softmax')}probabilities, in steps of 1/{1 / integers.step:.0f}"
    if logit_step:
        return f"{coarse}. The file gives {rounding}"
    return f"exact, from the logits before the file rounds them to coarse {rounding}"


def _last_real_step(graph: GraphEditor, name: str) -> tuple[onnx.NodeProto | None, list[onnx.NodeProto]]:
    """The last node that computes anything, and those after it that only move, pick or round its values."""
    after: list[onnx.NodeProto] = []
    while (node := graph.producers.get(name)) and node.op_type in COPIES | RESHAPES | _QUANTISERS | _SELECTIONS:
        after.insert(0, node)
        name = node.input[0]
    return node, after


def _without_activation(graph: GraphEditor, activation: onnx.NodeProto, after: list[onnx.NodeProto]) -> str:
    tensor = activation.input[0]
    if activation.op_type.startswith("QLinear"):
        tensor = graph.add("DequantizeLinear", *activation.input[:3])
    if any(node.op_type in _SELECTIONS for node in after):
        for node in (node for node in after if node.op_type in RESHAPES | _SELECTIONS):
            tensor = graph.add(node.op_type, tensor, *node.input[1:])
            graph.producers[tensor].attribute.extend(node.attribute)
    return graph.add("Cast", tensor, to=tensor_type(np.float32))


def _activation_behind(
    graph: GraphEditor, name: str, scores: Array, multi_label: bool, step: float
) -> Activation | None:
    """What made probabilities of the scores, if they are such, as from an ensemble's mean or a written-out softmax.

    The graph is checked too, since logits may lie in 0..1 by chance.
    """
    since_linear = graph.ancestors(
        [name], stop_at=[n for n, node in graph.producers.items() if node.op_type in _LINEAR]
    )
    squashed = {node.op_type for node in since_linear} & _SQUASHING
    if not squashed or scores.min() < 0 or scores.max() > 1 + 1e-3:
        return None
    totals, slack = scores.sum(axis=1), max(0.02, step * scores.shape[1] / 2)
    if scores.shape[1] == 1 or multi_label or (squashed == {"Sigmoid"} and not np.allclose(totals, 1, atol=slack)):
        return "sigmoid"
    return "exp" if (totals < 1 + slack).all() else None


def _to_logits(graph: GraphEditor, probabilities: str, activation: Activation, step: float) -> str:
    def log(tensor: str, floor: float) -> str:
        return graph.add("Log", graph.add("Max", tensor, graph.constant(max(floor, step / 2), np.float32)))

    if activation == "exp":
        return log(probabilities, 1e-30)
    # Near 1, float32 cannot tell probabilities closer than this apart.
    return graph.add(
        "Sub", log(probabilities, 1e-7), log(graph.add("Sub", graph.constant(1, np.float32), probabilities), 1e-7)
    )
