"""One image in each form that KServe's payload logger may pass on. The headers are those that it sets."""

import base64
import json

import numpy as np

from tests.support.images import encode, patch_image

PIXELS = patch_image()
TENSOR = PIXELS.transpose(2, 0, 1).astype(np.float32) / np.float32(255)
TEXT = base64.b64encode(encode(PIXELS)).decode()
HEADERS = {
    "Ce-Specversion": "1.0",
    "Ce-Type": "org.kubeflow.serving.inference.request",
    "Ce-Source": "http://localhost:9081/",
    "Ce-Inferenceservicename": "colours",
    "Ce-Namespace": "shop",
    "Ce-Component": "predictor",
    "Ce-Endpoint": "default",
    "Content-Type": "application/json",
}


def v2(datatype, shape, **fields):
    return {"inputs": [{"name": "input__0", "datatype": datatype, "shape": shape, **fields}]}


BODIES = {
    "v1 tensor": {"instances": [TENSOR.tolist()]},
    "v1 channels last": {"instances": [TENSOR.transpose(1, 2, 0).tolist()]},
    "v1 pixels": {"instances": [{"image": PIXELS.tolist()}]},
    "v1 tensorflow": {"instances": [{"image_bytes": {"b64": TEXT}, "key": "1"}]},
    "v1 torchserve": {"instances": [{"data": TEXT, "target": 0}]},
    "v2 flat": v2("FP32", [1, 3, 48, 48], data=TENSOR.ravel().tolist()),
    "v2 nested": v2("UINT8", [1, 48, 48, 3], data=[PIXELS.tolist()]),
    "v2 bytes": v2("BYTES", [1], data=[TEXT]),
    "v2 binary": json.dumps(v2("FP32", [1, 3, 48, 48], parameters={"binary_data_size": TENSOR.nbytes})).encode()
    + TENSOR.tobytes(),
    "file": encode(PIXELS),
}


def as_bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()
