"""Turns a torch model into a plain ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import onnx
import torch

from sufficio.errors import ExportError, first_line
from sufficio_export.graph.editor import Array
from sufficio_export.graph.output_choice import CLASSIFIERS_ONLY
from sufficio_export.sources.source import check_weight_bytes

# The last opset in which attention is written out in plain operators, which Grad-CAM must see inside.
_OPSET = 20


class ScoresOnly(torch.nn.Module):
    """Returns the `logits` of a model that gives a dictionary or an output object."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> Any:
        output = self.model(image)
        if isinstance(output, Mapping) and "logits" in output and not any("box" in key for key in output):
            return output["logits"]
        return output


@contextmanager
def quiet_torch() -> Iterator[None]:
    """Silences warnings and logs: torch's exporter warns about its internals, which a user can do nothing about."""
    previous = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)


def module_to_onnx(
    model: torch.nn.Module, shape: tuple[int, int, int]
) -> tuple[onnx.ModelProto, Callable[[Array], Array] | None]:
    """Returns the graph, and the torch model as a function to check it against."""
    check_weight_bytes(4 * sum(parameter.numel() for parameter in model.parameters()))
    wrapped = ScoresOnly(model).float().cpu().eval()
    # With an example of one image, torch would freeze the batch size.
    example = torch.zeros(2, *shape)
    try:
        with torch.no_grad():
            output = wrapped(example)
    except Exception as error:
        raise ExportError(
            f"the model fails on a batch of shape {list(example.shape)}: {first_line(error)}. Check --size"
        ) from error
    if _holds_boxes(output):
        raise ExportError(f"the model is a detector, and {CLASSIFIERS_ONLY}")
    graph = to_onnx(wrapped, args=(example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    return graph, as_function(wrapped, graph)


def to_onnx(model: torch.nn.Module | torch.export.ExportedProgram, **arguments: Any) -> onnx.ModelProto:
    try:
        with quiet_torch():
            program = torch.onnx.export(
                model, input_names=["image"], opset_version=_OPSET, dynamo=True, verbose=False, **arguments
            )
    except ModuleNotFoundError:
        raise
    except Exception as error:
        raise ExportError(
            f"torch cannot export the model: {first_line(error.__cause__ or error)}. If you can export it to "
            "ONNX another way, give that file"
        ) from error
    if program is None:
        raise ExportError("torch's exporter gave no graph; upgrade torch")
    graph: onnx.ModelProto = program.model_proto
    for index, output in enumerate(graph.graph.output):
        graph.graph.node.append(onnx.helper.make_node("Identity", [output.name], [f"output_{index}"]))
        output.name = f"output_{index}"
    return graph


def as_function(model: torch.nn.Module, graph: onnx.ModelProto) -> Callable[[Array], Array] | None:
    """A torch model as a function of arrays. None if it has several outputs: its unedited graph then stands in."""

    def run(images: Array) -> Array:
        with torch.no_grad():
            (scores,) = torch.utils._pytree.tree_leaves(model(torch.from_numpy(images)))
        result: Array = scores.numpy()
        return result

    return run if len(graph.graph.output) == 1 else None


def _holds_boxes(output: Any) -> bool:
    first = output[0] if isinstance(output, list | tuple) and output else output
    return isinstance(first, Mapping) and any("box" in str(key) for key in first)
