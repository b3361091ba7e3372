"""Audits on a Sufficio server, with the same request and result as a model in this process."""

import math
import os
import time
from functools import cached_property
from typing import Any, TypeVar

import grpc
import numpy as np

from sufficio.audit.probes import Pixels
from sufficio.audit.results import (
    AreaFlag,
    Attribution,
    AttributionMethod,
    Band,
    LabelDecision,
    Mps,
    MpsStatus,
    MultiLabel,
    Prediction,
    Region,
    RegionSource,
    Rival,
)
from sufficio.audit.settings import Baseline
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import Audit, AuditRequest, ModelIdentity
from sufficio.bundle.reading import Bundle
from sufficio.errors import InvalidInputError, SetupError, SufficioError, UnavailableError
from sufficio.inputs.framing import Geometry
from sufficio_client import Client, decode_mask
from sufficio_client.v1 import audit_pb2 as pb

_CONNECT_SECONDS = 10
_PAUSES_FOR_A_BUSY_SERVER = (1, 2, 4, 8, 15, 30)
REQUESTS_AT_ONCE = 4
_ENUMS = {kind.__name__: kind for kind in (MpsStatus, Baseline, AreaFlag, AttributionMethod, RegionSource)}

Result = TypeVar("Result")


class ServerAuditor:
    """Audits images on one model of the server at `HOST:PORT` or `tls://HOST:PORT`.

    Given a `bundle`, the served model must have that bundle's version.
    """

    def __init__(self, address: str, name: str | None, options: ModelOptions, bundle: Bundle | None = None) -> None:
        if options.backend or options.width:
            raise InvalidInputError("--backend and --width are the server's to choose; give them to `sufficio serve`")
        self._client, self.requests_at_once = connect(address), options.threads or REQUESTS_AT_ONCE
        try:
            name = _choose_model(_list_models(self._client, address), name, bundle)
        except SufficioError:
            self.close()
            raise
        self._fixed = {"model": name, "search": options.search, "budget": options.budget, "baseline": options.baseline}

    @cached_property
    def identity(self) -> ModelIdentity:
        """The model's name, version and search id, from the server, whose defaults and cap decide the last."""
        return self.audit(AuditRequest(np.zeros((1, 1), np.uint8), unmonitored=True, sample_rate=0)).model

    def audit(self, request: AuditRequest) -> Audit:
        """Audits one image. It waits and tries again while the server's queue is full."""
        options: Any = vars(request) | {
            key: value for key, value in self._fixed.items() if getattr(request, key) in (None, "")
        }
        pauses = iter(_PAUSES_FOR_A_BUSY_SERVER)
        while True:
            try:
                response = self._client.audit(**options)
                if request.target and not response.HasField("multi_label"):
                    raise InvalidInputError("this server takes no target; upgrade it")
                return from_response(response)
            except grpc.RpcError as error:
                code = error.code()
                if code is grpc.StatusCode.RESOURCE_EXHAUSTED and (pause := next(pauses, None)):
                    time.sleep(pause)
                elif code is grpc.StatusCode.INVALID_ARGUMENT:
                    raise InvalidInputError(error.details()) from error
                else:
                    raise UnavailableError(f"{code.name}: {error.details()}") from error

    def close(self) -> None:
        self._client.close()


def connect(server: str) -> Client:
    """A client of the server. Credentials come from the environment, not the shell's history."""

    def variable(name: str) -> str | None:
        return os.environ.get(f"SUFFICIO_CLIENT_{name}") or None

    try:
        return Client(
            server.removeprefix("tls://"),
            timeout=math.inf,
            tls=server.startswith("tls://"),
            token=variable("TOKEN"),
            ca_file=variable("CA_FILE"),
            cert_file=variable("CERT_FILE"),
            key_file=variable("KEY_FILE"),
            server_name=variable("SERVER_NAME"),
        )
    except ValueError as error:
        raise InvalidInputError(str(error)) from error


def from_response(response: pb.AuditResponse) -> Audit:
    """A server's answer as an `Audit`. Its logits and its heat map are empty unless they were asked for."""
    mps, attribution, heat = response.mps, response.attribution, response.attribution.heat_map
    mask = np.frombuffer(decode_mask(mps.mask), np.uint8).reshape(mps.mask.height, mps.mask.width) > 0
    heat_map = np.frombuffer(heat.data, np.uint8).reshape(heat.height, heat.width) / np.float32(255)
    return _from_message(
        Audit,
        response,
        prediction=_from_message(Prediction, response.prediction),
        top_classes=tuple(_from_message(Prediction, each) for each in response.top_classes),
        multi_label=_multi_label(response.multi_label) if response.HasField("multi_label") else None,
        mps=_from_message(
            Mps,
            mps,
            mask=mask if mps.HasField("mask") else None,
            rival=_from_message(Rival, mps.rival) if mps.HasField("rival") else None,
            evidence=_pixels(mps.evidence),
            evidence_background=_pixels(mps.evidence_background),
        ),
        attribution=_from_message(Attribution, attribution, heat_map=heat_map),
        regions=tuple(_from_message(Region, each) for each in response.regions),
        band=_from_message(Band, response.band),
        logits=np.array(response.logits, np.float32),
        embedding=None,
        model=_from_message(ModelIdentity, response.model),
        geometry=_from_message(Geometry, response.geometry),
    )


def _multi_label(message: pb.MultiLabel) -> MultiLabel:
    labels = tuple(_from_message(LabelDecision, each) for each in message.labels)
    return MultiLabel(tuple(message.on), labels, _from_message(Prediction, message.explained))


def _pixels(image: pb.RawImage) -> Pixels | None:
    shape = (image.height, image.width, image.channels)[: 2 if image.channels == 1 else 3]
    return np.frombuffer(image.data, np.uint8).reshape(shape) if image.data else None


def _from_message(kind: type[Result], message: Any, **given: object) -> Result:
    """Fills a dataclass from the message whose fields have the same names, apart from those `given`."""
    for name in vars(kind)["__dataclass_fields__"].keys() - given.keys():
        field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
        if field.has_presence and not message.HasField(name):
            value = None
        elif field.enum_type:
            if value not in field.enum_type.values_by_number:
                raise SetupError(
                    f"the server sent a {field.enum_type.name} that this Sufficio does not know; upgrade it"
                )
            prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
            value = _ENUMS[field.enum_type.name][field.enum_type.values_by_number[value].name.removeprefix(prefix)]
        given[name] = value
    return kind(**given)


def _list_models(client: Client, address: str) -> list[pb.ModelInfo]:
    try:
        return client.list_models(timeout=_CONNECT_SECONDS)
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.UNAUTHENTICATED:
            raise SetupError(f"the server at {address} needs a valid token; set SUFFICIO_CLIENT_TOKEN") from error
        raise SetupError(
            f"no Sufficio server answers at {address} ({error.code().name}); start one with `sufficio serve`, "
            "and give its gRPC port. If it uses TLS, write tls://HOST:PORT, and see SUFFICIO_CLIENT_CA_FILE"
        ) from error


def _choose_model(models: list[pb.ModelInfo], name: str | None, bundle: Bundle | None) -> str:
    names = [
        info.name for info in models if name in (None, info.name) and not (bundle and bundle.version != info.version)
    ]
    if bundle and not names:
        served = ", ".join(f"{info.name} (version {info.version})" for info in models)
        raise InvalidInputError(
            f"{bundle.name} has version {bundle.version}, and the server has {served}; serve this bundle"
        )
    if not bundle and len(names) != 1:
        raise InvalidInputError(f"choose one of the server's models with --model: {', '.join(m.name for m in models)}")
    return bundle.name if bundle and bundle.name in names else names[0]
