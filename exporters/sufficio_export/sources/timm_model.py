"""A timm model, with its published weights or the user's own."""

import math
from typing import Any

import timm
import timm.data

from sufficio.bundle.manifest import Preprocessing, Resize
from sufficio.errors import ExportError, first_line
from sufficio_export.options import ExportOptions
from sufficio_export.sources.checkpoints import load_weights, read_checkpoint, without_wrappers
from sufficio_export.sources.source import SourceModel
from sufficio_export.sources.torch_onnx import module_to_onnx


def load_timm(name: str, options: ExportOptions) -> SourceModel:
    weights = read_checkpoint(options.checkpoint) if options.checkpoint else None
    model = _create(name, pretrained=weights is None)
    published = model.pretrained_cfg
    changes: dict[str, Any] = {}
    if options.preprocessing.size and published.get("fixed_input_size"):
        changes["img_size"] = options.preprocessing.size
    if weights is not None:
        changes |= _trained_shape(without_wrappers(weights, model), published)
    if changes:
        model = _create(name, pretrained=weights is None, **changes)
    if weights is not None:
        load_weights(model, weights)
    if not model.num_classes:
        raise ExportError(f"timm:{name} is a backbone with no classifier; give your trained --checkpoint")

    config = timm.data.resolve_model_data_config(model)
    channels, height, width = config["input_size"]
    channels = changes.get("in_chans", channels)
    graph, original = module_to_onnx(model, (channels, *(options.preprocessing.size or (height, width))))
    source = SourceModel(f"timm:{name}", graph, _preprocessing(config, channels), original=original, module=model)
    if model.num_classes == published.get("num_classes"):
        source.labels = _labels(model)
    if channels == 3:
        transform = timm.data.create_transform(**config)
        source.transform = lambda picture: transform(picture).numpy()
    return source


def _create(name: str, **arguments: Any) -> Any:
    try:
        return timm.create_model(name, **arguments)
    except Exception as error:
        raise ExportError(
            f"timm cannot load {name!r}: {first_line(error)}. Check the name against timm.list_pretrained(), "
            "and that huggingface.co can be reached"
        ) from error


def _trained_shape(weights: dict[str, Any], published: dict[str, Any]) -> dict[str, int]:
    """A checkpoint's number of classes and, for a grey model, of channels: fine-tuning often changes them."""
    shape = {}
    for argument, key, axis in (("num_classes", "classifier", 0), ("in_chans", "first_conv", 1)):
        layer = published.get(key)
        weight = weights.get(f"{layer[0] if isinstance(layer, tuple | list) else layer}.weight")
        if weight is not None and (argument == "num_classes" or weight.shape[axis] == 1):
            shape[argument] = weight.shape[axis]
    return shape


def _preprocessing(config: dict[str, Any], channels: int) -> Preprocessing:
    _, height, width = config["input_size"]
    scaled = (math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"]))
    if config["crop_mode"] == "squash":
        resize = Resize(mode="stretch", size=scaled)
    else:
        resize = Resize(mode="short_side" if height == width else "cover", size=scaled)
    mean, std = (tuple(config[key]) for key in ("mean", "std"))
    if channels == 1:
        mean, std = (sum(mean) / len(mean),), (sum(std) / len(std),)
    return Preprocessing(size=(height, width), resize=resize, interpolation=config["interpolation"], mean=mean, std=std)


def _labels(model: Any) -> tuple[str, ...] | None:
    if names := model.pretrained_cfg.get("label_names"):
        return tuple(map(str, names.values() if isinstance(names, dict) else names))
    if subset := timm.data.infer_imagenet_subset(model):
        return tuple(timm.data.ImageNetInfo(subset).label_descriptions())
    return None
