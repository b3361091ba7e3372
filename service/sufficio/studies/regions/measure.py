"""All that the regions study measures on one image, for one class."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from sufficio.audit.attribution import make_attribution
from sufficio.audit.occlusion import occlusion_map
from sufficio.audit.probes import Floats, MapRequest, Mask, MaskableImage, Probe, Steps
from sufficio.audit.results import AttributionMethod, RegionSource
from sufficio.audit.searches import SEARCHES
from sufficio.audit.verifier import MaskVerifier
from sufficio.auditing.model import LoadedModel, PreparedImage
from sufficio.auditing.request import AuditRequest
from sufficio.offline.cache import CacheRecord

THUMBNAIL_SIDE = 64
# Each of these is a share of the input's short side.
_PATCH_SIDE, _HIDING_REACH, _FILL_BLUR = 0.25, 0.02, 0.05


class RegionRecord(CacheRecord):
    """What the study measures on one region of one image.

    `fall` is what hiding it takes from the class's margin. `patch` is its best patch's left, top, right and bottom.
    """

    name: str
    index: int
    area: float
    ior: float
    turned_ior: float
    fall: float
    mps_share: float | None
    patch: tuple[int, int, int, int]
    patch_score: float


class ImageRecord(CacheRecord):
    """What the study measures on one image. It has no regions if the image is not of the class.

    `labels` and `heat` are thumbnails, a byte for a pixel.
    """

    predicted: int
    source: RegionSource
    margin: float = 0
    is_flat: bool = False
    regions: tuple[RegionRecord, ...] = ()
    labels: bytes = b""
    heat: bytes = b""


def thumbnail(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8).reshape(THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def measure_image(
    model: LoadedModel, request: AuditRequest, target: int | None, *, only_if_predicted: bool
) -> ImageRecord:
    """Measures every region of an image for the `target` class, or with None for the predicted one."""
    prepared, rule = model.prepare(request), model.classifier.rule
    maskable, regions = prepared.maskable, prepared.regions
    begun = prepared.run(prepared.start())
    evidence, predicted = begun.evidence, begun.evidence.prediction.index
    if target in (None, predicted):
        target, heat, mps = predicted, evidence.attribution.heat_map, prepared.run(begun.search()).mps.mask
        if evidence.attribution.method is AttributionMethod.OCCLUSION and prepared.search.version > 1:
            heat = prepared.run(_heat_for(prepared, target))
    elif only_if_predicted:
        return ImageRecord(predicted=predicted, source=regions.source)
    else:
        assert target is not None
        heat, mps = prepared.run(_heat_for(prepared, target)), None
    margin, turned = rule.margin(evidence.logits, target), _mean_over_turns(heat)
    records, sizes = [], np.bincount(regions.indices.ravel())
    for index, name in enumerate(regions.names):
        inside = regions.indices == index
        if not inside.any():
            continue
        smaller = (sizes < sizes[index])[regions.indices]
        (hidden,) = model.backend.run([_hiding(maskable.image, inside, spared=smaller)])
        patch, score = _best_patch(heat * inside)
        records.append(
            RegionRecord(
                name=name,
                index=index,
                area=inside.mean(),
                ior=heat[inside].mean(),
                turned_ior=turned[inside].mean(),
                fall=margin - rule.margin(hidden.logits, target),
                mps_share=inside[mps].mean() if mps is not None and mps.any() else None,
                patch=patch,
                patch_score=score,
            )
        )
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return ImageRecord(
        predicted=predicted,
        source=regions.source,
        margin=margin,
        is_flat=not heat.any(),
        regions=tuple(records),
        labels=Image.fromarray(regions.indices.clip(0, 255).astype(np.uint8)).resize(size, 0).tobytes(),
        heat=Image.fromarray((255 * heat).round().astype(np.uint8)).resize(size, Image.Resampling.BOX).tobytes(),
    )


def _heat_for(prepared: PreparedImage, target: int) -> Steps[Floats]:
    (plain,) = yield [Probe(map=MapRequest(target))]
    shape, signed = prepared.maskable.image.shape[1:], plain.map
    if signed is None:
        verifier = MaskVerifier(prepared.model.classifier.rule, target, shape, plain, prepared.search)
        # Version 2's search makes do with a map too coarse for small regions, so a study makes the full one.
        budget = prepared.search.budget if prepared.search.version == 1 else 0
        side = SEARCHES[prepared.search.version].occlusion_grid_side(budget)
        signed = yield from occlusion_map(verifier, side)
    return make_attribution(signed, shape, AttributionMethod.GRAD_CAM, 0).heat_map


def _mean_over_turns(heat: Floats) -> NDArray[np.float64]:
    """The map averaged over every turn about its centre: as hot and as central, with no direction."""
    rings = _rings(*heat.shape)
    return (np.bincount(rings.ravel(), heat.ravel()) / np.maximum(np.bincount(rings.ravel()), 1))[rings]


@lru_cache(maxsize=4)
def _rings(height: int, width: int) -> NDArray[np.intp]:
    rows, columns = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return np.asarray(np.hypot(rows, columns) * min(height, width) / 4, np.intp)


def _hiding(image: Floats, inside: Mask, spared: Mask) -> tuple[MaskableImage, Probe]:
    """Paints over the region and a little more, from around it. A plain fill would leave its outline to be seen.

    Smaller regions are spared, or the hair would be credited with the earring beside it.
    """
    side = min(inside.shape)
    keep = spared | ~ndimage.maximum_filter(inside, 2 * math.ceil(_HIDING_REACH * side) + 1)
    reach = 2 * math.ceil(_FILL_BLUR * side) + 1

    def blur(values: Floats) -> Floats:
        blurred: Floats = ndimage.uniform_filter(
            ndimage.uniform_filter(values, reach, axes=(-2, -1)), reach, axes=(-2, -1)
        )
        return blurred

    # Far inside a large region this fades to the mean colour of what is left.
    rest = image[:, keep].mean(axis=1)[:, None, None] if keep.any() else 0
    fill = (blur(image * keep) + 1e-3 * rest) / (blur(keep.astype(np.float32)) + 1e-3)
    return MaskableImage(image, fill.astype(np.float32)), Probe(keep)


def _best_patch(heat_inside: Floats) -> tuple[tuple[int, int, int, int], float]:
    """The square with the largest Σ(G·M·P), and that sum over the square's pixels."""
    (height, width), side = heat_inside.shape, max(1, round(_PATCH_SIDE * min(heat_inside.shape)))
    scores = ndimage.uniform_filter(heat_inside.astype(np.float64), side, mode="constant")
    # Many squares hold all of a small region; take the middle one.
    best = np.argwhere(scores >= scores.max() * (1 - 1e-6))
    row, column = best[np.abs(best - best.mean(axis=0)).sum(axis=1).argmin()]
    left, top = int(np.clip(column - side // 2, 0, width - side)), int(np.clip(row - side // 2, 0, height - side))
    return (left, top, left + side, top + side), float(scores[row, column])
