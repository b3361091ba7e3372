"""A training loop that resumes from its checkpoint, and then ends with the weights of an unbroken run."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from sufficio.errors import ModelError, SufficioError, first_line
from sufficio.files import replacing
from sufficio.progress import track
from sufficio.studies.hub import DevicePlacement

CHECKPOINT_SECONDS = 120


def autocast(placement: DevicePlacement) -> torch.autocast:
    return torch.autocast(placement.device.type, placement.dtype, enabled=placement.dtype != torch.float32)


class TrainingLoop:
    """Trains `tensors`, which must be all that training changes, and checkpoints them by name with the optimiser.

    It goes on from `start`, which by default is its own checkpoint, if there is one.
    """

    def __init__(
        self,
        file: Path,
        tensors: Mapping[str, torch.Tensor],
        optimiser: torch.optim.Optimizer,
        placement: DevicePlacement,
        start: Path | None = None,
    ) -> None:
        self._file, self._tensors, self._optimiser, self._placement = file, tensors, optimiser, placement
        self._scaler = torch.amp.GradScaler(placement.device.type, enabled=placement.dtype == torch.float16)
        self._parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        self.done = self._restore(start or file) if start or file.exists() else 0

    def run(self, steps: int, seed: int, loss_of: Callable[[np.random.Generator], torch.Tensor], name: str) -> None:
        saved = time.monotonic()
        for step in track(range(self.done, steps), name) if self.done < steps else ():
            # Each step seeds itself, so no random state needs saving.
            rng = np.random.default_rng([seed, step])
            torch.manual_seed(int(rng.integers(2**62)))
            with autocast(self._placement):
                loss = loss_of(rng)
            if not loss.isfinite():
                raise ModelError(f"{name}: the loss is not finite at step {step + 1}; lower the learning rate")
            self._optimiser.zero_grad()
            torch.autograd.backward(self._scaler.scale(loss))
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(self._parameters, 1.0)
            self._scaler.step(self._optimiser)
            self._scaler.update()
            self.done = step + 1
            if self.done == steps or time.monotonic() >= saved + CHECKPOINT_SECONDS:
                self._save()
                saved = time.monotonic()

    def _save(self) -> None:
        states = self._optimiser.state_dict()["state"]
        moments = {f"optimiser/{place}/{key}": value for place, state in states.items() for key, value in state.items()}
        tensors = {
            name: value.detach().cpu().contiguous().clone() for name, value in {**self._tensors, **moments}.items()
        }
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._file) as staging:
            safetensors.torch.save_file(tensors | {"steps_done": torch.tensor(self.done)}, staging)

    @torch.no_grad()
    def _restore(self, file: Path) -> int:
        try:
            stored = safetensors.torch.load_file(file)
            for name, tensor in self._tensors.items():
                tensor.copy_(stored[name])
        except Exception as error:
            raise SufficioError(f"the checkpoint {file} is damaged ({first_line(error)}); delete it") from error
        states: dict[int, dict[str, torch.Tensor]] = {}
        for name in (name for name in stored if name.startswith("optimiser/")):
            _, place, key = name.split("/")
            states.setdefault(int(place), {})[key] = stored[name]
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": states})
        return int(stored["steps_done"])
