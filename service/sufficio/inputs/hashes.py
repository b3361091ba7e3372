"""Names an image by its content, so that a repeat is known and a user's own copy can be found."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sufficio.inputs.tensors import InputTensor

SentImage = bytes | NDArray[Any] | InputTensor


class ImageKind(StrEnum):
    FILE = "file"
    PIXELS = "pixels"
    TENSOR = "tensor"


@dataclass(frozen=True)
class ImageName:
    """Identifies an image by its content: the SHA-256 of a file's bytes, or of an array's."""

    kind: ImageKind
    hash: str

    @classmethod
    def of(cls, image: SentImage) -> "ImageName":
        if isinstance(image, bytes):
            return cls(ImageKind.FILE, hashlib.sha256(image).hexdigest())
        kind, array = (ImageKind.TENSOR, image.values) if isinstance(image, InputTensor) else (ImageKind.PIXELS, image)
        return cls(kind, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())
