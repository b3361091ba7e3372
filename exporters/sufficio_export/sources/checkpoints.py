"""Loads a user's weights, without running any code from the file."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from sufficio.errors import ExportError, first_line

Weights = dict[str, torch.Tensor]

# Where timm, Lightning and the PyTorch tutorials keep the weights. Averaged ones first, as timm prefers.
_SECTIONS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")


def read_checkpoint(path: Path) -> Weights:
    if not path.is_file():
        raise ExportError(f"there is no checkpoint at {path}")
    content: Any
    try:
        if path.suffix.lower() == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            # Training scripts save their arguments beside the weights.
            with torch.serialization.safe_globals([argparse.Namespace]):
                content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise ExportError(
            f"{path} is damaged, or holds Python objects, which are not loaded because they can run code; "
            "save the weights alone with torch.save(model.state_dict(), FILE), or as safetensors"
        ) from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _SECTIONS if isinstance(content.get(key), Mapping)), content)
        if weights := {str(key): value for key, value in content.items() if isinstance(value, torch.Tensor)}:
            return weights
    raise ExportError(f"{path} holds no state dict; save it with torch.save(model.state_dict(), FILE)")


def without_wrappers(weights: Weights, model: torch.nn.Module) -> Weights:
    """Drops the prefix that DataParallel, torch.compile or a Lightning module puts on every name."""
    wanted = model.state_dict().keys()
    prefixes = {name[: dot + 1] for name in weights for dot, letter in enumerate(name) if letter == "."}
    candidates = ["", *sorted(prefix for prefix in prefixes if prefix.count(".") <= 3)]
    best = max(candidates, key=lambda prefix: sum(prefix + name in weights for name in wanted))
    return {name.removeprefix(best): value for name, value in weights.items() if name.startswith(best)}


def load_weights(model: torch.nn.Module, weights: Weights) -> None:
    advice = "check that the source names the architecture that was trained"
    try:
        missing, unexpected = model.load_state_dict(without_wrappers(weights, model), strict=False)
    except RuntimeError as error:
        detail = first_line(RuntimeError(str(error).partition("\n")[2]))
        raise ExportError(f"the checkpoint does not fit the model ({detail}); {advice}") from error
    if missing or unexpected:
        raise ExportError(
            f"the checkpoint does not fit the model: it lacks {len(missing)} tensors {missing[:3]} and has "
            f"{len(unexpected)} others {unexpected[:3]}; {advice}"
        )
