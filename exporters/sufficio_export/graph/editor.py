"""An ONNX graph that can be searched, extended, cut and run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, inliner, numpy_helper

from sufficio.errors import ExportError, first_line
from sufficio.runtime.sessions import open_session

Array = NDArray[Any]

# From this opset on, every operator that we add has one signature.
MODERN_OPSET = 13
RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
COPIES = frozenset({"Identity", "Cast", "Dropout"})


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def tensor_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, with those that its branches and loop bodies take from outside."""
    names = [name for name in node.input if name]
    for body in (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH):
        names += [name for inner in body.node for name in reads(inner)] + [out.name for out in body.output]
    return names


class GraphEditor:
    """Edits an ONNX graph, only ever by adding nodes. `extract` leaves out those that its outputs do not need."""

    def __init__(self, model: onnx.ModelProto) -> None:
        if model.functions:
            model = inliner.inline_local_functions(model)
        self.opset, self.inputs = opset_of(model), model.graph.input
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.producers: dict[str, onnx.NodeProto] = {}
        self._model = model
        self._taken = {value.name for value in model.graph.input} | set(self.constants)
        for node in model.graph.node:
            self._taken.update(node.output)
            self.producers.update((name, node) for name in node.output if name)
        for node in self.ancestors(list(self.producers)):
            self._fold(node)

    def fresh_name(self, hint: str) -> str:
        name = hint if hint not in self._taken else f"{hint}_{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def constant(self, value: Any, dtype: DTypeLike = np.int64, name: str = "sufficio_constant") -> str:
        name = self.fresh_name(name)
        self.constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def add(self, op: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or self.fresh_name(f"sufficio_{op.lower()}")
        self.producers[output] = helper.make_node(op, inputs, [output], **attributes)
        return output

    def value(self, name: str) -> Array | None:
        return numpy_helper.to_array(self.constants[name]) if name in self.constants else None

    def rename(self, old: str, hint: str) -> str:
        """Gives a node's output another name, so that its own is free."""
        new = self.fresh_name(hint)
        self.producers[new] = self.producers.pop(old)
        for node in self.producers.values():
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]
        self._taken.discard(old)
        return new

    def upstream(self, name: str, through: Iterable[str]) -> str:
        """Follows a tensor back through operators of the given types."""
        skipped = set(through)
        while name in self.producers and self.producers[name].op_type in skipped:
            name = self.producers[name].input[0]
        return name

    def ancestors(self, outputs: Iterable[str], stop_at: Iterable[str] = ()) -> list[onnx.NodeProto]:
        """The nodes that the outputs need, each after those that it reads from."""
        sorter: TopologicalSorter[str] = TopologicalSorter()
        seen, pending = set(stop_at), list(outputs)
        needed = set()
        while pending:
            name = pending.pop()
            if name not in seen and name in self.producers:
                needed.add(name)
                sorter.add(name, *reads(self.producers[name]))
                pending += reads(self.producers[name])
            seen.add(name)
        nodes = (self.producers[name] for name in sorter.static_order() if name in needed)
        return list({id(node): node for node in nodes}.values())

    def dependents(self, source: str, output: str) -> set[str]:
        """The tensors before `output` whose values, and not just shapes, depend on `source`."""
        found = {source}
        for node in self.ancestors([output], stop_at=[source]):
            if node.op_type not in ("Shape", "Size") and found.intersection(reads(node)):
                found.update(node.output)
        return found

    def bottlenecks(self, source: str, output: str) -> Iterator[str]:
        """The tensors through which all of `source` must flow to reach `output`, the last first."""
        flowing = self.dependents(source, output)
        frontier = {output}
        for node in reversed(self.ancestors([output])):
            if frontier.intersection(node.output):
                frontier = frontier.difference(node.output) | flowing.intersection(reads(node))
                if len(frontier) == 1:
                    yield next(iter(frontier))

    def extract(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        nodes = self.ancestors([out.name for out in outputs], stop_at=[value.name for value in inputs])
        used = dict.fromkeys([name for node in nodes for name in reads(node)] + [out.name for out in outputs])
        model = onnx.ModelProto(producer_name="sufficio", opset_import=self._model.opset_import)
        # Version 4 is the first in which an initializer need not be an input.
        model.ir_version = max(4, self._model.ir_version)
        model.graph.name = "sufficio"
        model.graph.node.extend(nodes)
        model.graph.input.extend(inputs)
        model.graph.output.extend(outputs)
        model.graph.initializer.extend(self.constants[name] for name in used if name in self.constants)
        # Exporters leave stack traces here, which would leak paths and change the model's version.
        for item in (*model.graph.node, *model.graph.initializer):
            item.ClearField("metadata_props")
            item.ClearField("doc_string")
        return model

    def evaluate(self, feeds: Mapping[str, Array], outputs: Sequence[str], *, optimise: bool = False) -> list[Array]:
        """Runs the graph from any tensors to any others. With `optimise`, it rounds as a served model does."""
        inputs = [helper.make_tensor_value_info(n, tensor_type(a.dtype), a.shape) for n, a in feeds.items()]
        model = self.extract(inputs, [onnx.ValueInfoProto(name=name) for name in outputs])
        session = open_session(model.SerializeToString(), threads=1, optimise=optimise)
        try:
            return list(session.run(list(outputs), dict(feeds)))
        except Exception as error:
            raise ExportError(f"the model fails to run: {first_line(error)}") from error

    def _fold(self, node: onnx.NodeProto) -> None:
        """Makes weights that hide behind a node into initializers, where the head can point to them."""
        if node.op_type == "Constant" and (tensor := attribute(node, "value")) is not None:
            value = numpy_helper.to_array(tensor)
        elif node.op_type in ("Identity", "Transpose") and node.input[0] in self.constants:
            value = numpy_helper.to_array(self.constants[node.input[0]])
            if node.op_type == "Transpose":
                value = value.transpose(attribute(node, "perm"))
        else:
            return
        del self.producers[node.output[0]]
        self.constants[node.output[0]] = numpy_helper.from_array(value, node.output[0])


def opset_of(model: onnx.ModelProto) -> int:
    return next((int(o.version) for o in model.opset_import if o.domain in ("", "ai.onnx")), MODERN_OPSET)
