"""The shapes of a graph's last tensors, seen by running it: shape inference gives up on too many models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sufficio_export.graph.editor import Array, GraphEditor

# Enough for a head and a transformer block, without holding every activation of a large model.
_NODES_TRACED = 400


@dataclass(frozen=True)
class ShapeTrace:
    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, np.dtype[Any]]
    # Small integer tensors: axes, bounds and indices.
    integers: dict[str, list[int]]


def trace_tail(graph: GraphEditor, feeds: dict[str, Array], output: str) -> ShapeTrace:
    flowing = graph.dependents(next(iter(feeds)), output)
    nodes = [node for node in graph.ancestors([output]) if flowing.intersection(node.output)]
    names = dict.fromkeys(name for node in nodes[-_NODES_TRACED:] for name in (*node.input, *node.output))
    computed = [name for name in names if name in graph.producers]
    values = dict(zip(computed, graph.evaluate(feeds, computed), strict=True)) | feeds
    values |= {name: value for name in names if (value := graph.value(name)) is not None}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    return ShapeTrace(
        shapes={name: array.shape for name, array in arrays.items()},
        dtypes={name: array.dtype for name, array in arrays.items()},
        integers={n: a.ravel().tolist() for n, a in arrays.items() if a.dtype.kind == "i" and a.size <= 16},
    )
