"""Picks the output that holds a graph's class scores, or says why the model is no classifier."""

import re
from collections.abc import Mapping

import numpy as np

from sufficio.errors import ExportError
from sufficio_export.graph.editor import COPIES, RESHAPES, Array, GraphEditor, reads
from sufficio_export.graph.quantisation import written_out_quantisation

CLASSIFIERS_ONLY = "Sufficio audits classifiers of whole images"

# Once scores have passed through one of these, only a decision is left of them.
_DECISIONS = frozenset(
    {"ArgMax", "ArgMin", "TopK", "Hardmax", "Binarizer", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"}
)
# Logits and their own softmax are one answer, not two.
_SAME_ANSWER = COPIES | RESHAPES | {"Softmax", "LogSoftmax", "QLinearSoftmax", "QuantizeLinear", "DequantizeLinear"}
_KINDS_BY_TASK = {"detect": "a detector", "obb": "a detector", "segment": "a segmenter", "pose": "a pose estimator"}


def choose_output(
    graph: GraphEditor, image: str, outputs: Mapping[str, Array], batch: int, chosen: str | None, task: str = ""
) -> str:
    """`outputs` are those of one batch, and `task` is what the file's metadata calls the model's."""
    shapes = ", ".join(f"{name} {list(getattr(value, 'shape', '?'))}" for name, value in outputs.items())
    if chosen is not None and chosen not in outputs:
        raise ExportError(f"the model has no output {chosen!r}; it has {shapes}")
    if chosen is None and (kind := _KINDS_BY_TASK.get("detect" if _finds_boxes(graph, outputs) else task)):
        raise ExportError(
            f"the model is {kind} (its outputs are {shapes}), and {CLASSIFIERS_ONLY}. If an output does hold class "
            "scores, name it with --logits"
        )
    offered = {name: value for name, value in outputs.items() if chosen in (None, name)}
    rows = [name for name, value in offered.items() if _is_one_row_each(value, batch)]
    decided = {name: _decision_behind(graph, image, name) for name in rows}
    scores = [name for name in rows if offered[name].dtype.kind in "fiu" and decided[name] is None]
    names = [name for name in scores if offered[name].dtype.kind == "f"]
    # Integers that only round a float output, or a step on the way to one, are no rival to it.
    passed = {tensor for node in graph.ancestors(names) for tensor in node.output}
    names += [name for name in scores if name not in names and _before_rounding(graph, name) not in passed]
    if not names:
        raise ExportError(_why_no_scores(offered, decided, f"the output {chosen}" if chosen else "the model", shapes))
    named = [name for name in names if re.search("logit|prob", name, re.IGNORECASE)]
    if len({graph.upstream(name, _SAME_ANSWER) for name in names}) > 1 and len(named) != 1:
        raise ExportError(f"several outputs could be the class scores ({shapes}); choose one with --logits")
    return (named or names)[0]


def _before_rounding(graph: GraphEditor, name: str) -> str:
    found = written_out_quantisation(graph, name)
    return graph.upstream(found[1] if found else name, _SAME_ANSWER | {"Sigmoid", "Round"})


def _finds_boxes(graph: GraphEditor, outputs: Mapping[str, Array]) -> bool:
    if any(node.op_type == "NonMaxSuppression" for node in graph.producers.values()):
        return True
    # A classifier of cartons may well call its one row of scores `box_type`, or `boxes_or_bags`.
    return any(
        "box" in name.lower() and _are_boxes(name.lower(), value.shape)
        for name, value in outputs.items()
        if isinstance(value, np.ndarray)
    )


def _are_boxes(name: str, shape: tuple[int, ...]) -> bool:
    if name.endswith(("boxes", "bbox")) or (len(shape) > 2 and shape[-1] != 1):
        return True
    # Four sides, and perhaps a score and a class.
    return bool(re.search("boxes|bbox", name)) and len(shape) > 1 and 4 <= shape[1] <= 6


def _is_one_row_each(value: object, batch: int) -> bool:
    if not isinstance(value, np.ndarray) or not value.size or (batch > 1 and value.shape[:1] != (batch,)):
        return False
    return sum(size > 1 for size in value.shape[1 if batch > 1 else 0 :]) <= 1


def _decision_behind(graph: GraphEditor, image: str, output: str) -> str | None:
    """The operator that leaves only a decision in this output, or "" for a constant. None if scores reach it."""
    ranked = {graph.upstream(n.input[0], COPIES) for n in graph.producers.values() if n.op_type == "ArgMax"}
    graded, decision = {image}, ""
    for node in graph.ancestors([output]):
        if node.op_type in ("Shape", "Size") or not graded.intersection(reads(node)):
            continue
        # Beside the class, the largest score alone is its confidence.
        is_confidence = node.op_type == "ReduceMax" and graph.upstream(node.input[0], COPIES) in ranked
        is_last = node.output[0] == graph.upstream(output, COPIES | RESHAPES)
        if node.op_type in _DECISIONS or (is_confidence and is_last):
            decision = "ArgMax" if is_confidence else node.op_type
        elif node.op_type.endswith("Classifier"):
            decision = node.op_type
            graded.update(node.output[1:])
        else:
            graded.update(node.output)
    return None if output in graded else decision


def _why_no_scores(outputs: Mapping[str, Array], decided: Mapping[str, str | None], subject: str, shapes: str) -> str:
    arrays = [value for name, value in outputs.items() if isinstance(value, np.ndarray) and name not in decided]
    if any(value.ndim > 3 or (value.ndim == 3 and value.dtype.kind != "f") for value in arrays):
        gives = "a map for each image, as a segmenter or a backbone with no head does"
    elif arrays:
        gives = "many rows for each image, as a detector, a text recogniser or a backbone with no head does"
    elif "TopK" in decided.values():
        return (
            f"{subject} gives only its best classes, through TopK ({shapes}), and an audit needs every class's score; "
            "export it again without that step"
        )
    elif decided:
        step = next((f", through {op}" for op in decided.values() if op), "")
        return (
            f"{subject} gives only the class{step} ({shapes}), and an audit needs each class's score to measure a "
            "margin; export it again with the logits or the probabilities as an output"
        )
    else:
        return f"{subject} gives no tensor ({shapes}); export it with the scores as one row for each image"
    return f"{subject} gives {gives} ({shapes}), and {CLASSIFIERS_ONLY}, from one row of class scores for each"
