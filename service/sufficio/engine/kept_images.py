"""What the log keeps of each image, and the pictures for it that need the model's input."""

from enum import StrEnum

import numpy as np
from PIL import Image, ImageOps

from sufficio.audit.results import Mps
from sufficio.auditing.model import PreparedImage
from sufficio.inputs.framing import Geometry
from sufficio.inputs.hashes import SentImage
from sufficio.inputs.tensors import InputTensor
from sufficio.inputs.views import evidence_crop, outlined
from sufficio.log.picture_files import encode

_EVIDENCE_SIZE = (192, 192)
# A larger image is sampled as the model saw it.
_MOST_HELD_BYTES = 8 * 2**20
_JPEG_START = b"\xff\xd8"


class KeptImages(StrEnum):
    NONE = "none"
    CROPS = "crops"
    SAMPLE = "sample"
    ORIGINALS = "originals"


def cost_of_holding(original: bytes | np.ndarray, geometry: Geometry) -> int:
    """In bytes, for a picture that waits to be sampled."""
    size = len(original) if isinstance(original, bytes) else original.nbytes
    if isinstance(original, bytes) and original.startswith(_JPEG_START):
        return size
    # A small file may take long to decode, which only a JPEG can be spared.
    return max(size, geometry.image_width * geometry.image_height // 2)


def keeps_model_input(kept: KeptImages, original: SentImage, geometry: Geometry) -> bool:
    """Whether the log would keep the model's input in place of the image that was sent."""
    if isinstance(original, InputTensor):
        return kept in (KeptImages.SAMPLE, KeptImages.ORIGINALS)
    return kept is KeptImages.SAMPLE and cost_of_holding(original, geometry) > _MOST_HELD_BYTES


def evidence_pictures(
    kept: KeptImages, prepared: PreparedImage, mps: Mps, peak: tuple[int, int]
) -> tuple[bytes, bytes] | tuple[None, None]:
    """A crop around the MPS, and the picture that the model passed, as JPEG files."""
    if kept is KeptImages.NONE or mps.mask is None:
        return None, None
    passed = ImageOps.contain(prepared.masked_picture(mps, mps.mask), _EVIDENCE_SIZE)
    passed = outlined(passed, Image.fromarray(mps.mask))
    if kept is KeptImages.CROPS:
        passed = evidence_crop(passed, mps.mask, peak)
    return encode(evidence_crop(prepared.picture(), mps.mask, peak), "JPEG"), encode(passed, "JPEG")
