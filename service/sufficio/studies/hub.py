"""Loads a model from the hub or a folder, onto the device that the user chose."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from sufficio.errors import InvalidInputError, SetupError, first_line
from sufficio.studies.compute import ComputeOptions, DeviceName, Dtype
from sufficio_export.sources.torch_onnx import quiet_torch

_SAMPLED_WEIGHTS = 1024


@dataclass(frozen=True)
class DevicePlacement:
    device: torch.device
    dtype: torch.dtype

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def inputs(self, tensors: Any) -> dict[str, torch.Tensor]:
        """A processor's output, where the model can take it."""
        return {
            name: value.to(self.device, self.dtype if value.is_floating_point() else value.dtype)
            for name, value in tensors.items()
        }


def place(compute: ComputeOptions) -> DevicePlacement:
    """Chooses the device and precision. `auto` takes a GPU if there is one, and bfloat16 if the hardware has it."""
    torch.set_num_threads(compute.threads)
    has_gpu = compute.device is not DeviceName.CPU and torch.cuda.is_available()
    if compute.device is DeviceName.CUDA and not has_gpu:
        raise SetupError("--device cuda was given, and torch finds no GPU; check the driver, or use --device cpu")
    if compute.dtype is not Dtype.AUTO:
        dtype = getattr(torch, compute.dtype)
    else:
        is_native = torch.cuda.is_bf16_supported(including_emulation=False) if has_gpu else _cpu_has_bfloat16()
        dtype = torch.bfloat16 if is_native else torch.float32
    return DevicePlacement(torch.device("cuda" if has_gpu else "cpu"), dtype)


def _cpu_has_bfloat16() -> bool:
    flags = Path("/proc/cpuinfo")
    return flags.exists() and "avx512_bf16" in flags.read_text()


@contextmanager
def loading(name: str, role: str) -> Iterator[None]:
    transformers.utils.logging.disable_progress_bar()
    try:
        with quiet_torch():
            yield
    except (ModuleNotFoundError, InvalidInputError):
        raise
    except Exception as error:
        raise InvalidInputError(
            f"cannot load {name!r} as {role}: {first_line(error).rstrip('.')}. Give a folder made by "
            "save_pretrained(), or a model's name on huggingface.co, which must be reachable"
        ) from error


def load_model(auto_class: Any, name: str, role: str, placement: DevicePlacement) -> Any:
    with loading(name, role):
        model, report = auto_class.from_pretrained(
            name, dtype=placement.dtype, output_loading_info=True, trust_remote_code=False
        )
    # transformers fills missing weights at random, and only warns. A classifier's backbone often has no pooler.
    if untrained := sorted(
        key for key in report["missing_keys"] if not key.startswith("pooler.") and "num_batches" not in key
    ):
        raise InvalidInputError(f"{name} has no trained weights for {untrained[0]}, so it cannot serve as {role}")
    if any(key.startswith("pooler.") for key in report["missing_keys"]):
        model.pooler = None
    return model.to(placement.device).eval().requires_grad_(False)


def fingerprint(*models: torch.nn.Module) -> bytes:
    """Tells weights apart by a sample of each tensor, since a name or a folder may come to hold others."""
    digest = hashlib.sha256()
    for name, tensor in (item for model in models for item in model.state_dict().items()):
        sample = tensor.flatten()[:: max(1, tensor.numel() // _SAMPLED_WEIGHTS) | 1]
        digest.update(f"{name}{tensor.dtype}{sample.double().tolist()}".encode())
    return digest.digest()
