"""Where, and in what precision, a torch model runs. Choosing needs no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from sufficio.errors import SetupError


class DeviceName(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class Dtype(StrEnum):
    AUTO = "auto"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"


@dataclass(frozen=True)
class ComputeOptions:
    device: DeviceName = DeviceName.AUTO
    dtype: Dtype = Dtype.AUTO
    threads: int = 1


@contextmanager
def within_memory() -> Iterator[None]:
    """Turns torch's error for a full GPU into one that says what to do."""
    try:
        yield
    except RuntimeError as error:
        # By name, since torch may not be installed.
        if type(error).__name__ != "OutOfMemoryError":
            raise
        raise SetupError(
            "the GPU is out of memory. A smaller --batch, where the command has one, goes on from here; otherwise "
            "free the GPU, or use --device cpu"
        ) from error
