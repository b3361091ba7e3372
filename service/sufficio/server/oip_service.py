"""The Open Inference Protocol (KServe v2) over gRPC."""

import asyncio
import uuid
from contextlib import suppress
from typing import Any

import grpc
import numpy as np

import sufficio
from sufficio.engine.engine import Engine
from sufficio.engine.served_model import ServedModel
from sufficio.errors import InvalidInputError, SufficioError, UnknownModelError
from sufficio.inputs.hashes import SentImage
from sufficio.oip.messages import SERVICE_NAME, message_class
from sufficio.oip.tensors import read_tensor, to_raw
from sufficio.server.handlers import Method, Rpc, service_handler
from sufficio.server.oip_outputs import OUTPUTS
from sufficio.server.tensor_images import batch_requests, check_headers, images_in
from sufficio.server.tokens import BearerTokens

_PARAMETERS: dict[str, Any] = {
    "budget": int,
    "baseline": str,
    "search": str,
    "mode": str,
    "sample_rate": float,
    "source": str,
    "target": str,
}


class OipServicer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.is_ready = True

    def handler(self, tokens: BearerTokens) -> grpc.GenericRpcHandler:
        def simple(name: str, fields: Any) -> Method:
            async def method(rpc: Rpc) -> Any:
                return message_class(f"{name}Response")(**fields(await rpc.request(message_class(f"{name}Request"))))

            return method

        answers = {
            "ServerLive": lambda _: {"live": True},
            "ServerReady": lambda _: {"ready": self.is_ready},
            "ServerMetadata": lambda _: {"name": "sufficio", "version": sufficio.__version__},
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
        }
        methods = {name: simple(name, fields) for name, fields in answers.items()}
        return service_handler(SERVICE_NAME, tokens, methods | {"ModelInfer": self._infer})

    def _model(self, name: str, version: str) -> ServedModel:
        served = self._engine.repository.get(name)
        if version not in ("", served.version):
            raise UnknownModelError(f"{served.name} is served at version {served.version}; give that, or none")
        return served

    def _model_ready(self, request: Any) -> dict[str, Any]:
        with suppress(SufficioError):
            self._model(request.name, request.version)
            return {"ready": self.is_ready}
        return {"ready": False}

    def _model_metadata(self, request: Any) -> dict[str, Any]:
        served = self._model(request.name, request.version)
        return {
            "name": served.name,
            "versions": [served.version],
            "platform": "sufficio",
            "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
            "outputs": [
                {"name": name, "datatype": output.datatype, "shape": [-1, *output.row_shape(served)]}
                for name, output in OUTPUTS.items()
            ],
        }

    async def _infer(self, rpc: Rpc) -> Any:
        call = rpc.call_info(f"{SERVICE_NAME}/ModelInfer")
        with self._engine.receiving(call):
            message = await rpc.request(message_class("ModelInferRequest"))
            call.model, call.size = message.model_name, rpc.size
            served = self._model(message.model_name, message.model_version)
            names, request_id, options = _output_names(message), message.id or uuid.uuid4().hex, _options(message)
            images = _images(message, served)
            if len(images) > 1:
                await asyncio.to_thread(check_headers, images)
            requests = batch_requests(images, request_id, model=served.name, **options)
            del message, images  # The engine lets go of each image once it is decoded.
        tasks = self._engine.start_audits(requests, call)
        try:
            audits = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        response = message_class("ModelInferResponse")(
            model_name=served.name, model_version=audits[0].model.version, id=request_id
        )
        for name in names:
            output = OUTPUTS[name]
            values = [output.value(audit) for audit in audits]
            array = np.array(values, object if output.datatype == "BYTES" else None)
            response.outputs.add(name=name, datatype=output.datatype, shape=array.shape)
            response.raw_output_contents.append(to_raw(array, output.datatype))
        return response


def _images(request: Any, served: ServedModel) -> list[SentImage]:
    if len(request.inputs) != 1 or len(request.raw_input_contents) > 1:
        raise InvalidInputError(f"the request has {len(request.inputs)} inputs; send the images as one, of any name")
    raw = request.raw_input_contents[0] if request.raw_input_contents else None
    return images_in(read_tensor(request.inputs[0], raw), served.model.manifest.preprocessing)


def _output_names(request: Any) -> list[str]:
    names = [*dict.fromkeys(output.name for output in request.outputs)]
    if unknown := [name for name in names if name not in OUTPUTS]:
        raise InvalidInputError(f"there is no output {unknown[0][:100]!r}; choose from {', '.join(OUTPUTS)}")
    return names or [name for name, output in OUTPUTS.items() if output.by_default]


def _options(request: Any) -> dict[str, Any]:
    """The audit options among a request's parameters. Others are ignored: clients and gateways add their own."""
    options = {}
    for name, kind in _PARAMETERS.items():
        if name in request.parameters and (field := request.parameters[name].WhichOneof("parameter_choice")):
            try:
                options[name] = kind(getattr(request.parameters[name], field))
            except (ValueError, OverflowError):
                raise InvalidInputError(f"the parameter {name} must be a number") from None
    return options
