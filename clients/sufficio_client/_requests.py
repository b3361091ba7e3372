"""Builds requests from plain Python values."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Protocol, TypedDict, Unpack, cast

from sufficio_client.v1 import audit_pb2 as pb


class PixelArray(Protocol):
    """An array of 8-bit samples, such as NumPy's: height × width, or height × width × channels."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    def tobytes(self) -> bytes: ...


ImageSource = bytes | bytearray | memoryview | str | os.PathLike[str] | PixelArray
# A class's name or index or, for a multi-label model, those of every label that is on.
TrueLabel = str | int | Collection[str | int]


class AuditOptions(TypedDict, total=False):
    """The keyword arguments of an audit. `docs/api.md` describes each."""

    model: str | None
    request_id: str | None
    top_k: int | None
    budget: int | None
    baseline: str | None
    search: str | None
    mode: str | None
    sample_rate: float | None
    source: str | None
    unmonitored: bool
    region_mask: ImageSource | None
    region_names: Sequence[str] | None
    region_mask_upright: bool
    return_mask: bool
    return_heat_map: bool
    return_logits: bool
    target: str | int | None
    return_evidence: bool


def audit_request(image: ImageSource, **options: Unpack[AuditOptions]) -> pb.AuditRequest:
    """A request for an image given as a file's bytes, a path, or an array of 8-bit pixels."""
    if unknown := sorted(options.keys() - AuditOptions.__optional_keys__):
        known = ", ".join(sorted(AuditOptions.__optional_keys__))
        raise TypeError(f"unknown option {unknown[0]!r}; the options are {known}")
    request = pb.AuditRequest(
        model=options.get("model"),
        request_id=options.get("request_id"),
        top_k=options.get("top_k"),
        search=pb.SearchOptions(
            budget=options.get("budget"),
            baseline=_enum_name(pb.Baseline.keys(), "BASELINE_", options.get("baseline")),
            method=_enum_name(pb.SearchMethod.keys(), "SEARCH_METHOD_", options.get("search")),
            mode=_enum_name(pb.SearchMode.keys(), "SEARCH_MODE_", options.get("mode")),
            sample_rate=options.get("sample_rate"),
        ),
        return_mask=options.get("return_mask", False),
        return_heat_map=options.get("return_heat_map", False),
        return_logits=options.get("return_logits", False),
        return_evidence=options.get("return_evidence", False),
        target=None if options.get("target") is None else str(options["target"]),
        source=options.get("source"),
        unmonitored=options.get("unmonitored", False),
    )
    _set_image(request, image)
    if (region_mask := options.get("region_mask")) is not None:
        _set_image(request.region_mask, region_mask)
        request.region_mask.names.extend(options.get("region_names") or ())
        request.region_mask.upright = options.get("region_mask_upright", False)
    return request


def feedback_request(request_id: str, label: TrueLabel, model: str | None, random: bool) -> pb.FeedbackRequest:
    is_several = isinstance(label, list | tuple | set | frozenset)
    text = (";".join(sorted(map(str, cast(Collection[object], label)))) or "none") if is_several else str(label)
    return pb.FeedbackRequest(request_id=request_id, label=text, model=model, random=random)


def stream_request(item: ImageSource | pb.AuditRequest, options: AuditOptions) -> pb.AuditStreamRequest:
    request = item if isinstance(item, pb.AuditRequest) else audit_request(item, **options)
    return pb.AuditStreamRequest(request=request)


def _set_image(message: pb.AuditRequest | pb.RegionMask, image: ImageSource) -> None:
    if isinstance(image, bytes | bytearray | memoryview):
        message.image = bytes(image)
    elif isinstance(image, str | os.PathLike):
        message.image = Path(image).read_bytes()
    elif str(getattr(image, "dtype", "")) == "uint8" and len(image.shape) in (2, 3):
        height, width, channels = (*image.shape, 1)[:3]
        pixels = pb.RawImage(width=width, height=height, channels=channels, data=image.tobytes())
        message.pixels.CopyFrom(pixels)
    else:
        raise TypeError(
            f"cannot send this {type(image).__name__} as an image; pass a file's bytes, a path, "
            "or a uint8 array of shape (height, width) or (height, width, channels)"
        )


def _enum_name(names: Sequence[str], prefix: str, choice: str | None) -> str | None:
    if choice is None:
        return None
    choices = [name.removeprefix(prefix).lower() for name in names[1:]]
    if choice not in choices:
        kind = prefix.rstrip("_").replace("_", " ").lower()
        raise ValueError(f"unknown {kind} {choice!r}; choose from {', '.join(choices)}")
    return prefix + choice.upper()
