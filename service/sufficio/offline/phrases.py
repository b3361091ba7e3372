"""Short words for the parts of a response, shared by the table and the overlay."""

from sufficio.bundle.names import short_name
from sufficio.progress import printable
from sufficio_client.v1 import audit_pb2 as pb

_STATUSES = {
    pb.MPS_STATUS_BASELINE_SUFFICES: "baseline suffices",
    pb.MPS_STATUS_WHOLE_IMAGE_NEEDED: "whole image",
    pb.MPS_STATUS_NOT_REQUESTED: "not requested",
    pb.MPS_STATUS_PENDING: "pending",
    pb.MPS_STATUS_SHED: "shed",
}


def short_label(label: str) -> str:
    return printable(short_name(label))


def describe_mps(mps: pb.Mps) -> str:
    if mps.status != pb.MPS_STATUS_FOUND:
        return _STATUSES.get(mps.status, "unknown")
    return f"{mps.area:.1%}" if mps.area >= 0.001 else f"{mps.area:.3%}"


def top_regions(response: pb.AuditResponse, count: int) -> str:
    if response.attribution.flat:
        return "flat map"
    best = sorted(response.regions, key=lambda region: -region.ior)[:count]
    return ", ".join(f"{printable(region.name)} {region.ior:.2f}" for region in best)
