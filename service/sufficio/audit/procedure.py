"""One audit from start to end: prediction, band, attribution, MPS and regions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sufficio.audit.attribution import make_attribution
from sufficio.audit.baselines import seed_of
from sufficio.audit.decision import DecisionRule, probabilities
from sufficio.audit.occlusion import occlusion_map
from sufficio.audit.probes import Floats, MapRequest, Outcome, Probe, Steps, expand
from sufficio.audit.regions import RegionMap, profile
from sufficio.audit.results import AttributionMethod, Band, Evidence, Mps, MpsStatus, Prediction
from sufficio.audit.searches import SEARCHES
from sufficio.audit.settings import Baseline, SearchSettings
from sufficio.audit.verifier import MaskVerifier


@dataclass(frozen=True)
class Classifier:
    """What an audit must know of a model."""

    labels: tuple[str, ...]
    rule: DecisionRule
    band_width: float
    # The zero baseline is the same for every image, so its logits cost no audit a pass.
    zero_logits: Floats


def rank_classes(classifier: Classifier, logits: Floats, count: int) -> tuple[Prediction, ...]:
    chances = probabilities(logits)
    return tuple(
        Prediction(int(index), classifier.labels[index], float(chances[index]))
        for index in classifier.rule.ranking(logits)[:count]
    )


@dataclass(frozen=True)
class PartialAudit:
    """An audit that has its prediction, with the search still to run. A server may answer with this alone."""

    evidence: Evidence
    search: Callable[[], Steps[Evidence]]


def start_audit(
    classifier: Classifier, image: Floats, regions: RegionMap, search: SearchSettings, top_k: int, reseed: int = 0
) -> Steps[PartialAudit]:
    """Predicts, and attributes the prediction to regions. Another `reseed` gives the search other random choices."""
    (plain,) = yield [Probe(map=MapRequest(), embedding=True)]
    ranked = rank_classes(classifier, plain.logits, max(top_k, 1))
    verifier = MaskVerifier(classifier.rule, ranked[0].index, (image.shape[1], image.shape[2]), plain, search)
    margin = verifier.whole_image.margin

    if plain.map is None:
        method = AttributionMethod.OCCLUSION
        signed_map = yield from occlusion_map(verifier, SEARCHES[search.version].occlusion_grid_side(search.budget))
    else:
        method, signed_map = AttributionMethod.GRAD_CAM, plain.map
    attribution = make_attribution(signed_map, verifier.shape, method, verifier.passes)
    evidence = Evidence(
        prediction=ranked[0],
        top_classes=ranked[:top_k],
        mps=Mps(MpsStatus.NOT_REQUESTED, search.baseline),
        attribution=attribution,
        regions=profile(regions, attribution.heat_map, None),
        region_source=regions.source,
        band=Band(margin, margin < classifier.band_width, classifier.band_width),
        logits=plain.logits,
        embedding=plain.embedding,
    )

    def search_steps() -> Steps[Evidence]:
        if not search.budget:
            return evidence
        mps = yield from _find_mps(classifier, verifier, signed_map, search, seed_of(image) + reseed)
        return replace(evidence, mps=mps, regions=profile(regions, attribution.heat_map, mps.mask))

    return PartialAudit(evidence, search_steps)


def _find_mps(
    classifier: Classifier, verifier: MaskVerifier, guide: Floats, search: SearchSettings, seed: int
) -> Steps[Mps]:
    nothing = np.zeros(verifier.grid, bool)
    if search.baseline is Baseline.ZERO:
        verifier.judge(nothing, Outcome(classifier.zero_logits))
    else:
        yield from verifier.try_masks([nothing])

    coarse_area = 0.0
    if verifier.smallest.cells:
        coarse_area = yield from SEARCHES[search.version].find_mps(verifier, guide, np.random.default_rng(seed))

    best = verifier.smallest
    mask = expand(best.keep, verifier.shape)
    area = np.count_nonzero(mask) / mask.size
    statuses = {0: MpsStatus.BASELINE_SUFFICES, best.keep.size: MpsStatus.WHOLE_IMAGE_NEEDED}
    return Mps(
        status=statuses.get(best.cells, MpsStatus.FOUND),
        baseline=search.baseline,
        passes=verifier.passes,
        budget=search.budget,
        area=area,
        coarse_area=max(coarse_area, area),
        margin=best.margin,
        mask=mask,
    )
