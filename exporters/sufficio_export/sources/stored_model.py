"""A model's file at an s3://, gs:// or https:// URL."""

from pathlib import Path

import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from sufficio.errors import ExportError, needing
from sufficio.stores.model_files import local_file
from sufficio.urls import without_secrets
from sufficio_export.options import ExportOptions
from sufficio_export.sources.environment import with_variables
from sufficio_export.sources.onnx_file import load_onnx
from sufficio_export.sources.source import SourceModel

_WEIGHTS_ALONE = (".pt", ".pth", ".ckpt", ".safetensors")


def load_stored(url: str, options: ExportOptions) -> SourceModel:
    shown = without_secrets(url)
    if shown.lower().endswith(_WEIGHTS_ALONE):
        raise ExportError(
            f"{shown} holds weights alone; give it as --checkpoint, beside a source that builds the model"
        )
    return load_downloaded(local_file(url, external_data_of), shown, options)


def load_downloaded(file: Path, origin: str, options: ExportOptions) -> SourceModel:
    """Loads a .pt2 program, or else an ONNX file. The manifest and any error name `origin` in its place."""
    try:
        source = _load_program(file, options) if file.suffix.lower() == ".pt2" else load_onnx(file)
    except ExportError as error:
        raise ExportError(str(error).replace(str(file), origin)) from None
    source.description = origin
    return source


def external_data_of(file: Path) -> set[str]:
    """The files in which an ONNX model keeps its weights. What is no such model has none, and is refused later."""
    try:
        graph = onnx.load_model_from_string(file.read_bytes()).graph
    except Exception:
        return set()
    return {ExternalDataInfo(tensor).location for tensor in _tensors(graph) if uses_external_data(tensor)}


def _tensors(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    tensors = list(graph.initializer)
    for attribute in (each for node in graph.node for each in node.attribute):
        tensors += [attribute.t, *attribute.tensors]
        for inner in (attribute.g, *attribute.graphs):
            tensors += _tensors(inner)
    return tensors


def _load_program(file: Path, options: ExportOptions) -> SourceModel:
    with needing("cpu,export"):
        from sufficio_export.sources.torch_model import load_program
    # Otherwise torch unpickles whatever the archive holds.
    with with_variables({"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}):
        try:
            return load_program(file, options)
        except ExportError as error:
            raise ExportError(
                f"{error}. One that holds Python objects is not loaded, since they can run code"
            ) from None
