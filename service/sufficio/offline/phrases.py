"""Short words for the parts of an audit, shared by the command's table and the overlay."""

from sufficio.audit.results import Mps, MpsStatus
from sufficio.auditing.request import Audit
from sufficio.bundle.names import short_name
from sufficio.progress import printable


def short_label(label: str) -> str:
    return printable(short_name(label))


def describe_answer(audit: Audit) -> str:
    """The predicted class or, for a multi-label model, every label that is on."""
    return ", ".join(map(short_label, (audit.multi_label and audit.multi_label.on) or [audit.prediction.label]))


def describe_mps(mps: Mps) -> str:
    if mps.status is not MpsStatus.FOUND or mps.area is None:
        return mps.status.removesuffix("_needed").replace("_", " ")
    return f"{mps.area:.1%}" if mps.area >= 0.001 else f"{mps.area:.3%}"


def top_regions(audit: Audit, count: int) -> str:
    if audit.attribution.flat:
        return "flat map"
    best = sorted(audit.regions, key=lambda region: -region.ior)[:count]
    return ", ".join(f"{printable(region.name)} {region.ior:.2f}" for region in best)
