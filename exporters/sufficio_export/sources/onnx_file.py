"""Loads an existing ONNX file as the source of an export."""

from pathlib import Path

import onnx
from onnx import external_data_helper

from sufficio.errors import ExportError, first_line
from sufficio_export.sources.source import SourceModel, check_weight_bytes


def load_onnx(path: Path) -> SourceModel:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ExportError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        raise ExportError(
            f"{path} is not an ONNX model, or is cut short; if it is a Git LFS pointer, fetch the real file"
        ) from error
    if not model.graph.node:
        raise ExportError(f"{path} holds no ONNX graph; export the model again")
    _load_external_weights(model, path)
    return SourceModel(path.name, model)


def _load_external_weights(model: onnx.ModelProto, path: Path) -> None:
    locations = {
        external_data_helper.ExternalDataInfo(tensor).location
        for tensor in model.graph.initializer
        if external_data_helper.uses_external_data(tensor)
    }
    for location in locations:
        if not (path.parent / location).is_file():
            raise ExportError(f"{path} keeps its weights in {location}, which is missing; put it beside {path.name}")
    check_weight_bytes(path.stat().st_size + sum((path.parent / name).stat().st_size for name in locations))
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except Exception as error:
        raise ExportError(
            f"cannot load the weights of {path}: {first_line(error)}. Copy them whole, as plain files, beside it"
        ) from error
