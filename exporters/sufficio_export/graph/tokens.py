"""Makes a vision transformer compute only the tokens that show a pixel, and a few that stand in for the blank ones.

Blank tokens cannot simply keep their stored values, since they attend to the rest and pass on what they gather. So they
are grouped by how they behave in a blank image, and one of each group is computed. Wherever attention reads the others,
each has its stored value, moved by as much as its stand-in's has moved.
"""

import copy

import numpy as np
import onnx
from scipy.cluster.hierarchy import fcluster, linkage

from sufficio.bundle.manifest import Graph
from sufficio.errors import ExportError
from sufficio_export.graph.editor import Array, GraphEditor, tensor_type

# With fewer, ViT-B/16's margins strayed half as far again. More gained nothing.
_GROUPS = 12
_LEAST_CHANGE = 1e-4
_ELEMENTWISE = frozenset({"Add", "Sub", "Mul", "Div", "Where", "Cast", "Identity", "Dropout"})
_FLOAT, _INTEGER = tensor_type(np.float32), tensor_type(np.int64)


def on_kept_tokens(model: onnx.ModelProto, names: Graph, blank: Array) -> onnx.ModelProto:
    """Rewrites a model, for batches of one. Its map is level, since Grad-CAM would cost as much as all the rest."""
    assert names.grad_cam is not None
    graph, grad_cam = GraphEditor(copy.deepcopy(model)), names.grad_cam
    (level_map,) = map(np.zeros_like, graph.evaluate({names.input: blank}, [grad_cam.output]))
    _TokenRewriter(graph, names.input, names.logits, blank, level_map.size).rewrite()
    # ONNX Runtime refuses an optional input that nothing reads, so the map reads those that steer it.
    steering = (graph.add("ReduceSum", name) for name in (grad_cam.offsets_input, grad_cam.contrast_input))
    graph.add("Mul", graph.constant(level_map, np.float32), graph.add("Add", *steering), output=grad_cam.output)
    return graph.extract(model.graph.input, model.graph.output)


class _TokenRewriter:
    def __init__(self, graph: GraphEditor, image: str, logits: str, blank: Array, patches: int) -> None:
        self._graph, self._flowing = graph, graph.dependents(image, logits)
        nodes = graph.ancestors([logits])
        made = [name for node in nodes for name in node.output if name]
        self._blanks = dict(zip(made, graph.evaluate({image: blank}, made), strict=True))
        attention = next((node for node in nodes if node.op_type == "Softmax"), None)
        if attention is None:
            raise ExportError("it has no attention")
        self._count, self._patches = self._blanks[attention.output[0]].shape[-1], patches
        waists = [name for name in graph.bottlenecks(image, logits) if self._is_row_of_tokens(name)][::-1]
        before_attention = {name for node in graph.ancestors(attention.input) for name in node.output}
        entries = [name for name in waists if name in before_attention]
        if self._count < patches or not entries or entries[-1] == waists[-1]:
            raise ExportError("its attention is not over one row of tokens")
        self._waists = waists[len(entries) - 1 :]

    def rewrite(self) -> None:
        graph, entry, last = self._graph, self._waists[0], self._waists[-1]
        body = [node for node in graph.ancestors([last], stop_at=[entry]) if node.output[0] in self._flowing]
        self._choose_tokens(entry)
        chosen = graph.add("Gather", entry, self._chosen, axis=1)
        for node in body:
            if node.op_type == "MatMul" and self._is_square(node.output[0]):
                node.input[1] = self._for_every_key(node.input[1])
            elif node.op_type == "MatMul" and self._is_square(node.input[0]):
                node.input[1] = self._for_every_token(node.input[1], self._blanks[node.input[1]])
            elif node.op_type == "Reshape":
                node.input[1] = self._shape_for_fewer_tokens(node.output[0])
            elif node.op_type in _ELEMENTWISE:
                node.input[:] = map(self._rows_of_chosen_tokens, node.input)
            node.input[:] = [chosen if name == entry else name for name in node.input]
        maker = graph.producers.pop(last)
        maker.output[0] = graph.fresh_name("chosen_tokens")
        graph.producers[maker.output[0]] = maker
        graph.add("Identity", self._for_every_token(maker.output[0], self._blanks[last]), output=last)

    def _choose_tokens(self, entry: str) -> None:
        """Sets the tokens to compute, the one that stands for each token, and that one's place among those computed."""
        graph, add = self._graph, self._graph.add
        groups, closeness = self._groups()
        change = add("Abs", add("Sub", entry, graph.constant(self._blanks[entry], np.float32)))
        change = add("ReduceSum", change, graph.constant([0, 2]), keepdims=0)
        is_blank = add(
            "Less", change, graph.constant(_LEAST_CHANGE * np.abs(self._blanks[entry][0]).sum(1) + 1e-9, np.float32)
        )
        candidates = add("Mul", graph.constant(closeness, np.float32), add("Cast", is_blank, to=_FLOAT))
        stand_ins = add("Gather", add("ArgMax", candidates, axis=1, keepdims=0), graph.constant(groups))
        every = graph.constant(np.arange(self._count))
        self._owners = add("Where", is_blank, stand_ins, every)
        is_chosen = add("Cast", add("Equal", self._owners, every), to=_INTEGER)
        self._chosen = add("Reshape", add("NonZero", is_chosen), graph.constant([-1]))
        self._places = add("Gather", add("CumSum", is_chosen, graph.constant(0), exclusive=1), self._owners)

    def _groups(self) -> tuple[Array, Array]:
        """Each token's group, and for each group how near each of its own tokens is to its middle, above zero."""
        layers = [self._blanks[name][0].astype(np.float64) for name in self._waists]
        behaviour = np.hstack([layer / (np.median(np.linalg.norm(layer, axis=1)) or 1) for layer in layers])
        groups = fcluster(linkage(behaviour, "ward"), _GROUPS, "maxclust")
        # The class token looks blank in every image, as any other before the patches does, and is always computed.
        leading = self._count - self._patches
        groups[:leading] = -1 - np.arange(leading)
        groups = np.unique(groups, return_inverse=True)[1]
        closeness = np.zeros((groups.max() + 1, self._count))
        for group, row in enumerate(closeness):
            own = behaviour[groups == group]
            row[groups == group] = 1 + np.argsort(
                np.argsort(-np.square(own - own.mean(0)).sum(1).round(6), kind="stable")
            )
        return groups, closeness

    def _for_every_token(self, name: str, blank: Array) -> str:
        """Widens a tensor whose rows are the computed tokens to all of them."""
        add, stored = self._graph.add, self._graph.constant(blank, np.float32)
        moved = add("Sub", name, add("Gather", stored, self._chosen, axis=-2))
        return add("Add", stored, add("Gather", moved, self._places, axis=-2))

    def _for_every_key(self, name: str) -> str:
        """As `_for_every_token`, for a tensor with its tokens in columns, which are slow to gather."""
        blank, add = self._blanks[name], self._graph.add
        turn = [*range(blank.ndim - 2), blank.ndim - 1, blank.ndim - 2]
        return add(
            "Transpose", self._for_every_token(add("Transpose", name, perm=turn), blank.transpose(turn)), perm=turn
        )

    def _shape_for_fewer_tokens(self, name: str) -> str:
        shape = list(self._blanks[name].shape)
        if self._count in shape:
            # In attention's scores the rows are fewer, and the columns are not.
            shape[shape.index(self._count)] = -1
        return self._graph.constant(shape)

    def _rows_of_chosen_tokens(self, name: str) -> str:
        """Cuts down a mask or a bias that has a row for each token, whatever the image."""
        value = None if name in self._flowing else self._blanks.get(name, self._graph.value(name))
        if value is None or value.shape[-2:-1] != (self._count,):
            return name
        return self._graph.add("Gather", self._graph.constant(value, value.dtype), self._chosen, axis=-2)

    def _is_square(self, name: str) -> bool:
        return name in self._blanks and self._blanks[name].shape[-2:] == (self._count, self._count)

    def _is_row_of_tokens(self, name: str) -> bool:
        return name in self._blanks and self._blanks[name].ndim == 3 and self._blanks[name].shape[1] == self._count
