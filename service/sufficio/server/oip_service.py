"""The Open Inference Protocol (KServe v2) over gRPC."""

import asyncio
from contextlib import suppress
from typing import Any

import grpc

from sufficio.engine.served_model import ServedModel
from sufficio.errors import InvalidInputError, SufficioError
from sufficio.oip.messages import SERVICE_NAME, message_class
from sufficio.oip.tensors import read_tensor, to_raw
from sufficio.server.grpc_uploads import GrpcUploads
from sufficio.server.handlers import Method, Rpc, service_handler
from sufficio.server.oip_outputs import OUTPUTS
from sufficio.server.oip_protocol import Inference, InferenceProtocol
from sufficio.server.tensor_images import check_headers, images_in
from sufficio.server.tokens import BearerTokens


class OipServicer:
    def __init__(self, protocol: InferenceProtocol) -> None:
        self._protocol = protocol

    def handler(self, tokens: BearerTokens, uploads: GrpcUploads) -> grpc.GenericRpcHandler:
        def simple(name: str, fields: Any) -> Method:
            async def method(rpc: Rpc) -> Any:
                return message_class(f"{name}Response")(**fields(await rpc.request(message_class(f"{name}Request"))))

            return method

        answers = {
            "ServerLive": lambda _: {"live": True},
            "ServerReady": lambda _: {"ready": self._protocol.is_ready},
            "ServerMetadata": lambda _: self._protocol.server_metadata(),
            "ModelReady": self._model_ready,
            "ModelMetadata": lambda request: self._protocol.model_metadata(request.name, request.version),
        }
        methods = {name: simple(name, fields) for name, fields in answers.items()}
        return service_handler(SERVICE_NAME, tokens, uploads, methods | {"ModelInfer": self._infer})

    def _model_ready(self, request: Any) -> dict[str, Any]:
        with suppress(SufficioError):
            self._protocol.model(request.name, request.version)
            return {"ready": self._protocol.is_ready}
        return {"ready": False}

    async def _infer(self, rpc: Rpc) -> Any:
        call, engine = rpc.call_info(f"{SERVICE_NAME}/ModelInfer"), self._protocol.engine
        with engine.receiving(call):
            message = await rpc.request(message_class("ModelInferRequest"))
            call.model, call.size = message.model_name, rpc.size
            inference = _translate(message, self._protocol.model(message.model_name, message.model_version))
            del message  # The engine lets go of each image once it is decoded.
            if len(inference.requests) > 1:
                with engine.holding_room(call):
                    await asyncio.to_thread(check_headers, inference.requests)
        fields, arrays = await self._protocol.infer(inference, call)
        response = message_class("ModelInferResponse")(**fields)
        for name, array in arrays.items():
            response.outputs.add(name=name, datatype=OUTPUTS[name].datatype, shape=array.shape)
            response.raw_output_contents.append(to_raw(array, OUTPUTS[name].datatype))
        return response


def _translate(request: Any, served: ServedModel) -> Inference:
    if len(request.inputs) != 1 or len(request.raw_input_contents) > 1:
        raise InvalidInputError(f"the request has {len(request.inputs)} inputs; send the images as one, of any name")
    raw = request.raw_input_contents[0] if request.raw_input_contents else None
    images = images_in(read_tensor(request.inputs[0], raw), served.model.manifest.preprocessing)
    parameters = {
        name: getattr(parameter, field)
        for name, parameter in request.parameters.items()
        if (field := parameter.WhichOneof("parameter_choice"))
    }
    return Inference.of(served, request.id, images, (output.name for output in request.outputs), parameters)
