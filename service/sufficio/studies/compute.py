"""Where, and in what precision, a torch model runs. Choosing needs no torch."""

from dataclasses import dataclass
from enum import StrEnum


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
class Compute:
    device: DeviceName = DeviceName.AUTO
    dtype: Dtype = Dtype.AUTO
    threads: int = 1
