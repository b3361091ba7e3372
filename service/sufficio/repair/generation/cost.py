"""Estimates how long a SAGE repair will take, by timing a little of each step on this machine."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import read_image_file
from sufficio.inputs.tensors import upright_rgb
from sufficio.repair.encoding import Encoder
from sufficio.repair.generation.settings import SamplingOptions

if TYPE_CHECKING:
    from sufficio.repair.generation.diffusion import DiffusionGenerator
    from sufficio.repair.generation.tuning import FineTuner

# A step with its backward pass, in forward passes.
_TRAINING_STEP = 3
_SAMPLE = 4


@dataclass(frozen=True)
class StepCost:
    work: str
    seconds: float


def sample_files(files: Sequence[Path]) -> list[Path]:
    def readable() -> Iterator[Path]:
        for file in files:
            with suppress(InvalidInputError):
                upright_rgb(read_image_file(file))
                yield file

    if not (sample := list(islice(readable(), _SAMPLE))):
        upright_rgb(read_image_file(files[0]))
    return sample


def embedding_cost(encoder: Encoder, name: str, sample: Sequence[Path], images: int) -> StepCost:
    seconds = _time(lambda: encoder.encode([encoder.prepare(read_image_file(file)) for file in sample]))
    return StepCost(f"embed {images:,} images with {name}", seconds * images / len(sample))


def generator_costs(
    generator: "DiffusionGenerator", sampling: SamplingOptions, sample: Sequence[Path]
) -> Iterator[StepCost]:
    teaching, images = generator.teaching, sampling.training_images + sampling.validation_images
    # On a CPU even one full batch takes minutes, and the time is in proportion to its size.
    batch = teaching.batch if generator.placement.device.type == "cuda" or generator.side <= 128 else 1
    pictures, prompts = [upright_rgb(read_image_file(sample[0]))] * batch, ["a photo"] * batch
    forward = _time(lambda: generator.loss(pictures, prompts).item()) / batch
    work = f"teach the generator for {teaching.steps:,} steps of {teaching.batch} images"
    yield StepCost(work, _TRAINING_STEP * forward * teaching.batch * teaching.steps)
    two, four = (_seconds(generator.draw, prompts, range(batch), replace(sampling, steps=steps)) for steps in (2, 4))
    each = (two + max(four - two, 0) / 2 * (sampling.steps - 2)) / batch
    yield StepCost(f"generate {images:,} images of {generator.side} px in {sampling.steps} steps", each * images)


def tuning_cost(tuner: "FineTuner", sample: Sequence[Path], images: int) -> StepCost:
    each = _time(lambda: tuner.logits(sample).sum().item()) / len(sample)
    return StepCost(f"fine-tune on {images:,} images", _TRAINING_STEP * each * images * tuner.tuning.epochs)


def _time(work: Callable[[], object]) -> float:
    """The seconds that `work` takes. A short one is run again, since its first run pays for setting up."""
    first = _seconds(work)
    return first if first > 5 else _seconds(work)


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started
