"""The Open Inference Protocol's REST form, under `/v2`, with Triton's extension for binary tensors."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import numpy as np
from aiohttp import web
from numpy.typing import NDArray

from sufficio.engine.engine import CallInfo
from sufficio.engine.served_model import ServedModel
from sufficio.errors import InvalidInputError
from sufficio.oip.tensors import to_raw
from sufficio.server.http_requests import BodyReader, headers_of
from sufficio.server.inference_json import json_object, v2_id, v2_images
from sufficio.server.oip_outputs import OUTPUTS
from sufficio.server.oip_protocol import Inference, InferenceProtocol
from sufficio.server.tensor_images import check_headers
from sufficio.server.uploads import MAX_REQUEST_BYTES, Uploads

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

_ADVICE = f'send {{"inputs": [...]}}, and before binary data give the JSON\'s length in {JSON_LENGTH_HEADER}'


@dataclass(frozen=True)
class _RestInference:
    inference: Inference
    binary_outputs: set[str]


class OipRoutes:
    def __init__(self, protocol: InferenceProtocol, uploads: Uploads) -> None:
        self._protocol = protocol
        self._bodies = BodyReader(uploads, MAX_REQUEST_BYTES, "send smaller batches")
        self._parsing = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        routes = [
            web.get("/v2", self._server_metadata),
            web.get("/v2/health/live", self._live),
            web.get("/v2/health/ready", self._ready),
            web.get("/v2/models", self._model_names),
        ]
        for model in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
            routes += [
                web.get(model, self._model_metadata),
                web.get(f"{model}/ready", self._model_ready),
                web.post(f"{model}/infer", self._infer),
            ]
        return routes

    async def _server_metadata(self, request: web.Request) -> web.Response:
        return web.json_response(self._protocol.server_metadata() | {"extensions": ["binary_tensor_data"]})

    async def _live(self, request: web.Request) -> web.Response:
        return web.json_response({"live": True})

    async def _ready(self, request: web.Request) -> web.Response:
        return self._readiness()

    async def _model_names(self, request: web.Request) -> web.Response:
        return web.json_response({"models": list(self._protocol.engine.repository.models)})

    async def _model_metadata(self, request: web.Request) -> web.Response:
        return web.json_response(self._protocol.model_metadata(*_name_and_version(request)))

    async def _model_ready(self, request: web.Request) -> web.Response:
        return self._readiness(name=self._protocol.model(*_name_and_version(request)).name)

    def _readiness(self, **fields: str) -> web.Response:
        ready = self._protocol.is_ready
        status = HTTPStatus.OK if ready else HTTPStatus.SERVICE_UNAVAILABLE
        return web.json_response({**fields, "ready": ready}, status=status)

    async def _infer(self, request: web.Request) -> web.Response:
        (name, version), engine = _name_and_version(request), self._protocol.engine
        call = CallInfo("POST /v2/models/{model}/infer", headers_of(request), model=name)
        with engine.receiving(call):
            self._protocol.model(name, version)
            body = await self._bodies.read(request)
            call.size = len(body)
            with engine.holding_room(call):
                # Parsed JSON takes many times its text's memory.
                async with self._parsing:
                    served, length = self._protocol.model(name, version), request.headers.get(JSON_LENGTH_HEADER)
                    asked = await asyncio.to_thread(_translate, body, length, served)
            del body  # The engine lets go of each image once it is decoded.
        fields, arrays = await self._protocol.infer(asked.inference, call)
        if all(array.ndim < 3 for array in arrays.values()):
            return _response(fields, arrays, asked.binary_outputs)
        # Masks and maps are slow to write as JSON.
        return await asyncio.to_thread(_response, fields, arrays, asked.binary_outputs)


def _name_and_version(request: web.Request) -> tuple[str, str]:
    return request.match_info["model"], request.match_info.get("version", "")


def _translate(body: bytes, json_length: str | None, served: ServedModel) -> _RestInference:
    end = len(body)
    if json_length is not None:
        if not (json_length.isascii() and json_length.isdecimal() and len(json_length) < 20):
            raise InvalidInputError(f"{JSON_LENGTH_HEADER} must be the JSON's length in bytes")
        if (end := int(json_length)) > len(body):
            raise InvalidInputError(f"{JSON_LENGTH_HEADER} is {end:,}, and the body has only {len(body):,} bytes")
    if json_length is not None and not end:
        # Triton's raw form: the body is one input, which for us is an image file.
        inference = Inference.of(served, "", [body], [], {})
        return _RestInference(inference, set(inference.outputs))
    payload = json_object(body[:end], _ADVICE)
    parameters, outputs = _parameters(payload), payload.get("outputs") or []
    if not (isinstance(outputs, list) and all(isinstance(o, dict) and type(o.get("name")) is str for o in outputs)):
        raise InvalidInputError('"outputs" must be a list of objects, each with a "name"')
    asked = {output["name"]: _parameters(output) for output in outputs}
    if any(each.get("classification") or each.get("shared_memory_region") for each in asked.values()):
        raise InvalidInputError("outputs have no classification or shared memory here; ask for `label` or `logits`")
    images = v2_images(payload.get("inputs"), body[end:], served.model.manifest.preprocessing)
    inference = Inference.of(served, v2_id(payload), images, asked, parameters)
    if len(images) > 1:
        check_headers(inference.requests)
    by_default = parameters.get("binary_data_output", False)
    binary = {name for name in inference.outputs if asked.get(name, {}).get("binary_data", by_default)}
    return _RestInference(inference, binary)


def _parameters(owner: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(parameters := owner.get("parameters") or {}, dict):
        raise InvalidInputError('"parameters" must be a JSON object')
    return parameters


def _response(fields: Mapping[str, str], arrays: Mapping[str, NDArray[Any]], binary: set[str]) -> web.Response:
    outputs, raw = [], []
    for name, array in arrays.items():
        datatype = OUTPUTS[name].datatype
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if name in binary:
            raw.append(to_raw(array, datatype))
            output["parameters"] = {"binary_data_size": len(raw[-1])}
        else:
            output["data"] = _json_values(array.ravel(), datatype)
        outputs.append(output)
    text = json.dumps({**fields, "outputs": outputs}).encode()
    if not raw:
        return web.Response(body=text, content_type="application/json")
    return web.Response(body=b"".join([text, *raw]), headers={JSON_LENGTH_HEADER: str(len(text))})


def _json_values(values: NDArray[Any], datatype: str) -> Any:
    if datatype == "FP32":
        # JSON has no NaN. NumPy, and so each client, reads null as one.
        return np.where(np.isfinite(values), values.astype(np.float32).astype(object), np.array(None)).tolist()
    return (values.astype(np.uint8) if datatype == "UINT8" else values).tolist()
