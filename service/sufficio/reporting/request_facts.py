"""What the console and `sufficio log show` say of one audit."""

from sufficio.bundle.classes import Classes
from sufficio.log.entries import LoggedAudit
from sufficio.log.labels import Chosen
from sufficio.text import source_name

_HOW_CHOSEN: dict[str | None, str] = {Chosen.RANDOM: "drawn at random", Chosen.PICKED: "picked by hand"}
_NO_MPS = {
    "not_requested": "not searched",
    "shed": "the search was skipped under load",
    "failed": "the search failed",
    "baseline_suffices": "0%: the bare baseline gives this class",
    "whole_image_needed": "100%: the whole image was needed",
}
_REGIONS_NAMED = 3


def request_facts(audit: LoggedAudit, classes: Classes, chosen: str | None) -> dict[str, str]:
    """By their names. `chosen` is how the audit came by its label."""
    regions = sorted(audit.regions, key=audit.regions.__getitem__, reverse=True)[:_REGIONS_NAMED]
    facts = {
        "Prediction": f"{audit.answer(classes)}, with probability {audit.probability:.1%}",
        "Label": audit.true_label and f"{audit.true_label} ({_HOW_CHOSEN.get(chosen, 'not said to be random')})",
        "Error risk": None if audit.error_risk is None else f"{audit.error_risk:.1%}",
        "Margin": f"{audit.margin:.2f}, {'inside' if audit.flagged else 'outside'} the near-zero band",
        "MPS area": _NO_MPS.get(audit.status) or _area(audit),
        "Strongest regions": ", ".join(f"{name} {audit.regions[name]:.2f}" for name in regions),
        "Source": source_name(audit.source),
        "Source's alarms": audit.source_alarms and f"{', '.join(audit.source_alarms)} (likely cause: {audit.cause})",
        "Time": f"{audit.time:%Y-%m-%d %H:%M:%S} UTC",
        "Model": f"{audit.model}, version {audit.version}",
        "Search": audit.search_id,
        "Replica": audit.replica,
        "Request id": audit.request_id,
        "Image hash": audit.image_hash,
    }
    return {name: text for name, text in facts.items() if text}


def _area(audit: LoggedAudit) -> str | None:
    if audit.area is None:
        return None
    explained, rival = f" for {audit.explained}" * bool(audit.explained), f", against {audit.rival}" * bool(audit.rival)
    rank = "" if audit.percentile is None else f", at percentile {audit.percentile:.0f} of its class"
    return f"{audit.area:.1%} of the image{explained}{rival}{rank}"
