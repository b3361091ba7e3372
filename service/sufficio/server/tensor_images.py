"""Finds the images in a tensor from another serving stack."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sufficio.auditing.request import AuditRequest
from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import open_image
from sufficio.inputs.hashes import SentImage
from sufficio.inputs.tensors import InputTensor

MAX_IMAGES = 64

_CHANNEL_COUNTS = (1, 3, 4)


def images_in(tensor: NDArray[Any], preprocessing: Preprocessing) -> list[SentImage]:
    """A tensor's images: BYTES are image files, integers are pixels, and floats are the model's normalised input."""
    if tensor.dtype == object:
        check_count(tensor.size)
        return list(tensor.ravel())
    is_grey_batch = preprocessing.channels == 1 and tensor.shape[1:] == preprocessing.size
    batch = tensor if tensor.ndim == 4 or is_grey_batch else tensor[None]
    if batch.ndim not in (3, 4) or tensor.dtype.kind not in "fiu":
        raise InvalidInputError(
            f"a tensor of {tensor.dtype} and shape {list(tensor.shape)} is not images; send image files as BYTES, "
            "pixels as UINT8, or normalised input as FP32"
        )
    check_count(len(batch))
    if tensor.dtype.kind == "f":
        # Checked now, while a shadow event's sender can still be told.
        return [InputTensor(InputTensor(image).for_model(preprocessing)) for image in batch]
    return [_pixels(image, preprocessing) for image in batch]


def check_headers(requests: Sequence[AuditRequest]) -> None:
    """Opens each image's header, so that a batch with a file that is no image is refused before any of it counts."""
    for request in requests:
        if not isinstance(request.image, InputTensor):
            open_image(request.image)


def check_count(images: int) -> None:
    if not 0 < images <= MAX_IMAGES:
        raise InvalidInputError(f"the request has {images:,} images; send from 1 to {MAX_IMAGES} at a time")


def _pixels(image: NDArray[Any], preprocessing: Preprocessing) -> SentImage:
    if not image.size or image.min() < 0 or image.max() > 255:
        raise InvalidInputError("integer pixels must lie from 0 to 255; send normalised input as FP32")
    if image.ndim == 3 and image.shape[0] in _CHANNEL_COUNTS and image.shape[2] not in _CHANNEL_COUNTS:
        image = image.transpose(1, 2, 0)
    takes_levels = preprocessing.scale == 1 and not any(preprocessing.mean) and set(preprocessing.std) == {1}
    if takes_levels and np.atleast_3d(image).shape == (*preprocessing.size, preprocessing.channels):
        # This is the model's own input, and must not be cropped a second time.
        return InputTensor(image)
    return np.ascontiguousarray(image, np.uint8)


def batch_requests(images: Sequence[SentImage], request_id: str, **options: Any) -> list[AuditRequest]:
    """A request for each image. Where there are several, their ids are numbered."""
    ids = [request_id] if len(images) == 1 else [f"{request_id}/{index}" for index in range(len(images))]
    return [AuditRequest(image, request_id=each, **options) for image, each in zip(images, ids, strict=True)]
