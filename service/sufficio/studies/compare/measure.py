"""One model's MPS on one image, under the main settings or a variation, and its count of disjoint MPSs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from sufficio.audit.baselines import make_maskable
from sufficio.audit.probes import Mask, MaskableImage
from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import (
    GPU_WIDTH,
    LEAST_BUDGET_FOR_PROXY,
    Baseline,
    SearchMethod,
    SearchSettings,
    default_budget,
)
from sufficio.auditing.request import Job
from sufficio.inputs.framing import Geometry
from sufficio.offline.cache import Record
from sufficio.studies.subject import Subject

MOST_DISJOINT = 4
# Masks are compared on a grid of this many cells each way, over the whole upright image.
CELLS = 128


class Explained(Record):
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


class Disjoint(Record):
    count: int


@dataclass(frozen=True)
class Variation:
    search: SearchSettings
    reseed: int = 0


def variations(subject: Subject) -> dict[str, Variation]:
    """Each changes one thing."""
    main = subject.model.default_search
    baseline = Baseline.BLUR if main.baseline is Baseline.ZERO else Baseline.ZERO
    width, has_grad_cam = GPU_WIDTH if main.width == 1 else 1, subject.model.manifest.graph.grad_cam is not None
    budget = default_budget(SearchMethod.FAST, has_grad_cam=has_grad_cam, width=width, proxy=False)
    return {
        "seed": Variation(main, reseed=1),
        "baseline": Variation(replace(main, baseline=baseline)),
        "budget": Variation(
            replace(
                main, budget=max(1, main.budget // 2), proxy=main.proxy and main.budget // 2 >= LEAST_BUDGET_FOR_PROXY
            )
        ),
        "search": Variation(replace(main, method=SearchMethod.FAST, width=width, budget=budget, proxy=False)),
    }


def explain(subject: Subject, image: bytes, variation: Variation) -> Explained:
    prepared = subject.prepare(Job(image))
    maskable = make_maskable(prepared.maskable.image, variation.search.baseline)
    prepared = replace(prepared, maskable=maskable, search=variation.search)
    evidence = subject.run(subject.run(subject.model.opening(prepared, variation.reseed), maskable).search(), maskable)
    mps = evidence.mps
    assert mps.mask is not None
    return Explained(
        predicted=evidence.prediction.index,
        status=mps.status,
        area=mps.area,
        packed_mask=np.packbits(mps.mask).tobytes(),
        geometry=prepared.geometry,
    )


def count_disjoint(subject: Subject, image: bytes, first: Explained) -> Disjoint:
    """Hides the sets found so far, and searches what is left while that still gives the class. It is a lower bound."""
    prepared, hidden, count = subject.prepare(Job(image)), first.mask.copy(), 1
    original = prepared.maskable
    while count < MOST_DISJOINT and not hidden.all():
        maskable = MaskableImage(np.where(hidden, original.baseline, original.image), original.baseline)
        opening = subject.run(subject.model.opening(replace(prepared, maskable=maskable)), maskable)
        if opening.evidence.prediction.index != first.predicted:
            break
        count += 1
        # What is left is sufficient, so it holds an MPS. Only a further one needs to know where.
        if count < MOST_DISJOINT:
            mask = subject.run(opening.search(), maskable).mps.mask
            assert mask is not None
            hidden |= mask
    return Disjoint(count=count)
