"""One audit, as the log holds it."""

import zlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from sufficio.audit.observation import LogitScores, Observation
from sufficio.audit.probes import Mask
from sufficio.audit.results import MpsStatus, RegionSource


@dataclass(frozen=True, slots=True)
class LoggedAudit:
    """A row of `sufficio_audits`, with the `true_label` from feedback. A query may leave out `mask` and `crop`."""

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

    def observation(self) -> Observation:
        """The audit as the drift signals were given it."""
        scores = LogitScores(self.margin, self.probability, self.entropy, self.top_logit)
        profiles = {RegionSource(self.region_source): self.regions}
        seen = Observation(self.class_index, scores, MpsStatus(self.status), self.area, self.coarse_area, profiles)
        return seen.without_search() if self.extra_search else seen

    def unpack_mask(self) -> Mask | None:
        if self.mask is None:
            return None
        shape = self.geometry["input_height"], self.geometry["input_width"]
        bits = np.unpackbits(np.frombuffer(zlib.decompress(self.mask), np.uint8), count=shape[0] * shape[1])
        return bits.reshape(shape).astype(bool)


def pack_mask(mask: Mask) -> bytes:
    return zlib.compress(np.packbits(mask).tobytes())
