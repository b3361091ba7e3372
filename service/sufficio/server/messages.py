"""Translates between the API's messages and the pipeline's own types."""

import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from sufficio.audit.probes import Floats, Mask
from sufficio.audit.settings import SearchMode
from sufficio.auditing.request import DEFAULT_TOP_K, Audit, Job, SearchDefaults, Terms
from sufficio.engine.served import ServedModel
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import ImageSource, raw_pixels
from sufficio_client.v1 import audit_pb2 as pb


@dataclass(frozen=True)
class Wanted:
    """The parts of a response that are sent only on request."""

    mask: bool = False
    heat_map: bool = False
    logits: bool = False

    @classmethod
    def by(cls, request: pb.AuditRequest) -> "Wanted":
        return cls(request.return_mask, request.return_heat_map, request.return_logits)


def to_terms(request: pb.AuditRequest) -> Terms:
    search = request.search
    mode = _choice(pb.SearchMode, "SEARCH_MODE_", search.mode)
    return Terms(
        request_id=request.request_id or uuid.uuid4().hex,
        source=request.source,
        mode=SearchMode(mode) if mode else None,
        sample_rate=search.sample_rate if search.HasField("sample_rate") else None,
        unmonitored=request.unmonitored,
    )


def to_job(request: pb.AuditRequest) -> Job:
    search = request.search
    return Job(
        image=_image(request, "image"),
        top_k=request.top_k if request.HasField("top_k") else DEFAULT_TOP_K,
        budget=search.budget if search.HasField("budget") else None,
        baseline=_choice(pb.Baseline, "BASELINE_", search.baseline),
        search=_choice(pb.SearchMethod, "SEARCH_METHOD_", search.method),
        region_mask=_image(request.region_mask, "region mask") if request.HasField("region_mask") else None,
        region_names=tuple(request.region_mask.names),
        region_mask_upright=request.region_mask.upright,
    )


def to_response(audit: Audit, request_id: str, wanted: Wanted) -> pb.AuditResponse:
    mps, attribution = audit.mps, audit.attribution
    return pb.AuditResponse(
        request_id=request_id,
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
            mask=encode_mask(mps.mask) if wanted.mask and mps.mask is not None else None,
        ),
        attribution=pb.Attribution(
            method=f"ATTRIBUTION_METHOD_{attribution.method.name}",
            flat=attribution.flat,
            passes=attribution.passes,
            heat_map=_encode_heat_map(attribution.heat_map) if wanted.heat_map else None,
        ),
        regions=map(vars, audit.regions),
        region_source=f"REGION_SOURCE_{audit.region_source.name}",
        band=vars(audit.band),
        geometry=vars(audit.geometry),
        error_risk=audit.error_risk,
        logits=audit.logits.tolist() if wanted.logits else None,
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
        attribution_method=f"ATTRIBUTION_METHOD_{model.attribution_method.name}",
        region_names=model.manifest.regions.names,
        default_search=pb.SearchOptions(
            budget=search.budget,
            baseline=f"BASELINE_{search.baseline.name}",
            method=f"SEARCH_METHOD_{search.method.name}",
            mode=f"SEARCH_MODE_{served.mode.name}",
            sample_rate=served.sample_rate,
        ),
        max_budget=model.defaults.max_budget,
        reference_images=model.reference.reference.images if model.reference else 0,
        search_width=model.defaults.width,
        has_proxy=model.defaults.uses_proxy(model.manifest),
    )


def to_search_defaults(info: pb.ModelInfo) -> SearchDefaults:
    options = info.default_search
    method = _choice(pb.SearchMethod, "SEARCH_METHOD_", options.method)
    baseline = _choice(pb.Baseline, "BASELINE_", options.baseline)
    return SearchDefaults(options.budget, baseline, method, info.max_budget, info.search_width, info.has_proxy)


def encode_mask(mask: Mask) -> pb.Mask:
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    runs = np.diff(changes, prepend=0, append=mask.size)
    return pb.Mask(width=mask.shape[1], height=mask.shape[0], runs=runs.tolist())


def _encode_heat_map(heat_map: Floats) -> pb.RawImage:
    levels = np.rint(heat_map * 255).astype(np.uint8)
    return pb.RawImage(width=levels.shape[1], height=levels.shape[0], channels=1, data=levels.tobytes())


def _image(message: pb.AuditRequest | pb.RegionMask, role: str) -> ImageSource:
    if not message.HasField("pixels"):
        return message.image
    pixels = message.pixels
    return raw_pixels(pixels.data, pixels.width, pixels.height, pixels.channels, role)


def _choice(enum: Any, prefix: str, number: int) -> str | None:
    if number not in enum.values():
        raise InvalidInputError(f"this server knows no {enum.DESCRIPTOR.name} numbered {number}; upgrade it")
    return str(enum.Name(number)).removeprefix(prefix).lower() if number else None
