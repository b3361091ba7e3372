"""What a user may set about generation. The defaults suit Stable Diffusion 1.5, and the LoRA's are the paper's."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_GENERATOR = "stable-diffusion-v1-5/stable-diffusion-v1-5"


@dataclass(frozen=True)
class Teaching:
    """How the generator's LoRA and tokens are trained. Its repr, name included, is part of a checkpoint's key."""

    steps: int = 3000
    rank: int = 128
    learning_rate: float = 1e-5
    token_learning_rate: float = 5e-4
    batch: int = 4
    seed: int = 0


@dataclass(frozen=True)
class SamplingOptions:
    training_images: int = 2000
    validation_images: int = 1000
    steps: int = 30
    guidance: float = 7.5


@dataclass(frozen=True)
class FineTuneOptions:
    """How the classifier is fine-tuned. `source` and `checkpoint` are those that the bundle was exported from."""

    source: str
    checkpoint: Path | None = None
    epochs: int = 1
    learning_rate: float = 1e-4
