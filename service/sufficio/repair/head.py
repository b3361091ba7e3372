"""A bundle's last linear layer: read from its ONNX graph, and written into a copy."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from sufficio.audit.decision import DecisionRule
from sufficio.audit.probes import Floats, Mask
from sufficio.bundle.manifest import Head, Manifest
from sufficio.bundle.reading import MODEL_FILE, Bundle
from sufficio.errors import BundleError, first_line
from sufficio_export.graph.editor import COPIES, RESHAPES, GraphEditor

Indices = NDArray[np.intp]

_ROWS_AT_ONCE = 8192
_BIAS = "sufficio_head_bias"
_WEIGHT = "sufficio_head_weight"


@dataclass(frozen=True, eq=False)
class LinearHead:
    """A classifier's last layer: a weight of outputs × embedding, and a bias. A binary one may have one output."""

    weight: Floats
    bias: Floats
    rule: DecisionRule = field(default_factory=DecisionRule)

    @property
    def classes(self) -> int:
        return max(len(self.bias), 2)

    def logits(self, embeddings: Floats) -> Floats:
        return embeddings @ self.weight.T + self.bias

    def scores(self, embeddings: Floats) -> Floats:
        """Each row's score for each class, of which the largest is predicted."""
        logits = self.logits(embeddings)
        per_class = np.hstack([np.zeros_like(logits), logits]) if len(self.bias) == 1 else logits
        return per_class + self.rule.offsets(self.classes).astype(np.float32)

    def evaluate(self, embeddings: Floats, classes: Indices) -> "HeadEvaluation":
        parts = []
        for start in range(0, len(classes), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            scores, own = self.scores(embeddings[rows]), (np.arange(len(classes[rows])), classes[rows])
            predicted, given = scores.argmax(axis=1), scores[own]
            scores[own] = -np.inf
            parts.append((given - scores.max(axis=1), scores.argmax(axis=1), predicted == classes[rows]))
        return HeadEvaluation(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class HeadEvaluation:
    """How a head does on each row: the true class's lead over its best rival, that rival, and whether it is right."""

    leads: Floats
    rivals: Indices
    is_right: Mask


def read_head(bundle: Bundle) -> tuple[LinearHead, bytes]:
    """Reads a bundle's head, and a hash of all that the head's input depends on, which a repair does not change."""
    manifest, file = bundle.manifest, bundle.folder / MODEL_FILE
    names = manifest.graph.head
    if manifest.remote:
        raise BundleError(f"{bundle.name} stays on another server; export the model's own file to repair it")
    if names is None or manifest.graph.embedding is None:
        raise BundleError(
            f"{bundle.name} does not end in a plain linear layer, so there is no head to refit. If it was exported "
            "with --precision, repair the fp32 export; otherwise train the model again, and export that"
        )
    graph = GraphEditor(_load(file))
    weight = graph.value(names.weight)
    bias = graph.value(names.bias) if names.bias else np.zeros(1)
    if weight is None or bias is None:
        raise BundleError(f"{file} lacks the head that its manifest names; export the model again")
    weight = (weight.reshape(len(weight), -1) if names.layout == "classes_first" else weight.T).astype(np.float32)
    bias = np.broadcast_to(bias.ravel(), len(weight)).astype(np.float32)
    trunk = graph.extract([], [onnx.ValueInfoProto(name=manifest.graph.embedding)]).SerializeToString()
    return LinearHead(weight, bias, DecisionRule(manifest.threshold)), hashlib.sha256(trunk).digest()


def write_head(source: Path, destination: Path, manifest: Manifest, head: LinearHead) -> Head:
    """Copies a model or its proxy with another head, and returns that head's names.

    An exporter may have merged the head's tensors with equal ones in the trunk, so the new ones get their own names.
    """
    model, old = _load(source), manifest.graph.head
    assert old is not None
    assert manifest.graph.embedding is not None
    graph = GraphEditor(model)
    stored = graph.value(old.weight)
    if stored is None:
        raise BundleError(f"{source} lacks the head that its manifest names; export the model again")
    trunk = {node.output[0] for node in graph.ancestors([manifest.graph.embedding])}
    weight = head.weight if old.layout == "classes_first" else head.weight.T
    weight_name = graph.constant(weight.reshape(stored.shape), stored.dtype, _WEIGHT)
    bias_name = graph.constant(head.bias, stored.dtype, _BIAS)
    # Grad-CAM's backward pass reads the weight too, or a transposed copy of it.
    for node in (node for node in graph.producers.values() if node.output[0] not in trunk):
        if old.weight in node.input:
            node.input[:] = [weight_name if name == old.weight else name for name in node.input]
        elif node.op_type == "MatMul" and np.array_equal(np.asarray(graph.value(node.input[1])), stored.T):
            node.input[1] = graph.constant(weight.T, stored.dtype, _WEIGHT)
    last = graph.producers[graph.upstream(manifest.graph.logits, COPIES | RESHAPES)]
    if last.op_type == "Add":
        last.input[list(last.input).index(old.bias or "")] = bias_name
    elif last.op_type == "MatMul":
        result = last.output[0]
        last.output[0] = graph.fresh_name("sufficio_product")
        graph.producers[last.output[0]] = last
        graph.add("Add", last.output[0], bias_name, output=result)
    else:
        last.input[2:] = [bias_name]
    destination.write_bytes(graph.extract(model.graph.input, model.graph.output).SerializeToString())
    return Head(weight=weight_name, bias=bias_name, layout=old.layout)


def _load(file: Path) -> onnx.ModelProto:
    try:
        return onnx.load(file)
    except Exception as error:
        raise BundleError(f"{file} cannot be read: {first_line(error)}. Copy the whole bundle") from error
