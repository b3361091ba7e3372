"""Reads the CloudEvents of KServe's payload logger, whose data is the body of a v1 or v2 inference request."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np

from sufficio.auditing.request import MAX_TAG_LENGTH
from sufficio.bundle.manifest import Preprocessing
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import has_image_signature
from sufficio.inputs.hashes import SentImage
from sufficio.server.inference_json import from_base64, json_object, v2_id, v2_images
from sufficio.server.tensor_images import MAX_IMAGES, check_count, images_in

REQUEST_TYPE = "org.kubeflow.serving.inference.request"

_STRUCTURED = "application/cloudevents+json"
_BINARY_HEADER_WITHIN = 2**16
# The images of a batch add their numbers to it.
_LONGEST_ID = MAX_TAG_LENGTH - len(f"/{MAX_IMAGES}")
_FORMS = 'send a v1 request ("instances"), a v2 request ("inputs") or an image file'


@dataclass(frozen=True)
class CloudEvent:
    """One event from a payload logger. `data` is bytes, or JSON that is already parsed."""

    attributes: Mapping[str, str]
    data: Any = field(repr=False)

    @classmethod
    def from_headers(cls, headers: Mapping[str, str]) -> "CloudEvent | None":
        """An event in binary mode (KServe's), without its data. None in structured mode, where the body says it all.

        Header names must be lower case.
        """
        if headers.get("content-type", "").lower().startswith(_STRUCTURED):
            return None
        return cls({name[3:]: unquote(value) for name, value in headers.items() if name.startswith("ce-")}, None)

    @classmethod
    def read(cls, headers: Mapping[str, str], body: bytes) -> "CloudEvent":
        if event := cls.from_headers(headers):
            return cls(event.attributes, body)
        envelope = json_object(body, _FORMS)
        data = from_base64(envelope.pop("data_base64")) if "data_base64" in envelope else envelope.pop("data", None)
        return cls({name: value for name, value in envelope.items() if isinstance(value, str)}, data)

    def __post_init__(self) -> None:
        if not (self.attributes.get("id") and self.attributes.get("type")):
            raise InvalidInputError("this is not a CloudEvent: it needs the headers ce-id and ce-type")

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

    def request(self, preprocessing: Preprocessing) -> tuple[str, list[SentImage]]:
        """The request's id and its images. A v2 body's id wins over the event's, since its caller knows that one."""
        payload, binary, event_id = self.data, b"", self.attributes["id"]
        if isinstance(payload, bytes):
            if has_image_signature(payload):
                return event_id, [payload]
            payload, binary = _split_binary(payload)
        if not isinstance(payload, dict):
            raise InvalidInputError(f"the event's data is not an inference request; {_FORMS}")
        inputs = payload.get("inputs")
        if isinstance(inputs, list) and inputs and isinstance(inputs[0], dict) and "datatype" in inputs[0]:
            body_id = v2_id(payload)
            return body_id if 0 < len(body_id) <= _LONGEST_ID else event_id, v2_images(inputs, binary, preprocessing)
        instances = payload.get("instances", inputs)
        if isinstance(instances, dict) and len(instances) == 1:
            (instances,) = instances.values()
        if not isinstance(instances, list):
            raise InvalidInputError(f"the event's data holds no images; {_FORMS}")
        check_count(len(instances))
        return event_id, [_v1_image(instance, preprocessing) for instance in instances]


def _split_binary(body: bytes) -> tuple[dict[str, Any], bytes]:
    """Splits a body into its JSON and the raw tensors that follow it in v2's binary extension.

    The logger drops the header that says where.
    """
    head = body[:_BINARY_HEADER_WITHIN]
    if b'"binary_data_size"' not in head:
        return json_object(body, _FORMS), b""
    try:
        _, end = json.JSONDecoder().raw_decode(head.decode("latin-1"), len(head) - len(head.lstrip()))
    except (ValueError, RecursionError):
        end = len(body)
    return json_object(body[:end], _FORMS), body[end:]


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
        return from_base64(instance)
    try:
        tensor = np.array(instance)
    except (ValueError, OverflowError):
        tensor = np.array(None)
    if tensor.dtype.kind not in "fi" or len(images := images_in(tensor, preprocessing)) != 1:
        raise InvalidInputError("an instance must be one image: base64 text, or a regular array of numbers")
    return images[0]
