"""One model's MPS on one image, under the main settings or a variation, and its count of disjoint MPSs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from sufficio.audit.probes import Mask, MaskableImage
from sufficio.audit.results import MpsStatus
from sufficio.audit.searches import SEARCHES
from sufficio.audit.settings import GPU_WIDTH, Baseline, SearchMethod, SearchSettings
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import AuditRequest
from sufficio.inputs.framing import Geometry
from sufficio.offline.cache import CacheRecord
from sufficio.studies.models import naming_errors

MOST_DISJOINT = 4
# Masks are compared on a grid of this many cells each way, over the whole upright image.
CELLS = 128


class MpsRecord(CacheRecord):
    predicted: int
    status: MpsStatus
    area: float
    packed_mask: bytes
    geometry: Geometry

    @cached_property
    def mask(self) -> Mask:
        size = self.geometry.input_height, self.geometry.input_width
        bits = np.unpackbits(np.frombuffer(self.packed_mask, np.uint8), count=size[0] * size[1])
        return bits.reshape(size).astype(bool)

    def placed(self) -> Mask:
        """The mask in the original image's coordinates, since each model resizes and crops in its own way."""
        box = self.geometry
        across, down = box.input_width / box.crop_width, box.input_height / box.crop_height
        left, top = -box.crop_left * across, -box.crop_top * down
        extent = (left, top, left + box.image_width * across, top + box.image_height * down)
        return (
            np.asarray(
                Image.fromarray(self.mask).convert("L").transform((CELLS, CELLS), Image.Transform.EXTENT, extent)
            )
            > 0
        )


class DisjointRecord(CacheRecord):
    count: int


@dataclass(frozen=True)
class SearchVariation:
    search: SearchSettings
    reseed: int = 0


def variations(model: LoadedModel) -> dict[str, SearchVariation]:
    """The ways in which a model's search is varied. Each changes one thing."""
    main, algorithm = model.default_search, SEARCHES[model.default_search.version]
    baseline = Baseline.BLUR if main.baseline is Baseline.ZERO else Baseline.ZERO
    width, has_grad_cam = GPU_WIDTH if main.width == 1 else 1, model.manifest.graph.grad_cam is not None
    budget = algorithm.default_budget(
        SearchMethod.FAST, has_grad_cam=has_grad_cam, width=width, proxy=False, baseline=main.baseline
    )
    return {
        "seed": SearchVariation(main, reseed=1),
        "baseline": SearchVariation(replace(main, baseline=baseline)),
        "budget": SearchVariation(algorithm.settle(replace(main, budget=max(1, main.budget // 2)))),
        "search": SearchVariation(replace(main, method=SearchMethod.FAST, width=width, budget=budget, proxy=False)),
    }


def explain(model: LoadedModel, image: bytes, variation: SearchVariation) -> MpsRecord:
    with naming_errors(model):
        prepared = model.decode(replace(model.open(AuditRequest(image)), search=variation.search))
        evidence = prepared.audit(variation.reseed)
    mps = evidence.mps
    assert mps.mask is not None
    return MpsRecord(
        predicted=evidence.prediction.index,
        status=mps.status,
        area=mps.area,
        packed_mask=np.packbits(mps.mask).tobytes(),
        geometry=prepared.geometry,
    )


def count_disjoint(model: LoadedModel, image: bytes, first: MpsRecord) -> DisjointRecord:
    """A lower bound on an image's disjoint MPSs: it hides those found, and searches on while the class holds."""
    prepared, hidden, count = model.prepare(AuditRequest(image)), first.mask.copy(), 1
    original = prepared.maskable
    if prepared.search.baseline is Baseline.RIVAL:
        original = prepared.maskable_for(prepared.audit().mps)
    while count < MOST_DISJOINT and not hidden.all():
        maskable = MaskableImage(np.where(hidden, original.baseline, original.image), original.baseline)
        rest = replace(prepared, maskable=maskable)
        begun = rest.run(rest.start())
        if begun.evidence.prediction.index != first.predicted:
            break
        count += 1
        # What is left is sufficient, so it holds an MPS. Only a further one needs to know where.
        if count < MOST_DISJOINT:
            mask = rest.run(begun.search()).mps.mask
            assert mask is not None
            hidden |= mask
    return DisjointRecord(count=count)
