"""Settles a model's preprocessing from the flags, the source library and the graph, in that order."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import onnx

from sufficio.bundle.manifest import Preprocessing, Resize
from sufficio.errors import ExportError
from sufficio_export.graph.editor import GraphEditor
from sufficio_export.graph.image_input import ImageInput
from sufficio_export.graph.quantisation import input_quantisation
from sufficio_export.options import PreprocessingOptions

_LEAST_LEVELS = 32


def settle_preprocessing(
    options: PreprocessingOptions, known: Preprocessing | None, image: ImageInput, flag: str = "--"
) -> Preprocessing:
    fields: dict[str, Any] = {"mean": (0.0,), "std": (1.0,)}
    if image.dtype.kind != "f":
        fields["scale"] = 1.0
    if image.dtype == np.int8 and options.scale in (None, 1) and options.std is None:
        fields["mean"] = (128.0,)
    if image.height and image.width:
        fields["size"] = (image.height, image.width)
    if known:
        fields = known.model_dump()
        fields["resize"] = _rescaled(known, options.size or known.size)
    fields |= {name: value for name, value in asdict(options).items() if value is not None}
    if "size" not in fields:
        raise ExportError(f"the model does not fix its input size; give it with {flag}size N or {flag}size HxW")

    height, width = fields["size"]
    if image.height not in (None, height) or image.width not in (None, width):
        raise ExportError(
            f"{flag}size is {height}x{width}, but the model takes {image.height or 'any'}x{image.width or 'any'}"
        )
    if options.resize == 0:
        fields["resize"] = None
    elif options.resize is not None:
        if options.resize < min(height, width):
            raise ExportError(f"--resize {options.resize} is smaller than the {height}x{width} crop; raise it")
        fields["resize"] = Resize(mode="short_side", size=(options.resize, options.resize))
    for name in ("mean", "std"):
        if len(fields[name]) not in (1, image.channels):
            raise ExportError(
                f"{flag}{name} has {len(fields[name])} values, and the model takes {image.channels} "
                "channel(s); give one value, or one for each channel"
            )
        fields[name] = fields[name] * (image.channels // len(fields[name]))
    return Preprocessing(**fields)


def fit_integer_input(image: ImageInput, model: onnx.ModelProto, steps: Preprocessing) -> tuple[ImageInput, str | None]:
    """Settles how an integer input is fed, and warns if the preprocessed values do not suit it.

    Flags that give only a few whole numbers are the float model's, so its values are quantised as the file says.
    """
    if image.dtype.kind == "f":
        return image, None
    ends = (np.array([[0], [255]]) * steps.scale - steps.mean) / steps.std
    if np.ptp(ends) < _LEAST_LEVELS:
        if quantisation := input_quantisation(GraphEditor(model), image.name):
            return replace(image, quantisation=quantisation), None
    elif image.limits[0] - 1 <= ends.min() and ends.max() <= image.limits[1] + 1:
        return image, None
    return image, (
        f"--scale, --mean and --std give values from {ends.min():.3g} to {ends.max():.3g}, and much of the picture is "
        f"lost when they become the model's {image.dtype} input; leave them out if it takes plain pixels"
    )


def _rescaled(known: Preprocessing, size: tuple[int, int]) -> Resize | None:
    """The source's framing, with the same share cropped away at another size."""
    if known.resize is None or size == known.size:
        return known.resize
    height, width = (
        new * resized // old for new, resized, old in zip(size, known.resize.size, known.size, strict=True)
    )
    keeps_mode = known.resize.mode != "short_side" or height == width
    return Resize(
        mode=known.resize.mode if keeps_mode else "cover",
        size=(height, width),
        crop_rounding=known.resize.crop_rounding,
    )
