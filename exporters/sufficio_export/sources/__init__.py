"""Loads what a SOURCE argument names. Torch is imported only for the sources that need it."""

from pathlib import Path

from sufficio.errors import ExportError, needing
from sufficio.urls import as_url, without_secrets
from sufficio_export.options import ExportOptions
from sufficio_export.sources.mlflow_model import SCHEMES as MLFLOW_SCHEMES
from sufficio_export.sources.mlflow_model import load_mlflow
from sufficio_export.sources.onnx_file import load_onnx
from sufficio_export.sources.source import SourceModel
from sufficio_export.sources.stored_model import load_stored


def load_classifier(spec: str, options: ExportOptions) -> SourceModel:
    if _is_url(spec):
        if options.checkpoint:
            raise ExportError(f"{without_secrets(spec)} holds its own weights; leave out --checkpoint")
        return _load_url(spec, options)
    suffix = Path(spec).suffix.lower()
    is_file = suffix in (".onnx", ".pt2") and not spec.startswith(("timm:", "hf:"))
    if is_file and options.checkpoint:
        raise ExportError(f"{spec} holds its own weights; leave out --checkpoint")
    if is_file and not Path(spec).is_file():
        raise ExportError(f"there is no file {spec}")
    if is_file and suffix == ".onnx":
        return load_onnx(Path(spec))
    if not is_file and ":" not in spec:
        raise ExportError(
            f"cannot tell what {spec!r} is. A source is timm:NAME, hf:NAME_OR_FOLDER, FILE.onnx, FILE.pt2, "
            "such a file's URL, models:/NAME/VERSION, runs:/RUN_ID/PATH, MODULE:FACTORY or oip://HOST:PORT/MODEL; "
            "weights alone go in --checkpoint, beside one of those"
        )
    with needing("cpu,export"):
        if spec.startswith("timm:"):
            from sufficio_export.sources.timm_model import load_timm

            return load_timm(spec.removeprefix("timm:"), options)
        if spec.startswith("hf:"):
            from sufficio_export.sources.transformers_model import load_transformers_classifier

            return load_transformers_classifier(spec.removeprefix("hf:"), options)
        from sufficio_export.sources.torch_model import load_factory, load_program

        return load_program(Path(spec), options) if is_file else load_factory(spec, options)


def load_segmenter(spec: str, options: ExportOptions) -> SourceModel:
    if _is_url(spec):
        return _load_url(spec, options)
    if spec.lower().endswith(".onnx") and not spec.startswith("hf:"):
        return load_onnx(Path(spec))
    with needing("cpu,export"):
        from sufficio_export.sources.transformers_model import load_transformers_segmenter

        return load_transformers_segmenter(spec.removeprefix("hf:"), options)


def _is_url(spec: str) -> bool:
    # hf:/models/vit names a folder.
    return bool(as_url(spec)) and ("://" in spec or not spec.startswith(("timm:", "hf:")))


def _load_url(spec: str, options: ExportOptions) -> SourceModel:
    return load_mlflow(spec, options) if spec.startswith(MLFLOW_SCHEMES) else load_stored(spec, options)
