"""One audit, as the log holds it."""

import zlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from sufficio.audit.image_properties import PROPERTY_NAMES, ImageProperties
from sufficio.audit.input_features import InputFeatures
from sufficio.audit.observation import LogitScores, Observation
from sufficio.audit.probes import Mask
from sufficio.audit.results import MpsStatus, RegionSource
from sufficio.bundle.classes import Classes


@dataclass(frozen=True, slots=True)
class LoggedAudit:
    """A row of `sufficio_audits`, with the `true_label` from feedback. A query may leave out the binary columns."""

    id: str
    time: datetime
    request_id: str
    source: str
    replica: str
    model: str
    version: str
    search_id: str
    reference_id: str | None
    monitored: bool
    extra_search: bool
    image_hash: str
    image_kind: str
    class_index: int
    label: str
    probability: float
    margin: float
    entropy: float
    top_logit: float
    flagged: bool
    error_risk: float | None
    status: str
    area: float | None
    coarse_area: float | None
    percentile: float | None
    region_source: str
    regions: dict[str, float]
    geometry: dict[str, Any]
    peak: tuple[int, int]
    alarms: list[str]
    mask: bytes | None = field(default=None, repr=False)
    crop: bytes | None = field(default=None, repr=False)
    true_label: str | None = None
    evidence: bytes | None = field(default=None, repr=False)
    rival: str | None = None
    background: str | None = None
    labels_on: tuple[int, ...] | None = None
    explained: str | None = None
    properties: dict[str, float] | None = None
    early_layers: bytes | None = field(default=None, repr=False)
    embedding: bytes | None = field(default=None, repr=False)
    source_alarms: list[str] | None = None
    cause: str | None = None
    signal: str | None = None
    normals_id: str | None = None
    input_shift: float | None = None
    source_accuracy: float | None = None
    source_accuracy_low: float | None = None
    source_accuracy_high: float | None = None
    oversampled: bool | None = None

    def input_features(self) -> InputFeatures | None:
        """None in a row from an earlier release. A query must ask for the model's features."""
        if self.properties is None:
            return None
        properties = ImageProperties(*(self.properties[name] for name in PROPERTY_NAMES))
        return InputFeatures(properties, self.early_layers or b"", self.embedding or b"")

    def observation(self) -> Observation:
        """The audit as the model's drift signals were given it, to be pooled with other sources' audits."""
        seen = self.source_observation()
        return seen.without_search() if self.oversampled else seen

    def source_observation(self) -> Observation:
        """The audit as its own source's signals were given it."""
        scores = LogitScores(self.margin, self.probability, self.entropy, self.top_logit)
        profiles = {RegionSource(self.region_source): self.regions}
        search = MpsStatus(self.status), self.area, self.coarse_area
        seen = Observation(self.class_index, scores, *search, profiles, self.labels_on)
        if self.explained is not None:
            return seen.without_explanation()
        return seen.without_search() if self.extra_search else seen

    def answer(self, classes: Classes) -> str:
        """The predicted class's name or, for a multi-label model, those of all the labels that were on."""
        if not self.labels_on or not classes.multi_label:
            return self.label
        return "; ".join(classes.labels[index] for index in self.labels_on)

    def unpack_mask(self) -> Mask | None:
        shape = self.geometry["input_height"], self.geometry["input_width"]
        return None if self.mask is None else unpack_mask(self.mask, shape)


def pack_mask(mask: Mask) -> bytes:
    return zlib.compress(np.packbits(mask).tobytes())


def unpack_mask(packed: bytes, shape: tuple[int, int]) -> Mask:
    bits = np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8), count=shape[0] * shape[1])
    return bits.reshape(shape).astype(bool)
