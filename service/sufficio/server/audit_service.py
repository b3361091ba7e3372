"""`sufficio.v1.AuditService`: its RPCs, and the translation between its messages and the engine's own types."""

import asyncio
from dataclasses import asdict
from functools import cache
from typing import Any

import grpc
import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

import sufficio
from sufficio.audit.probes import Mask, Pixels
from sufficio.audit.settings import Baseline
from sufficio.auditing.request import DEFAULT_TOP_K, MAX_TAG_LENGTH, Audit, AuditRequest
from sufficio.engine.engine import CallInfo, Engine
from sufficio.engine.repository import ServedModel
from sufficio.engine.statuses import status_of
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import ImageSource, raw_pixels
from sufficio.log.labels import Chosen
from sufficio.server.grpc_uploads import GrpcUploads
from sufficio.server.handlers import Rpc, service_handler
from sufficio.server.settings import ServerSettings
from sufficio.server.tokens import BearerTokens
from sufficio_client.v1 import audit_pb2 as pb

# A stream is not read further while this many of its requests await an answer.
STREAM_WINDOW = 8

_COPIED_FIELDS = (
    "model", "request_id", "source", "unmonitored", "target",
    "return_mask", "return_heat_map", "return_logits", "return_evidence",
)  # fmt: skip

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["AuditService"].full_name


class AuditServicer:
    def __init__(self, engine: Engine, settings: ServerSettings) -> None:
        self._engine, self._settings = engine, settings

    def handler(self, tokens: BearerTokens, uploads: GrpcUploads) -> grpc.GenericRpcHandler:
        return service_handler(
            SERVICE_NAME,
            tokens,
            uploads,
            unary={
                "Audit": self._audit,
                "ListModels": self._list_models,
                "Feedback": self._feedback,
                "GetSettings": self._get_settings,
            },
            streaming={"AuditStream": self._audit_stream},
        )

    async def _audit(self, rpc: Rpc) -> pb.AuditResponse:
        call = rpc.call_info(f"{SERVICE_NAME}/Audit")
        with self._engine.receiving(call):
            request = to_request(await rpc.request(pb.AuditRequest), call, rpc.size)
        return to_response(await self._engine.audit(request, call), request)

    async def _audit_stream(self, rpc: Rpc) -> None:
        answers: asyncio.Queue[asyncio.Task[pb.AuditStreamResponse] | None] = asyncio.Queue()
        window = asyncio.Semaphore(STREAM_WINDOW)
        # A failed read must not cancel a write: gRPC could then send no status, and the caller would hang.
        writing = asyncio.Lock()

        async def next_message() -> Any:
            try:
                return await rpc.next_in_stream(pb.AuditStreamRequest)
            except Exception:
                await writing.acquire()
                raise

        async def read(tasks: asyncio.TaskGroup) -> None:
            while await window.acquire() and (message := await next_message()) is not None:
                answers.put_nowait(tasks.create_task(self._answer_in_stream(rpc, message.request, rpc.size)))
                del message
            answers.put_nowait(None)

        try:
            # If the caller goes away, the group cancels every audit under way.
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(read(tasks))
                while result := await answers.get():
                    answer = await result
                    async with writing:
                        await rpc.context.write(answer)
                    window.release()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _answer_in_stream(self, rpc: Rpc, message: pb.AuditRequest, size: int) -> pb.AuditStreamResponse:
        request_id, call = message.request_id[:MAX_TAG_LENGTH], rpc.call_info(f"{SERVICE_NAME}/AuditStream")
        try:
            with self._engine.receiving(call):
                request = to_request(message, call, size)
            del message  # It holds the image too.
            return pb.AuditStreamResponse(response=to_response(await self._engine.audit(request, call), request))
        except Exception as error:
            code, text = status_of(error)
            return pb.AuditStreamResponse(error=pb.AuditError(request_id=request_id, code=code.value[0], message=text))

    async def _list_models(self, rpc: Rpc) -> pb.ListModelsResponse:
        await rpc.request(pb.ListModelsRequest)
        return pb.ListModelsResponse(models=map(to_model_info, self._engine.repository.models.values()))

    async def _feedback(self, rpc: Rpc) -> pb.FeedbackResponse:
        request = await rpc.request(pb.FeedbackRequest)
        chosen = Chosen.RANDOM if request.random else None
        await self._engine.feedback(request.request_id, request.label, request.model, chosen)
        return pb.FeedbackResponse()

    async def _get_settings(self, rpc: Rpc) -> pb.GetSettingsResponse:
        await rpc.request(pb.GetSettingsRequest)
        return pb.GetSettingsResponse(sufficio_version=sufficio.__version__, settings=self._settings.without_secrets())


def to_request(message: pb.AuditRequest, call: CallInfo, size: int) -> AuditRequest:
    call.model, call.size = message.model, size
    search, mask = message.search, message.region_mask
    return AuditRequest(
        image=_image(message, "image"),
        top_k=message.top_k if message.HasField("top_k") else DEFAULT_TOP_K,
        budget=search.budget if search.HasField("budget") else None,
        baseline=_choice(pb.Baseline, "BASELINE_", search.baseline),
        search=_choice(pb.SearchMethod, "SEARCH_METHOD_", search.method),
        region_mask=_image(mask, "region mask") if message.HasField("region_mask") else None,
        region_names=tuple(mask.names),
        region_mask_upright=mask.upright,
        mode=_choice(pb.SearchMode, "SEARCH_MODE_", search.mode),
        sample_rate=search.sample_rate if search.HasField("sample_rate") else None,
        **{name: getattr(message, name) for name in _COPIED_FIELDS},
    )


def to_response(audit: Audit, request: AuditRequest | None = None) -> pb.AuditResponse:
    """An audit as its gRPC message. The mask, the pictures and the logits are sent only if `request` asks."""
    mps, attribution = audit.mps, audit.attribution
    heat_levels = np.rint(attribution.heat_map * 255).astype(np.uint8) if request and request.return_heat_map else None
    return pb.AuditResponse(
        request_id=audit.request_id,
        model=vars(audit.model),
        prediction=vars(audit.prediction),
        top_classes=map(vars, audit.top_classes),
        mps=pb.Mps(
            status=f"MPS_STATUS_{mps.status.name}",
            area=mps.area,
            coarse_area=mps.coarse_area,
            passes=mps.passes,
            budget=mps.budget,
            margin=mps.margin,
            percentile=mps.percentile,
            flag=f"AREA_FLAG_{mps.flag.name}" if mps.flag else None,
            baseline=f"BASELINE_{mps.baseline.name}",
            mask=encode_mask(mps.mask) if request and request.return_mask and mps.mask is not None else None,
            rival=vars(mps.rival) if mps.rival else None,
            evidence=_raw_image(mps.evidence) if request else None,
            evidence_background=_raw_image(mps.evidence_background) if request else None,
        ),
        attribution=pb.Attribution(
            method=f"ATTRIBUTION_METHOD_{attribution.method.name}",
            flat=attribution.flat,
            passes=attribution.passes,
            heat_map=_raw_image(heat_levels),
        ),
        regions=map(vars, audit.regions),
        region_source=f"REGION_SOURCE_{audit.region_source.name}",
        band=vars(audit.band),
        geometry=vars(audit.geometry),
        error_risk=audit.error_risk,
        logits=audit.logits.tolist() if request and request.return_logits else None,
        multi_label=asdict(audit.multi_label) if audit.multi_label else None,
    )


def to_json(message: Message) -> dict[str, Any]:
    """Protobuf's JSON form, with the proto's own field names, and with its zeros."""
    fields = MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
    if not fields.get("logits"):
        fields.pop("logits", None)
    return fields


def to_model_info(served: ServedModel) -> pb.ModelInfo:
    model, search = served.model, served.model.default_search
    height, width = model.manifest.preprocessing.size
    return pb.ModelInfo(
        name=model.name,
        version=model.version,
        search_id=search.search_id,
        labels=model.manifest.labels,
        input_width=width,
        input_height=height,
        attribution_method=pb.ATTRIBUTION_METHOD_GRAD_CAM
        if model.manifest.graph.grad_cam
        else pb.ATTRIBUTION_METHOD_OCCLUSION,
        region_names=model.manifest.regions.names,
        default_search=pb.SearchOptions(
            budget=search.budget,
            baseline=f"BASELINE_{search.baseline.name}",
            method=f"SEARCH_METHOD_{search.method.name}",
            mode=f"SEARCH_MODE_{served.mode.name}",
            sample_rate=served.sample_rate,
        ),
        max_budget=model.options.max_budget,
        reference_images=model.reference.reference.images if model.reference else 0,
        search_width=model.options.search_width,
        has_proxy=model.options.uses_proxy(model.bundle) and search.baseline is not Baseline.RIVAL,
        multi_label=model.manifest.multi_label,
    )


def encode_mask(mask: Mask) -> pb.Mask:
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    runs = np.diff(changes, prepend=0, append=mask.size)
    return pb.Mask(width=mask.shape[1], height=mask.shape[0], runs=runs.tolist())


def _raw_image(pixels: Pixels | None) -> pb.RawImage | None:
    if pixels is None:
        return None
    height, width, channels = np.atleast_3d(pixels).shape
    return pb.RawImage(width=width, height=height, channels=channels, data=pixels.tobytes())


def _image(message: pb.AuditRequest | pb.RegionMask, role: str) -> ImageSource:
    if not message.HasField("pixels"):
        return message.image
    pixels = message.pixels
    return raw_pixels(pixels.data, pixels.width, pixels.height, pixels.channels, role)


@cache
def _choice(enum: Any, prefix: str, number: int) -> str | None:
    if number not in enum.values():
        raise InvalidInputError(f"this server knows no {enum.DESCRIPTOR.name} numbered {number}; upgrade it")
    return str(enum.Name(number)).removeprefix(prefix).lower() if number else None
