"""Loads an existing ONNX file as the source of an export."""

from pathlib import Path

import onnx
from onnx import external_data_helper, helper

from sufficio.errors import ExportError, first_line
from sufficio_export.graph.editor import MODERN_OPSET
from sufficio_export.graph.upgrading import is_too_old_to_run, upgraded
from sufficio_export.sources.metadata import FileMetadata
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
    metadata = FileMetadata.of(model)
    _unzip_maps(model)
    if is_too_old_to_run(model):
        model = _runnable(model, path)
    return SourceModel(path.name, model, metadata=metadata)


def _unzip_maps(model: onnx.ModelProto) -> None:
    """Makes each output that maps classes to scores give the row of scores itself."""
    unzipped = set()
    for node in model.graph.node:
        if node.op_type == "ZipMap" or (node.op_type == "Identity" and node.input[0] in unzipped):
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
            unzipped.add(node.output[0])
    for value in (*model.graph.output, *model.graph.value_info):
        if value.name in unzipped:
            value.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))


def _runnable(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """Upgrades a model that is too old for ONNX Runtime to run as it is."""
    graph = upgraded(model)
    if graph.opset < MODERN_OPSET:
        raise ExportError(
            f"{path} has operators of opset {graph.opset} that ONNX Runtime no longer runs, and ONNX's converter "
            f"cannot upgrade them; export it again with opset {MODERN_OPSET} or later"
        )
    return graph.extract([each for each in graph.inputs if each.name not in graph.constants], model.graph.output)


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
