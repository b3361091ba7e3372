"""Translates between the API's messages and the pipeline's own types."""

from dataclasses import asdict
from typing import Any

import numpy as np

from sufficio.audit.probes import Floats, Mask
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import ImageSource, raw_pixels
from sufficio.pipeline.jobs import DEFAULT_TOP_K, Audit, Job
from sufficio.pipeline.model import Model
from sufficio_client.v1 import audit_pb2 as pb

MAX_REQUEST_ID_LENGTH = 256


def to_job(request: pb.AuditRequest) -> Job:
    if len(request.request_id) > MAX_REQUEST_ID_LENGTH:
        raise InvalidInputError(f"request_id is over {MAX_REQUEST_ID_LENGTH} characters; shorten it")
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


def to_response(audit: Audit, request_id: str, *, with_mask: bool, with_heat_map: bool) -> pb.AuditResponse:
    mps, attribution = audit.mps, audit.attribution
    return pb.AuditResponse(
        request_id=request_id,
        model=asdict(audit.model),
        prediction=asdict(audit.prediction),
        top_classes=map(asdict, audit.top_classes),
        mps=pb.Mps(
            status=f"MPS_STATUS_{mps.status.name}",
            area=mps.area,
            coarse_area=mps.coarse_area,
            passes=mps.passes,
            budget=mps.budget,
            margin=mps.margin,
            baseline=f"BASELINE_{mps.baseline.name}",
            mask=encode_mask(mps.mask) if with_mask and mps.mask is not None else None,
        ),
        attribution=pb.Attribution(
            method=f"ATTRIBUTION_METHOD_{attribution.method.name}",
            flat=attribution.flat,
            passes=attribution.passes,
            heat_map=_encode_heat_map(attribution.heat_map) if with_heat_map else None,
        ),
        regions=map(asdict, audit.regions),
        region_source=f"REGION_SOURCE_{audit.region_source.name}",
        band=asdict(audit.band),
        geometry=asdict(audit.geometry),
    )


def to_model_info(model: Model) -> pb.ModelInfo:
    search = model.search_settings()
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
        ),
        max_budget=model.defaults.max_budget,
    )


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
