"""The Open Inference Protocol (KServe v2), apart from how it travels. Its gRPC and REST forms both call this."""

import asyncio
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sufficio
from sufficio.auditing.request import AuditRequest
from sufficio.engine.engine import CallInfo, Engine
from sufficio.engine.served_model import ServedModel
from sufficio.errors import InvalidInputError, UnknownModelError
from sufficio.inputs.hashes import SentImage
from sufficio.server.oip_outputs import OUTPUTS
from sufficio.server.tensor_images import batch_requests

PARAMETERS: dict[str, Any] = {
    "budget": int,
    "baseline": str,
    "search": str,
    "mode": str,
    "sample_rate": float,
    "source": str,
    "target": str,
}


@dataclass(frozen=True)
class Inference:
    """An inference request, translated: an audit for each image, and the outputs wanted."""

    id: str
    requests: list[AuditRequest]
    outputs: list[str]

    @classmethod
    def of(
        cls,
        served: ServedModel,
        given_id: str,
        images: list[SentImage],
        outputs: Iterable[str],
        parameters: Mapping[str, Any],
    ) -> "Inference":
        request_id, options, names = given_id or uuid.uuid4().hex, _options(parameters), _output_names(outputs)
        requests = batch_requests(images, request_id, model=served.name, return_heat_map="heat_map" in names, **options)
        return cls(request_id, requests, names)


class InferenceProtocol:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_ready = True

    def server_metadata(self) -> dict[str, Any]:
        return {"name": "sufficio", "version": sufficio.__version__}

    def model(self, name: str, version: str) -> ServedModel:
        served = self.engine.repository.get(name)
        if version not in ("", served.version):
            raise UnknownModelError(f"{served.name} is served at version {served.version}; give that, or none")
        return served

    def model_metadata(self, name: str, version: str) -> dict[str, Any]:
        served = self.model(name, version)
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

    async def infer(self, inference: Inference, call: CallInfo) -> tuple[dict[str, str], dict[str, NDArray[Any]]]:
        """The response's plain fields, and its outputs by name."""
        tasks = self.engine.start_audits(inference.requests, call)
        try:
            audits = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        arrays = {}
        for name in inference.outputs:
            output = OUTPUTS[name]
            values = [output.value(audit) for audit in audits]
            arrays[name] = np.array(values, object if output.datatype == "BYTES" else None)
        model = audits[0].model
        return {"model_name": inference.requests[0].model, "model_version": model.version, "id": inference.id}, arrays


def _output_names(asked: Iterable[str]) -> list[str]:
    names = [*dict.fromkeys(asked)]
    if unknown := [name for name in names if name not in OUTPUTS]:
        raise InvalidInputError(f"there is no output {unknown[0][:100]!r}; choose from {', '.join(OUTPUTS)}")
    return names or [name for name, output in OUTPUTS.items() if output.by_default]


def _options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The audit options among a request's parameters. Others are ignored: clients and gateways add their own."""
    options = {}
    for name, kind in PARAMETERS.items():
        if (value := parameters.get(name)) is not None:
            try:
                options[name] = kind(value)
            except (ValueError, TypeError, OverflowError):
                raise InvalidInputError(f"the parameter {name} must be a number") from None
    return options
