"""Finds a graph's class scores and recovers the logits behind them, or says why it is no classifier."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx

from sufficio.errors import ExportError
from sufficio_export.graph.editor import COPIES, RESHAPES, Array, GraphEditor, tensor_type

Activation = Literal["none", "softmax", "log_softmax", "sigmoid"]

_ACTIVATIONS: dict[str, Activation] = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid"}
_ONE_CLASS_AN_IMAGE = "Sufficio audits classifiers that give one class for each image"


@dataclass(frozen=True)
class ClassOutput:
    """`name` is the source's own output, and `logits` the new one: float32, batch × `width`."""

    name: str
    logits: str
    width: int
    activation: Activation

    def activate(self, logits: Array) -> Array:
        """What the source's own output should be, for these logits."""
        if self.activation == "none":
            return logits
        wide = logits.astype(np.float64)
        total = np.logaddexp(0, wide) if self.width == 1 else np.logaddexp.reduce(wide, axis=1, keepdims=True)
        return np.asarray(wide - total if self.activation == "log_softmax" else np.exp(wide - total))


def find_class_output(graph: GraphEditor, outputs: Mapping[str, Array], batch: int, chosen: str | None) -> ClassOutput:
    """`outputs` holds what the source gave for one batch."""
    name = _choose(graph, outputs, batch, chosen)
    scores = outputs[name].reshape(batch, -1)
    width = scores.shape[1]
    tensor = graph.upstream(name, COPIES | RESHAPES)
    last = graph.producers.get(tensor)
    activation = _ACTIVATIONS.get(last.op_type, "none") if last else "none"
    if activation == "sigmoid" and width > 1:
        raise ExportError(
            f"the model ends in a sigmoid over {width} outputs, so it is multi-label, and "
            f"{_ONE_CLASS_AN_IMAGE}; export one of its outputs as a binary model"
        )
    if activation != "sigmoid" and activation != "none" and width == 1:
        raise ExportError("the model ends in a softmax over one output, which is constant; use a sigmoid")

    tensor = graph.add("Cast", last.input[0] if last and activation != "none" else name, to=tensor_type("f"))
    if last and activation == "none" and _are_probabilities(graph, last, scores):
        # Probabilities with no Softmax node to cut off. Their logarithms are logits.
        tensor = graph.add("Log", graph.add("Max", tensor, graph.constant(1e-30, np.float32)))
        activation = "softmax"
    if "logits" in graph.producers:
        graph.rename("logits", "source_logits")
    logits = graph.add("Reshape", tensor, graph.constant([-1, width]), output=graph.fresh_name("logits"))
    return ClassOutput(name, logits, width, activation)


def _are_probabilities(graph: GraphEditor, last: onnx.NodeProto, scores: Array) -> bool:
    # A linear layer's outputs can add up to 1 only by chance.
    adds_bias = last.op_type == "Add" and any(name in graph.constants for name in last.input)
    if adds_bias or last.op_type in ("Gemm", "MatMul", "Conv") or scores.shape[1] == 1:
        return False
    return bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3))


def _choose(graph: GraphEditor, outputs: Mapping[str, Array], batch: int, chosen: str | None) -> str:
    shapes = ", ".join(f"{name} {list(getattr(value, 'shape', '?'))}" for name, value in outputs.items())
    if chosen is not None and chosen not in outputs:
        raise ExportError(f"the model has no output {chosen!r}; it has {shapes}")
    finds_boxes = any(node.op_type == "NonMaxSuppression" for node in graph.producers.values())
    if chosen is None and (finds_boxes or any(re.search("box", name, re.IGNORECASE) for name in outputs)):
        raise ExportError(f"the model is a detector (its outputs are {shapes}), and {_ONE_CLASS_AN_IMAGE}")
    names = [n for n, value in outputs.items() if chosen in (None, n) and _is_one_row_each(value, batch)]
    if not names:
        raise ExportError(
            f"no output is one row of float scores for each image (it has {shapes}): the model is a detector "
            f"or a segmenter, or gives only the class. {_ONE_CLASS_AN_IMAGE}, from their scores"
        )
    # Logits and their own softmax are one answer, not two.
    origins = {graph.upstream(name, COPIES | RESHAPES | {"Softmax", "LogSoftmax"}) for name in names}
    named = [name for name in names if re.search("logit|prob", name, re.IGNORECASE)]
    if len(origins) > 1 and len(named) != 1:
        raise ExportError(f"several outputs could be the class scores ({shapes}); choose one with --logits")
    return (named or names)[0]


def _is_one_row_each(value: object, batch: int) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or not value.size:
        return False
    if batch > 1 and value.shape[:1] != (batch,):
        return False
    return sum(size > 1 for size in value.shape[1 if batch > 1 else 0 :]) <= 1
