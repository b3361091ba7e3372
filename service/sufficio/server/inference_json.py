"""Reads the JSON of inference requests: the Open Inference Protocol's REST form (v2), with its binary extension."""

import base64
from typing import Any

from pydantic_core import from_json

from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import InvalidInputError, TooLargeError
from sufficio.inputs.decoding import MAX_BYTES
from sufficio.inputs.hashes import SentImage
from sufficio.oip.tensors import from_raw, from_values
from sufficio.server.tensor_images import check_count, images_in


def json_object(text: bytes, advice: str) -> dict[str, Any]:
    if len(text) > MAX_BYTES:
        raise TooLargeError(f"the JSON is over the limit of {MAX_BYTES >> 20} MB; send tensors as binary data")
    try:
        parsed = from_json(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InvalidInputError(f"the body is not valid JSON ({error}); {advice}") from None
    if not isinstance(parsed, dict):
        raise InvalidInputError(f"the body is not a JSON object; {advice}")
    return parsed


def v2_images(inputs: Any, binary: bytes, preprocessing: Preprocessing) -> list[SentImage]:
    """The images in a request's `inputs`. `binary` is what follows the JSON in the binary extension."""
    if not (isinstance(inputs, list) and all(isinstance(each, dict) for each in inputs)):
        raise InvalidInputError('a v2 request needs "inputs": a list with one tensor of images')
    if len(inputs) != 1:
        raise InvalidInputError(f"the request has {len(inputs)} inputs; send the images as one, of any name")
    datatype, shape, values = (inputs[0].get(key) for key in ("datatype", "shape", "data"))
    if not (isinstance(datatype, str) and isinstance(shape, list) and all(type(size) is int for size in shape)):
        raise InvalidInputError("a v2 input needs a datatype, and a shape of whole numbers")
    if binary:
        return images_in(from_raw(binary, datatype, shape), preprocessing)
    if not isinstance(values, list):
        raise InvalidInputError("a v2 input needs its values as a list in `data`, or as binary data after the JSON")
    if datatype == "BYTES":
        check_count(len(values))
        return [from_base64(value[0] if isinstance(value, list) and len(value) == 1 else value) for value in values]
    return images_in(from_values(values, datatype, shape), preprocessing)


def v2_id(payload: dict[str, Any]) -> str:
    """The id that a caller gave its request, or an empty one."""
    given = payload.get("id")
    return str(given) if type(given) in (str, int) else ""


def from_base64(text: Any) -> bytes:
    try:
        # Takes either alphabet, and a data URL.
        return base64.urlsafe_b64decode(text.rpartition("base64,")[2] + "==")
    except (ValueError, AttributeError):
        raise InvalidInputError("an image in JSON must be base64 text") from None
