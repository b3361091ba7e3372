"""A transformers model, by its name on the hub or its folder."""

from pathlib import Path
from typing import Any

import transformers
from PIL import Image

from sufficio.bundle.manifest import Preprocessing, Resize
from sufficio.errors import ExportError, first_line
from sufficio_export.graph.output_choice import CLASSIFIERS_ONLY
from sufficio_export.options import ExportOptions, PreprocessingOptions
from sufficio_export.sources.checkpoints import load_weights, read_checkpoint
from sufficio_export.sources.source import SourceModel
from sufficio_export.sources.torch_onnx import module_to_onnx, quiet_torch

# From this size on, ConvNeXt's processor (which ResNet shares) stretches in place of cropping.
_CONVNEXT_STRETCHES_FROM = 384


def load_transformers_classifier(name: str, options: ExportOptions) -> SourceModel:
    model, untrained = _load(transformers.AutoModelForImageClassification, name, "an image classifier")
    if options.checkpoint:
        load_weights(model, read_checkpoint(options.checkpoint))
    else:
        _refuse_untrained(name, untrained)
    problem = getattr(model.config, "problem_type", None)
    # transformers calls any single output a regression, a binary logit included.
    if problem == "regression" and model.config.num_labels > 1:
        raise ExportError(f"hf:{name} is set up for regression, and {CLASSIFIERS_ONLY}")
    source = _to_source(model, name, options.preprocessing)
    source.multi_label = problem == "multi_label_classification"
    return source


def load_transformers_segmenter(name: str, options: ExportOptions) -> SourceModel:
    model, untrained = _load(transformers.AutoModelForSemanticSegmentation, name, "a segmentation model")
    _refuse_untrained(name, untrained)
    return _to_source(model, name, options.parser_preprocessing)


def _load(auto_class: Any, name: str, kind: str) -> tuple[Any, list[str]]:
    transformers.utils.logging.disable_progress_bar()
    try:
        with quiet_torch():
            model, report = auto_class.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
    except Exception as error:
        if "Unrecognized configuration class" in str(error):
            raise ExportError(f"hf:{name} is not {kind}: it may be a detector, or not for images") from error
        raise ExportError(
            f"transformers cannot load {name!r}: {first_line(error)}. Give a folder made by save_pretrained(), "
            "or a model's name on huggingface.co"
        ) from error
    return model, sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))


def _refuse_untrained(name: str, untrained: list[str]) -> None:
    # transformers fills missing weights at random, and only warns.
    if untrained:
        raise ExportError(f"hf:{name} has no trained weights for {untrained[0]}; it is a backbone, so fine-tune it")


def _to_source(model: Any, name: str, options: PreprocessingOptions) -> SourceModel:
    channels = getattr(model.config, "num_channels", 3)
    try:
        with quiet_torch():
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:
        processor = None
    preprocessing = _preprocessing(processor, channels, options.size) if processor else None
    size = options.size or (preprocessing and preprocessing.size)
    if not size:
        raise ExportError(
            f"hf:{name} has no image processor with a fixed size; save one beside the model, or give "
            "--size, --mean and --std"
        )
    graph, original = module_to_onnx(model, (channels, *size))
    labels = tuple(str(model.config.id2label[index]) for index in range(model.config.num_labels))
    source = SourceModel(
        f"hf:{Path(name).name if Path(name).is_dir() else name}", graph, preprocessing, labels, original
    )
    source.module = model
    if processor is not None and channels == 3:
        source.transform = lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0].numpy()
    return source


def _preprocessing(processor: Any, channels: int, size: tuple[int, int] | None) -> Preprocessing | None:
    settings = processor.to_dict()
    framed_size, resize = _framing(settings)
    if not (size := framed_size or size):
        return None

    def per_channel(key: str, neutral: float) -> tuple[float, ...]:
        value = settings.get(key) if settings.get("do_normalize") else None
        values = tuple(value) if isinstance(value, list | tuple) else (neutral if value is None else value,) * 3
        return values[:channels]

    return Preprocessing.model_validate(
        {
            "size": size,
            "resize": resize,
            "interpolation": Image.Resampling(int(settings.get("resample", 2))).name.lower(),
            "scale": settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1.0,
            "mean": per_channel("image_mean", 0.0),
            "std": per_channel("image_std", 1.0),
            "bgr": bool(settings.get("do_flip_channel_order")),
        }
    )


def _framing(settings: dict[str, Any]) -> tuple[tuple[int, int] | None, Resize | None]:
    size, crop = dict(settings.get("size") or {}), dict(settings.get("crop_size") or {})
    short, share = size.get("shortest_edge"), settings.get("crop_pct")
    cropped = (crop["height"], crop["width"]) if crop and settings.get("do_center_crop") else None
    if short and share and not cropped:
        if short >= _CONVNEXT_STRETCHES_FROM:
            return (short, short), None
        cropped = (short, short)
    if short:
        short = int(short / (share or 1))
        return cropped, Resize(mode="short_side", size=(short, short), crop_rounding="down") if cropped else None
    if not size.get("height"):
        return cropped, None
    whole = (size["height"], size["width"])
    return (cropped, Resize(mode="stretch", size=whole, crop_rounding="down")) if cropped else (whole, None)
