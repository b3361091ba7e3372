"""Picks the output that holds a graph's class scores, or says why the model is no classifier."""

import re
from collections.abc import Mapping

import numpy as np

from sufficio.errors import ExportError
from sufficio_export.graph.editor import COPIES, RESHAPES, Array, GraphEditor

CLASSIFIERS_ONLY = "Sufficio audits classifiers of whole images"


def choose_output(graph: GraphEditor, outputs: Mapping[str, Array], batch: int, chosen: str | None) -> str:
    shapes = ", ".join(f"{name} {list(getattr(value, 'shape', '?'))}" for name, value in outputs.items())
    if chosen is not None and chosen not in outputs:
        raise ExportError(f"the model has no output {chosen!r}; it has {shapes}")
    finds_boxes = any(node.op_type == "NonMaxSuppression" for node in graph.producers.values())
    if chosen is None and (finds_boxes or any(re.search("box", name, re.IGNORECASE) for name in outputs)):
        raise ExportError(f"the model is a detector (its outputs are {shapes}), and {CLASSIFIERS_ONLY}")
    names = [n for n, value in outputs.items() if chosen in (None, n) and _is_one_row_each(value, batch)]
    if not names:
        raise ExportError(
            f"no output is one row of float scores for each image (it has {shapes}): the model is a detector "
            f"or a segmenter, or gives only the class. {CLASSIFIERS_ONLY}, from their scores"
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
