"""A response's main figures as plain Python values."""

from dataclasses import dataclass
from typing import Any

from sufficio_client.v1 import audit_pb2 as pb


@dataclass(frozen=True)
class AuditSummary:
    """An audit in which a missing figure is None, where protobuf would read it as 0.

    The MPS is evidence for `explained`, which is `label` unless the request had a target, and was set against `rival`.
    Only a multi-label model has `labels_on`.
    """

    request_id: str
    label: str
    probability: float
    margin: float
    in_band: bool
    status: str
    area: float | None
    percentile: float | None
    flag: str | None
    error_risk: float | None
    explained: str
    rival: str | None
    labels_on: tuple[str, ...] | None


def summarize(response: pb.AuditResponse) -> AuditSummary:
    """The main figures of a response. `status` and `flag` are lower-case words, such as "found" and "small"."""
    mps = response.mps
    return AuditSummary(
        request_id=response.request_id,
        label=response.prediction.label,
        probability=response.prediction.probability,
        margin=response.band.margin,
        in_band=response.band.flagged,
        status=_word(pb.MpsStatus, "MPS_STATUS_", mps.status),
        area=mps.area if mps.HasField("area") else None,
        percentile=mps.percentile if mps.HasField("percentile") else None,
        flag=_word(pb.AreaFlag, "AREA_FLAG_", mps.flag) if mps.HasField("flag") else None,
        error_risk=response.error_risk if response.HasField("error_risk") else None,
        explained=response.multi_label.explained.label or response.prediction.label,
        rival=mps.rival.label if mps.HasField("rival") else None,
        labels_on=tuple(response.multi_label.on) if response.HasField("multi_label") else None,
    )


def _word(enum: Any, prefix: str, number: int) -> str:
    # A later server may send a value that this client does not know.
    return str(enum.Name(number if number in enum.values() else 0)).removeprefix(prefix).lower()
