"""The Open Inference Protocol (KServe v2) over gRPC."""

import asyncio
import uuid
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import grpc
import numpy as np

import sufficio
from sufficio.audit.settings import SearchMode
from sufficio.auditing.request import Audit, Job, Terms, choose
from sufficio.engine.engine import Engine
from sufficio.engine.served import ServedModel
from sufficio.errors import InvalidInputError, SufficioError, UnknownModelError
from sufficio.inputs.hashes import SentImage
from sufficio.oip.messages import SERVICE_NAME, message_class
from sufficio.oip.tensors import read_tensor, to_raw
from sufficio.server.calls import Call, open_call
from sufficio.server.handlers import Method, Rpc, service_handler
from sufficio.server.oip_outputs import OUTPUTS
from sufficio.server.tensor_images import check_headers, images_in, numbered
from sufficio.server.tokens import Tokens

_PARAMETERS: dict[str, Any] = {
    "budget": int,
    "baseline": str,
    "search": str,
    "mode": str,
    "sample_rate": float,
    "source": str,
}
_SPAN = f"{SERVICE_NAME}/ModelInfer"


class OipServicer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.is_ready = True

    def handler(self, tokens: Tokens) -> grpc.GenericRpcHandler:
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
        with open_call(self._engine, _SPAN, rpc.headers, rpc.context.time_remaining()) as call:
            request = await rpc.request(message_class("ModelInferRequest"))
            call.served = served = self._model(request.model_name, request.model_version)
            names, request_id, options = _output_names(request), request.id or uuid.uuid4().hex, _options(request)
            images = _images(request, served)
            del request
            if len(images) > 1:
                await asyncio.to_thread(check_headers, images)
                self._engine.queue.check_room(len(images), rpc.size + len(images) * served.input_bytes, already_in=1)
                call.caller.place.reserved = True
            ids, size = numbered(request_id, len(images)), rpc.size // len(images)

            async def audit_another(request_id: str) -> Audit:
                with open_call(
                    self._engine, _SPAN, rpc.headers, rpc.context.time_remaining(), reserved=True
                ) as another:
                    return await _audit(another, served, images.pop(0), request_id, options, size)

            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(_audit(call, served, images.pop(0), ids[0], options, size))]
                    tasks += [group.create_task(audit_another(each)) for each in ids[1:]]
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        response = message_class("ModelInferResponse")(
            model_name=served.name, model_version=served.version, id=request_id
        )
        for name in names:
            output = OUTPUTS[name]
            values = [output.value(task.result(), each) for task, each in zip(tasks, ids, strict=True)]
            array = np.array(values, object if output.datatype == "BYTES" else None)
            response.outputs.add(name=name, datatype=output.datatype, shape=array.shape)
            response.raw_output_contents.append(to_raw(array, output.datatype))
        return response


def _audit(
    call: Call, served: ServedModel, image: SentImage, request_id: str, options: dict[str, Any], size: int
) -> Coroutine[Any, Any, Audit]:
    job = Job(image, budget=options.get("budget"), baseline=options.get("baseline"), search=options.get("search"))
    mode = choose(SearchMode, options["mode"], "mode") if "mode" in options else None
    return call.audit(served, job, Terms(request_id, options.get("source", ""), mode, options.get("sample_rate")), size)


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
    """Other parameters are passed over, since clients and gateways add their own."""
    options = {}
    for name, kind in _PARAMETERS.items():
        if name in request.parameters and (field := request.parameters[name].WhichOneof("parameter_choice")):
            try:
                options[name] = kind(getattr(request.parameters[name], field))
            except (ValueError, OverflowError):
                raise InvalidInputError(f"the parameter {name} must be a number") from None
    return options
