"""Runs an ONNX graph in torch, in a form that a CUDA graph can capture.

What depends only on weights and shapes is worked out on the host, the first time that a shape is seen. Later runs only
launch kernels: they neither read the device's values nor copy to it.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper

from sufficio.errors import SetupError
from sufficio.runtime.device.torch_layers import LAYERS
from sufficio.runtime.device.torch_operators import OPERATORS, Operator

_KNOWN = OPERATORS | LAYERS
_INSTEAD = "use another --backend"


@dataclass(frozen=True)
class _Node:
    op: str
    function: Callable[..., Any]
    on_host: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def call(self, arguments: list[Any]) -> dict[str, torch.Tensor]:
        result = self.function(*arguments)
        return dict(zip(self.outputs, result if isinstance(result, tuple) else (result,), strict=True))


@dataclass(frozen=True)
class _Step:
    """One node's call in a planned run. `finished` names the values that are not read again.

    An argument is a constant, or the name of a value on the device.
    """

    node: _Node
    arguments: list[Any]
    finished: list[str]

    def run(self, values: dict[str, torch.Tensor]) -> None:
        values.update(self.node.call([values[a] if isinstance(a, str) else a for a in self.arguments]))
        for name in self.finished:
            del values[name]


class TorchProgram:
    def __init__(self, model: onnx.ModelProto, device: torch.device) -> None:
        graph = model.graph
        if lacking := sorted({_name(node) for node in graph.node} - _KNOWN.keys()):
            raise SetupError(f"the torch backends lack the ONNX operator {', '.join(lacking)}; {_INSTEAD}")
        self._device, self._outputs = device, [output.name for output in graph.output]
        self._nodes: list[_Node] = []
        known = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
        for node in map(_read, graph.node):
            if all(name in known for name in node.inputs if name):
                known.update(_fold(node, known))
            else:
                self._nodes.append(node)
        self._last_reader = {name: node for node in self._nodes for name in node.inputs}
        self._constants = {name: known[name] for name in (*self._last_reader, *self._outputs) if name in known}
        # Every batch size shares the weights.
        self._weights = {name: constant.to(device) for name, constant in self._constants.items()}
        self._plans: dict[tuple[torch.Size, ...], list[_Step]] = {}

    @torch.no_grad()
    def run(self, feeds: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        values, shapes = dict(feeds), tuple(feed.shape for feed in feeds.values())
        if shapes in self._plans:
            for step in self._plans[shapes]:
                step.run(values)
        else:
            self._plans[shapes] = self._run_and_plan(values)
        return {name: values[name] for name in self._outputs}

    def _run_and_plan(self, values: dict[str, torch.Tensor]) -> list[_Step]:
        known, steps = dict(self._constants), []
        for node in self._nodes:
            live = [name for name in dict.fromkeys(node.inputs) if name in values]
            finished = [name for name in live if self._last_reader[name] is node and name not in self._outputs]
            if node.op == "Shape" and live:
                known.update(node.call([values[live[0]]]))
            elif not live and not set(node.outputs) & set(self._outputs):
                known.update(_fold(node, known))
            else:
                arguments = [self._argument(node, index, known) for index in range(len(node.inputs))]
                steps.append(_Step(node, arguments, finished))
                steps[-1].run(values)
        return steps

    def _argument(self, node: _Node, index: int, known: dict[str, torch.Tensor]) -> Any:
        name = node.inputs[index]
        if not name:
            return None
        if index in node.on_host:
            if name not in known:
                raise SetupError(
                    f"a {node.op} depends on the image for its shape, which torch cannot capture; {_INSTEAD}"
                )
            return known[name].tolist()
        if name in self._weights:
            return self._weights[name]
        return known[name].to(self._device) if name in known else name


def _fold(node: _Node, known: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    tensors = [known.get(name) for name in node.inputs]
    return node.call([t.tolist() if t is not None and i in node.on_host else t for i, t in enumerate(tensors)])


def _name(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")


def _read(node: onnx.NodeProto) -> _Node:
    operator: Operator = _KNOWN[node.op_type]
    attributes = {attribute.name: _plain(helper.get_attribute_value(attribute)) for attribute in node.attribute}
    outputs = tuple(name for name in node.output if name)
    if node.op_type == "Split":
        attributes["num_outputs"] = len(outputs)
    elif len(outputs) > 1:
        raise SetupError(f"the torch backends give only the first output of {node.op_type}; {_INSTEAD}")
    if unknown := sorted(attributes.keys() - inspect.signature(operator.function).parameters.keys()):
        raise SetupError(f"the torch backends lack the attribute {unknown[0]} of {node.op_type}; {_INSTEAD}")
    return _Node(node.op_type, partial(operator.function, **attributes), operator.on_host, tuple(node.input), outputs)


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return _tensor(value)
    return value.decode() if isinstance(value, bytes) else value


def _tensor(tensor: onnx.TensorProto) -> torch.Tensor:
    try:
        return torch.from_numpy(numpy_helper.to_array(tensor).copy())
    except TypeError as error:
        kind = onnx.TensorProto.DataType.Name(tensor.data_type)
        raise SetupError(f"the torch backends cannot hold a {kind} tensor; {_INSTEAD}") from error
