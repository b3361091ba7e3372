"""An audit as the Open Inference Protocol's named outputs. Each has a row for each image; a missing number is NaN."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sufficio.auditing.request import Audit
from sufficio.engine.served_model import ServedModel
from sufficio.server.audit_service import to_json, to_response


@dataclass(frozen=True)
class OipOutput:
    datatype: str
    value: Callable[[Audit], Any]
    row_shape: Callable[[ServedModel], tuple[int, ...]] = lambda served: ()
    by_default: bool = True


def _number(read: Callable[[Audit], float | None]) -> OipOutput:
    return OipOutput("FP32", lambda audit: np.nan if (value := read(audit)) is None else value)


def _mask(audit: Audit) -> Any:
    size = audit.geometry.input_height, audit.geometry.input_width
    return np.zeros(size, bool) if audit.mps.mask is None else audit.mps.mask


def _labels_on(audit: Audit) -> Any:
    if audit.multi_label:
        return [label.on for label in audit.multi_label.labels]
    return np.arange(max(len(audit.logits), 2)) == audit.prediction.index


def _input_size(served: ServedModel) -> tuple[int, ...]:
    return served.model.manifest.preprocessing.size


OUTPUTS = {
    "logits": OipOutput("FP32", lambda audit: audit.logits, lambda served: served.model.classifier.zero_logits.shape),
    "class_index": OipOutput("INT64", lambda audit: audit.prediction.index),
    "label": OipOutput("BYTES", lambda audit: audit.prediction.label),
    "probability": _number(lambda audit: audit.prediction.probability),
    "margin": _number(lambda audit: audit.band.margin),
    "band_flagged": OipOutput("BOOL", lambda audit: audit.band.flagged),
    "error_risk": _number(lambda audit: audit.error_risk),
    "mps_status": OipOutput("BYTES", lambda audit: str(audit.mps.status)),
    "mps_area": _number(lambda audit: audit.mps.area),
    "mps_percentile": _number(lambda audit: audit.mps.percentile),
    "audit": OipOutput("BYTES", lambda audit: json.dumps(to_json(to_response(audit)))),
    "mps_mask": OipOutput("UINT8", _mask, _input_size, by_default=False),
    "heat_map": OipOutput("FP32", lambda audit: audit.attribution.heat_map, _input_size, by_default=False),
    "labels_on": OipOutput("BOOL", _labels_on, lambda served: (len(served.model.manifest.labels),), by_default=False),
}
