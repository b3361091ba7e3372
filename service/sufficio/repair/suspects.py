"""The rows in which MID looks for a shortcut: those in the logit band, or those with the smallest MPS."""

import functools
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from sufficio.audit.probes import Floats, Mask
from sufficio.audit.results import MpsStatus
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.reading import Bundle
from sufficio.bundle.references import without_proxy_hash
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.offline.cache import CacheRecord, MeasurementCache, key_of
from sufficio.progress import track
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import Indices
from sufficio.repair.refit import Weights


def in_band(leads: Floats, classes: Indices, share: float) -> Mask:
    """Selects, of each class, the share of rows whose lead is nearest zero on either side. Rare classes are pooled."""
    strata = np.where(np.bincount(classes)[classes] * share < 2, -1, classes)
    chosen = np.zeros(len(classes), bool)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        chosen[rows[np.argsort(np.abs(leads[rows]), kind="stable")[: round(share * len(rows))]]] = True
    return chosen


def smallest(areas: Weights, share: float) -> Mask:
    """Selects the share of rows with the smallest MPS area. An area of NaN is no MPS.

    Classes are pooled, since a shortcut sends images of any class to one.
    """
    found = np.flatnonzero(~np.isnan(areas))
    if not len(found):
        raise InvalidInputError("no training image has an MPS under this search; use --select band")
    chosen = np.zeros(len(areas), bool)
    chosen[found[np.argsort(areas[found], kind="stable")[: round(share * len(areas))]]] = True
    return chosen


class _Area(CacheRecord):
    area: float | None


def mps_areas(
    examples: EmbeddedImages, rows: Mapping[Path, Row], bundle: Bundle, options: ModelOptions, cache: MeasurementCache
) -> Weights:
    """Each example's MPS area, or NaN. An exported log's areas are used if they are of this model and search."""
    search_id = options.search_settings(bundle).search_id
    model = functools.cache(lambda: LoadedModel(bundle, options, with_references=False))

    def area_of(file: Path, digest: bytes) -> float | None:
        cells = rows[file].cells
        if cells.get("version") == bundle.version and cells.get("search id") in (
            search_id,
            without_proxy_hash(search_id),
        ):
            if cells.get("status") in (MpsStatus.BASELINE_SUFFICES, MpsStatus.WHOLE_IMAGE_NEEDED):
                return None
            with suppress(ValueError):
                if 0 < (area := float(cells.get("area", "").replace(",", "."))) <= 1:
                    return area
        return cache.fill(key_of("area", bundle.version, search_id, digest), _Area, lambda: searched(file)).area

    def searched(file: Path) -> _Area:
        mps = model().audit(AuditRequest(file)).mps
        return _Area(area=mps.area if mps.status is MpsStatus.FOUND else None)

    images = track(list(zip(examples.files, examples.hashes, strict=True)), "Finding MPS areas")
    return np.array([area_of(*image) or math.nan for image in images])
