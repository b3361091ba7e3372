"""Audits a data set for a calibration, here or on a server."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sufficio.audit.observation import LogitScores, Observation
from sufficio.audit.results import MpsStatus, RegionSource
from sufficio.calibration.examples import Example
from sufficio.calibration.journal import Journal
from sufficio.cli.auditors import AuditFunction, in_order
from sufficio.errors import InvalidInputError, ModelError, SetupError, UnavailableError
from sufficio.inputs.datasets import Row
from sufficio.inputs.decoding import read_image_file
from sufficio.progress import say, with_progress
from sufficio_client._requests import AuditOptions
from sufficio_client.v1 import audit_pb2 as pb

_PAUSES_AFTER_SHEDDING = (1, 2, 4, 8, 15, 30, 60, 60)
_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Calibrator:
    """`place` says where audits run. Those from another place are not resumed, since its backend may differ."""

    audit: AuditFunction
    place: str
    model_version: str
    search_id: str
    options: AuditOptions
    at_once: int

    def examples(self, rows: Sequence[Row], labels: Sequence[int | None], journal: Journal) -> list[Example]:
        """One for each distinct image that can be read."""
        earlier = set(journal.audits)
        found: dict[str, Example] = {}
        failures, resumed = [], 0
        outcomes = in_order(lambda row: self._observe_row(row, journal), rows, self.at_once)
        for outcome, label in zip(with_progress(outcomes, len(rows), "Calibrating"), labels, strict=True):
            if isinstance(outcome, str):
                failures.append(outcome)
                continue
            image, key, seen = outcome
            resumed += key in earlier
            if key not in journal.audits:
                journal.add(key, seen)
            if image not in found or found[image].label is None:
                found[image] = Example(seen, label)
        if resumed:
            say(f"Resumed: {resumed:,} audits came from an earlier run.")
        if repeats := len(rows) - len(failures) - len(found):
            say(f"{repeats:,} rows repeat an image, which counts once.")
        for failure in failures[:_FAILURES_SHOWN]:
            say(f"Skipped {failure}")
        if failures:
            say(f"{len(failures):,} of {len(rows):,} images could not be audited.")
        if len(failures) > len(rows) / 2:
            raise InvalidInputError("most of the data set cannot be audited, so no reference was written; see above")
        return list(found.values())

    def _observe_row(self, row: Row, journal: Journal) -> tuple[str, str, Observation] | str:
        try:
            image = read_image_file(row.file)
            mask = read_image_file(row.mask, "region mask") if row.mask else None
            image_hash, settings = hashlib.sha256(image).hexdigest(), (self.place, self.model_version, self.options)
            key = hashlib.sha256(f"{image_hash}{settings}".encode() + (mask or b"")).hexdigest()
            return image_hash, key, journal.audits.get(key) or self._observe(image, mask)
        except (InvalidInputError, ModelError) as error:
            return f"{row.file}: {error}"
        except UnavailableError as error:
            raise UnavailableError(f"{error}. The audits so far are kept; run this again to resume") from error

    def _observe(self, image: bytes, mask: bytes | None) -> Observation:
        options = self.options | {"return_logits": True, "unmonitored": True, "mode": "inline", "sample_rate": 1}
        response = self._searched(image, options)
        if (response.model.version, response.model.search_id) != (self.model_version, self.search_id):
            raise SetupError(
                f"the server answered with version {response.model.version} and search {response.model.search_id}, "
                f"not {self.model_version} and {self.search_id}; calibrate once every replica has this bundle, "
                "with a --budget within their cap"
            )
        seen = observation_of(response)
        if mask is None:
            return seen
        # Live requests may come with masks or without, so the reference needs both profiles.
        masked = observation_of(self.audit(image, options | {"region_mask": mask, "budget": 0}))
        return replace(seen, profiles={**seen.profiles, **masked.profiles})

    def _searched(self, image: bytes, options: AuditOptions) -> pb.AuditResponse:
        for pause in (0, *_PAUSES_AFTER_SHEDDING):
            time.sleep(pause)
            if (response := self.audit(image, options)).mps.status not in (pb.MPS_STATUS_SHED, pb.MPS_STATUS_PENDING):
                return response
        raise UnavailableError("the server is too busy to search")


def observation_of(response: pb.AuditResponse) -> Observation:
    mps, predicted = response.mps, response.prediction.index
    source = RegionSource[pb.RegionSource.Name(response.region_source).removeprefix("REGION_SOURCE_")]
    return Observation(
        predicted=predicted,
        scores=LogitScores.of(np.array(response.logits, np.float32), predicted, response.band.margin),
        status=MpsStatus[pb.MpsStatus.Name(mps.status).removeprefix("MPS_STATUS_")],
        area=mps.area if mps.HasField("area") else None,
        coarse_area=mps.coarse_area if mps.HasField("coarse_area") else None,
        profiles={source: {region.name: region.ior for region in response.regions}},
    )
