"""A `.pt2` program, or a function of the user's that builds a torch model."""

import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

import torch

from sufficio.errors import ExportError, first_line
from sufficio_export.options import ExportOptions
from sufficio_export.sources.checkpoints import load_weights, read_checkpoint
from sufficio_export.sources.source import SourceModel
from sufficio_export.sources.torch_onnx import as_function, module_to_onnx, quiet_torch, to_onnx


def load_program(path: Path, options: ExportOptions) -> SourceModel:
    try:
        with quiet_torch(), path.open("rb") as stream:
            program = torch.export.load(stream)
    except Exception as error:
        raise ExportError(
            f"{path} is not a program that this torch ({torch.__version__}) can load; save it with "
            "torch.export.save(torch.export.export(model.eval(), (images,)), FILE)"
        ) from error
    graph = to_onnx(program)
    source = SourceModel(path.name, graph)
    if run := as_function(program.module(), graph):
        source.original = lambda images: run(source.image.native(images))
    return source


def load_factory(spec: str, options: ExportOptions) -> SourceModel:
    size = options.preprocessing.size
    if size is None:
        raise ExportError("a factory does not say its input size; give it with --size N or --size HxW")
    module, _, function = spec.rpartition(":")
    try:
        model = reduce(getattr, function.split("."), _import(module))()
    except Exception as error:
        raise ExportError(
            f"cannot build the model from {spec}: {type(error).__name__}: {first_line(error)}. The module must "
            "be importable from here, and the factory must take no arguments"
        ) from error
    if not isinstance(model, torch.nn.Module):
        raise ExportError(f"{spec} returned a {type(model).__name__}; it must return a torch.nn.Module")
    if options.checkpoint:
        load_weights(model, read_checkpoint(options.checkpoint))
    convolutions = (layer.in_channels for layer in model.modules() if isinstance(layer, torch.nn.Conv2d))
    channels = next(convolutions, len(options.preprocessing.mean or "rgb"))
    graph, original = module_to_onnx(model, (1 if channels == 1 else 3, *size))
    return SourceModel(f"{Path(module).name}:{function}", graph, original=original, module=model)


def _import(module: str) -> Any:
    """Imports a dotted name from the working directory, or a file from its own."""
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).absolute().parent, Path(module).stem
    sys.path.insert(0, str(folder))
    return importlib.import_module(module)
