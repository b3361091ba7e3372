"""A model in MLflow's registry or in a run. Only its file is read: none of its code or requirements."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sufficio.errors import ExportError, first_line, needing
from sufficio_export.options import ExportOptions
from sufficio_export.sources.environment import with_variables
from sufficio_export.sources.source import SourceModel
from sufficio_export.sources.stored_model import external_data_of, load_downloaded

SCHEMES = ("models:/", "runs:/")

_FORMS = "models:/NAME/VERSION, models:/NAME@ALIAS or runs:/RUN_ID/PATH"
# By default MLflow tries a server that is down for four minutes.
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}


def load_mlflow(uri: str, options: ExportOptions) -> SourceModel:
    variables = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()} | _NO_TELEMETRY
    with TemporaryDirectory() as folder, with_variables(variables):
        mlflow = _mlflow(uri)
        with _explained(uri):
            # An alias, a stage and `latest` move, so the manifest names the version that they stood for.
            if re.fullmatch(r"models:/[^/]+[@/][^/@]+/?", uri):
                from mlflow.store.artifact.utils.models import get_model_name_and_version

                name, version = get_model_name_and_version(mlflow.MlflowClient(), uri.rstrip("/"))
                uri = f"models:/{name}/{version}"
            path = Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder))
            # The loader refuses any other place for a lone file's data.
            for name in (each for each in external_data_of(path) if Path(each).name == each):
                data = mlflow.artifacts.download_artifacts(f"{uri.rpartition('/')[0]}/{name}", dst_path=folder)
                Path(data).replace(path.parent / name)
        return load_downloaded(_model_file(path, uri) if path.is_dir() else path, uri, options)


def _mlflow(uri: str) -> Any:
    with needing("cpu,mlflow"):
        import mlflow.artifacts
    # With no store, MLflow would make an empty one here.
    is_given = mlflow.is_tracking_uri_set() or os.environ.get("MLFLOW_REGISTRY_URI")
    if not (is_given or Path("mlflow.db").exists() or Path("mlruns").exists()):
        raise ExportError(f"{uri} is in MLflow, so set MLFLOW_TRACKING_URI to your server or store")
    return mlflow


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ExportError(f"MLflow needs the module {error.name!r} to read {uri} from its store; install it") from None
    except Exception as error:
        # Not kept as the cause, since it may quote the tracking server's password or a signed URL.
        reason = first_line(Exception(re.sub(r"(?<=://)\S*@|\?\S*", "", str(error))))
        if "MLFLOW_ALLOW_FILE_STORE" in str(error):
            reason = "it reads a store that is a folder only with MLFLOW_ALLOW_FILE_STORE=true"
        raise ExportError(
            f"MLflow cannot fetch {uri}: {reason.rstrip('.')}. Check MLFLOW_TRACKING_URI, and write {_FORMS}"
        ) from None


def _model_file(folder: Path, uri: str) -> Path:
    flavours = _yaml(folder / "MLmodel").get("flavors") or {}
    if "onnx" in flavours:
        files = [folder / str(flavours["onnx"].get("data", "model.onnx"))]
    elif "pytorch" in flavours:
        files = list(folder.glob("*/model.pt2"))
        if not files:
            raise ExportError(
                f"{uri} is a pickled torch model, which is not loaded because it can run code; log it with "
                'serialization_format="pt2", or with mlflow.onnx.log_model'
            )
    elif flavours:
        raise ExportError(
            f"{uri} has the flavours {', '.join(flavours)}, and only onnx and pytorch can be exported; convert the "
            "model to ONNX, and log it with mlflow.onnx.log_model"
        )
    else:
        files = list(folder.glob("*.onnx"))
    if len(files) != 1 or not files[0].is_file() or not files[0].resolve().is_relative_to(folder.resolve()):
        raise ExportError(f"{uri} holds no one model; give the path that the model was logged under, as in {_FORMS}")
    return files[0]


def _yaml(file: Path) -> dict[str, Any]:
    import yaml  # type: ignore[import-untyped,unused-ignore]

    try:
        return dict(yaml.safe_load(file.read_bytes()))
    except (OSError, yaml.YAMLError, TypeError, ValueError):
        return {}
