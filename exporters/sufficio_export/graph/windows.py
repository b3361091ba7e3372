"""Makes a convolutional trunk compute only around the pixels that are not zero.

Far from them every activation is what it is for a blank image, which is stored. A convolution is linear, so within
a window it is `conv(x − blank x) + blank conv`, and its own zero padding then stands for the blank surroundings.
Each resolution has its own window, wider than the one before, since a pixel's influence spreads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import onnx

from sufficio.errors import ExportError
from sufficio_export.graph.editor import Array, GraphEditor, attribute

# The features that a window takes in beyond the pixels' bounding box, by the pixels from one feature to the next.
Context = Callable[[int], float]
_SPATIAL_AXES = (2, 3)


@dataclass(frozen=True)
class _Window:
    """A box of pixels, as the names of tensors that hold its first row and column, and those just past its last."""

    start: str
    stop: str


def in_windows(trunk: onnx.ModelProto, layer: str, blank: Array, context: Context) -> onnx.ModelProto:
    """Rewrites a trunk to compute only in windows around the pixels that are not zero. It takes batches of one."""
    graph, image = GraphEditor(trunk), trunk.graph.input[0].name
    waists = list(graph.bottlenecks(image, layer))[::-1]
    convolutions = [node for node in graph.ancestors([layer]) if node.op_type == "Conv" and _has_padding(node)]
    wanted = list({*waists, *(name for node in convolutions for name in (node.input[0], node.output[0]))} - {image})
    rewriter = _WindowRewriter(
        graph, image, dict(zip(wanted, graph.evaluate({image: blank}, wanted), strict=True)), blank
    )
    # A stage ends with the last tensor of its resolution through which everything flows.
    ends = {stride: name for name in waists if (stride := rewriter.stride(name)) and name != image}
    if not ends:
        raise ExportError("its feature maps do not tile the image")
    if sorted(ends, key=lambda stride: waists.index(ends[stride])) != sorted(ends):
        raise ExportError("its feature maps grow again")
    rewriter.rewrite(sorted(ends.items()), context)
    return graph.extract(trunk.graph.input, trunk.graph.output)


def _has_padding(node: onnx.NodeProto) -> bool:
    return any(attribute(node, "pads", ())) or attribute(node, "auto_pad", b"").startswith(b"SAME")


class _WindowRewriter:
    def __init__(self, graph: GraphEditor, image: str, blanks: dict[str, Array], blank: Array) -> None:
        self._graph, self._image, self._blanks = graph, image, blanks | {image: blank}
        self._size = blank.shape[2:]
        self._whole = _Window(graph.constant([0, 0]), graph.constant(self._size))

    def stride(self, name: str) -> int | None:
        sides = self._blanks[name].shape[2:]
        stride = self._size[0] // sides[0] if len(sides) == 2 else 0
        return stride if stride and self._size == (sides[0] * stride, sides[1] * stride) else None

    def rewrite(self, ends: list[tuple[int, str]], context: Context) -> None:
        graph, names = self._graph, [self._image, *(name for _, name in ends)]
        stages = [graph.ancestors([last], stop_at=[first]) for first, last in pairwise(names)]
        box, window = self._bounding_box(), self._whole
        for (stride, _), first, nodes in zip(ends, names, stages, strict=False):
            earlier, window = window, self._around(box, stride, round(context(stride) * stride))
            entry = self._cut(first, window, 1) if first == self._image else self._widen(first, earlier, window)
            for node in nodes:
                source = node.input[0] if node.input else ""
                node.input[:] = [entry if name == first else name for name in node.input]
                if node.op_type == "Conv" and _has_padding(node) and self.stride(source):
                    self._on_difference(node, source, window)
        last = names[-1]
        inner = graph.fresh_name("windowed")
        self._hand_over(last, inner)
        self._blanks[inner] = self._blanks[last]
        graph.add("Identity", self._widen(inner, window, self._whole), output=last)

    def _bounding_box(self) -> _Window:
        graph = self._graph
        strengths = graph.add("Abs", self._image)
        firsts, lasts = [], []
        for axis in _SPATIAL_AXES:
            others = graph.constant([other for other in range(4) if other != axis])
            used = graph.add("Sign", graph.add("ReduceSum", strengths, others, keepdims=0))
            firsts.append(graph.add("ArgMax", used))
            lasts.append(graph.add("ArgMax", used, select_last_index=1))
        stop = graph.add("Add", graph.add("Concat", *lasts, axis=0), graph.constant(1))
        return _Window(graph.add("Concat", *firsts, axis=0), stop)

    def _around(self, box: _Window, stride: int, context: int) -> _Window:
        """The box with so many pixels of context, out to whole features, and within the image."""
        graph = self._graph

        def edge(pixel: str, shift: int) -> str:
            moved = graph.add("Max", graph.add("Add", pixel, graph.constant(shift)), self._whole.start)
            return graph.add(
                "Min", graph.add("Mul", self._in_features(moved, stride), graph.constant(stride)), self._whole.stop
            )

        return _Window(edge(box.start, stride // 2 - context), edge(box.stop, stride // 2 + context))

    def _on_difference(self, node: onnx.NodeProto, source: str, window: _Window) -> None:
        graph, result = self._graph, node.output[0]
        if source != self._image:
            node.input[0] = self._add_blank(node.input[0], -self._blanks[source], window)
        del node.input[2:]
        difference = graph.fresh_name("difference")
        self._hand_over(result, difference)
        graph.add("Identity", self._add_blank(difference, self._blanks[result], window), output=result)

    def _widen(self, name: str, narrow: _Window, wide: _Window) -> str:
        graph, blank = self._graph, self._blanks[name]
        stride, none = self._size[0] // blank.shape[2], self._whole.start
        before, after = graph.add("Sub", narrow.start, wide.start), graph.add("Sub", wide.stop, narrow.stop)
        pads = self._in_features(graph.add("Concat", none, before, none, after, axis=0), stride)
        return self._add_blank(graph.add("Pad", self._add_blank(name, -blank, narrow), pads), blank, wide)

    def _add_blank(self, name: str, blank: Array, window: _Window) -> str:
        # With its channels last, a window is a few long runs to copy, and the int8 kernels want that layout.
        stored = self._graph.constant(blank.transpose(0, 2, 3, 1), np.float32)
        piece = self._cut(stored, window, self._size[0] // blank.shape[2], axes=(1, 2))
        return self._graph.add("Add", name, self._graph.add("Transpose", piece, perm=[0, 3, 1, 2]))

    def _cut(self, name: str, window: _Window, stride: int, axes: tuple[int, int] = _SPATIAL_AXES) -> str:
        start, stop = (self._in_features(edge, stride) for edge in (window.start, window.stop))
        return self._graph.add("Slice", name, start, stop, self._graph.constant(axes))

    def _in_features(self, pixels: str, stride: int) -> str:
        return self._graph.add("Div", pixels, self._graph.constant(stride))

    def _hand_over(self, name: str, new: str) -> None:
        """The node that made `name` makes `new`, and its readers wait for another to make `name`."""
        node = self._graph.producers[new] = self._graph.producers.pop(name)
        node.output[0] = new
