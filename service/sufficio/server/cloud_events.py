"""Reads the CloudEvents of KServe's payload logger, whose data is the body of a v1 or v2 inference request."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np
from pydantic_core import from_json

from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import has_image_signature
from sufficio.inputs.hashes import SentImage
from sufficio.oip.tensors import from_raw, from_values
from sufficio.server.tensor_images import check_count, images_in

REQUEST_TYPE = "org.kubeflow.serving.inference.request"

_STRUCTURED = "application/cloudevents+json"
_BINARY_HEADER_WITHIN = 2**16
_FORMS = 'send a v1 request ("instances"), a v2 request ("inputs") or an image file'


@dataclass(frozen=True)
class CloudEvent:
    """One event from a payload logger. `data` is bytes, or JSON that is already parsed."""

    attributes: Mapping[str, str]
    data: Any = field(repr=False)

    @classmethod
    def read(cls, headers: Mapping[str, str], body: bytes) -> "CloudEvent":
        """Parses an HTTP request in binary mode (KServe's) or structured mode. Header names must be lower case."""
        data: Any = body
        if headers.get("content-type", "").lower().startswith(_STRUCTURED):
            envelope = _json_object(body)
            data = _decode(envelope.pop("data_base64")) if "data_base64" in envelope else envelope.pop("data", None)
            attributes = {name: value for name, value in envelope.items() if isinstance(value, str)}
        else:
            attributes = {name[3:]: unquote(value) for name, value in headers.items() if name.startswith("ce-")}
        if not (attributes.get("id") and attributes.get("type")):
            raise InvalidInputError("this is not a CloudEvent: it needs the headers ce-id and ce-type")
        return cls(attributes, data)

    @property
    def is_request(self) -> bool:
        return self.attributes["type"] == REQUEST_TYPE

    @property
    def service(self) -> str:
        return self.attributes.get("inferenceservicename", "")

    @property
    def source(self) -> str:
        return "/".join(
            filter(None, (self.attributes.get("namespace"), self.service, self.attributes.get("component")))
        )

    def images(self, preprocessing: Preprocessing) -> list[SentImage]:
        payload, binary = self.data, b""
        if isinstance(payload, bytes):
            if has_image_signature(payload[:12]):
                return [payload]
            payload, binary = _split_binary(payload)
        if not isinstance(payload, dict):
            raise InvalidInputError(f"the event's data is not an inference request; {_FORMS}")
        inputs = payload.get("inputs")
        if isinstance(inputs, list) and inputs and isinstance(inputs[0], dict) and "datatype" in inputs[0]:
            return _v2_images(inputs, binary, preprocessing)
        instances = payload.get("instances", inputs)
        if isinstance(instances, dict) and len(instances) == 1:
            (instances,) = instances.values()
        if not isinstance(instances, list):
            raise InvalidInputError(f"the event's data holds no images; {_FORMS}")
        check_count(len(instances))
        return [_v1_image(instance, preprocessing) for instance in instances]


def _split_binary(body: bytes) -> tuple[dict[str, Any], bytes]:
    """Splits a body into its JSON and the raw tensors that follow it in v2's binary extension.

    The logger drops the header that says where.
    """
    head = body[:_BINARY_HEADER_WITHIN]
    if b'"binary_data_size"' not in head:
        return _json_object(body), b""
    try:
        _, end = json.JSONDecoder().raw_decode(head.decode("latin-1"), len(head) - len(head.lstrip()))
    except (ValueError, RecursionError):
        end = len(body)
    return _json_object(body[:end]), body[end:]


def _v2_images(inputs: list[Any], binary: bytes, preprocessing: Preprocessing) -> list[SentImage]:
    if len(inputs) != 1:
        raise InvalidInputError(f"the request has {len(inputs)} inputs, and an image classifier has one")
    datatype, shape, values = (inputs[0].get(key) for key in ("datatype", "shape", "data"))
    if not (isinstance(datatype, str) and isinstance(shape, list) and all(type(size) is int for size in shape)):
        raise InvalidInputError("a v2 input needs a datatype, and a shape of whole numbers")
    if binary:
        return images_in(from_raw(binary, datatype, shape), preprocessing)
    if not isinstance(values, list):
        raise InvalidInputError("a v2 input needs its values as a list, in `data`")
    if datatype == "BYTES":
        check_count(len(values))
        return [_decode(value[0] if isinstance(value, list) and len(value) == 1 else value) for value in values]
    return images_in(from_values(values, datatype, shape), preprocessing)


def _v1_image(instance: Any, preprocessing: Preprocessing) -> SentImage:
    while isinstance(instance, dict):
        # As in {"image_bytes": {"b64": ...}, "key": "1"}, or TorchServe's {"data": ...}.
        nested = [value for value in instance.values() if isinstance(value, dict | list)]
        named = [instance[key] for key in ("b64", "data", "image", "image_bytes") if key in instance]
        candidates = named or nested or list(instance.values())
        if len(candidates) != 1:
            raise InvalidInputError('cannot tell which of an instance\'s fields is the image; name it "image"')
        (instance,) = candidates
    if isinstance(instance, str):
        return _decode(instance)
    try:
        tensor = np.array(instance)
    except (ValueError, OverflowError):
        tensor = np.array(None)
    if tensor.dtype.kind not in "fi" or len(images := images_in(tensor, preprocessing)) != 1:
        raise InvalidInputError("an instance must be one image: base64 text, or a regular array of numbers")
    return images[0]


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        parsed = from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InvalidInputError(f"the event's data is not valid JSON ({error}); {_FORMS}") from None
    if not isinstance(parsed, dict):
        raise InvalidInputError(f"the event's data is not a JSON object; {_FORMS}")
    return parsed


def _decode(text: Any) -> bytes:
    try:
        # Takes either alphabet, and a data URL.
        return base64.urlsafe_b64decode(text.rpartition("base64,")[2] + "==")
    except (ValueError, AttributeError):
        raise InvalidInputError("an image in JSON must be base64 text") from None
