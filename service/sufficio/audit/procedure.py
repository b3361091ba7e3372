"""One audit from start to end: prediction, band, attribution, MPS and regions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sufficio.audit.attribution import make_attribution
from sufficio.audit.baselines import seed_of
from sufficio.audit.classifier import Classifier
from sufficio.audit.occlusion import occlusion_map
from sufficio.audit.probes import Floats, MapRequest, Outcome, Probe, Steps, expand
from sufficio.audit.regions import RegionMap, profile
from sufficio.audit.results import Attribution, AttributionMethod, Band, Evidence, Mps, MpsStatus, Rival
from sufficio.audit.searches import SEARCHES
from sufficio.audit.settings import Baseline, Occlusion, SearchSettings
from sufficio.audit.ties import lead_to_demand
from sufficio.audit.verifier import MaskVerifier, Trial

# Under this many passes, none is spared for a better map.
_LEAST_BUDGET_FOR_GUIDE = 6
_SEED_STRIDE = 5


@dataclass(frozen=True)
class PartialAudit:
    """An audit that has its prediction, with the search still to run. A server may answer with this alone."""

    evidence: Evidence
    search: Callable[[], Steps[Evidence]]
    early_layers: Floats | None


def start_audit(
    classifier: Classifier,
    image: Floats,
    regions: RegionMap,
    search: SearchSettings,
    top_k: int,
    reseed: int = 0,
    target_label: int | None = None,
    occlusion: Occlusion = Occlusion.ALWAYS,
) -> Steps[PartialAudit]:
    """Predicts, and attributes the prediction to regions. Another `reseed` gives the search other random choices.

    With `target_label`, a multi-label model's audit explains why that label is on or off.
    """
    (plain,) = yield [Probe(map=MapRequest(target_label), embedding=True)]
    rule, ranked = classifier.rule, classifier.ranked(plain.logits, max(top_k, 1))
    labels = classifier.multi_label(plain.logits, target_label)
    explained = labels.explained.index if labels else ranked[0].index
    verifier = MaskVerifier(rule, explained, (image.shape[1], image.shape[2]), plain, search)

    def set_against_rival() -> Rival | None:
        if search.baseline is not Baseline.RIVAL or classifier.backgrounds is None:
            return None
        if not (nearest := classifier.backgrounds.nearest(image, rule.rivals(plain.logits, explained))):
            return None
        index, background = nearest
        verifier.image = classifier.backgrounds.behind(image, background)
        return Rival(index, classifier.labels[index], background)

    def with_attribution(evidence: Evidence, signed_map: Floats, method: AttributionMethod) -> Evidence:
        attribution = make_attribution(signed_map, verifier.shape, method, verifier.passes)
        return replace(evidence, attribution=attribution, regions=profile(regions, attribution.heat_map, None))

    def occlude() -> Steps[tuple[Rival | None, Floats]]:
        rival = set_against_rival()
        return rival, (yield from occlusion_map(verifier, SEARCHES[search.version].occlusion_grid_side(search.budget)))

    margin, no_map = rule.answer_margin(plain.logits), np.zeros(verifier.shape, np.float32)
    evidence = Evidence(
        prediction=ranked[0],
        top_classes=ranked[:top_k],
        multi_label=labels,
        mps=Mps(MpsStatus.NOT_REQUESTED, search.baseline),
        attribution=Attribution(AttributionMethod.OCCLUSION, flat=True, passes=0, heat_map=no_map),
        regions=(),
        region_source=regions.source,
        band=Band(margin, margin < classifier.band_width, classifier.band_width),
        logits=plain.logits,
        embedding=plain.embedding,
    )
    rival, signed_map = None, verifier.whole_image.map
    if signed_map is not None:
        evidence = with_attribution(evidence, signed_map, AttributionMethod.GRAD_CAM)
    elif occlusion is Occlusion.ALWAYS:
        rival, signed_map = yield from occlude()
        evidence = with_attribution(evidence, signed_map, AttributionMethod.OCCLUSION)

    def search_steps() -> Steps[Evidence]:
        if not search.budget:
            return evidence
        if signed_map is None:
            against, guide = yield from occlude()
            mapped = with_attribution(evidence, guide, AttributionMethod.OCCLUSION)
        else:
            against, guide, mapped = rival or set_against_rival(), signed_map, evidence
        # Hashing every pixel, as version 1 must, takes as long as a GPU's round of passes.
        seed = seed_of(image if search.version == 1 else image[:, ::_SEED_STRIDE, ::_SEED_STRIDE])
        mps = yield from _find_mps(classifier, verifier, guide, against, seed + reseed)
        return replace(mapped, mps=mps, regions=profile(regions, mapped.attribution.heat_map, mps.mask))

    return PartialAudit(evidence, search_steps, plain.early_layers)


def _find_mps(
    classifier: Classifier, verifier: MaskVerifier, guide: Floats, rival: Rival | None, seed: int
) -> Steps[Mps]:
    search, nothing = verifier.search, np.zeros(verifier.grid, bool)
    # A class that no background opposes is searched on the zero baseline.
    baseline = Baseline.ZERO if search.baseline is Baseline.RIVAL and not rival else search.baseline
    if baseline is Baseline.ZERO:
        bare = verifier.judge(nothing, Outcome(classifier.zero_logits))
    elif rival and search.version > 1:
        bare, guide = yield from _guide_from_remembered_background(classifier, verifier, guide, rival)
    elif rival and verifier.whole_image.map is not None and search.budget >= _LEAST_BUDGET_FOR_GUIDE:
        bare, guide = yield from _guide_against_background(verifier, guide)
    else:
        (bare,) = yield from verifier.try_masks([nothing])
    verifier.bare = bare
    from_image = baseline is not Baseline.ZERO and not rival
    if lead := lead_to_demand(classifier, bare, verifier.whole_image.margin, from_image=from_image):
        verifier.demand_lead(lead)

    coarse_area = 0.0
    if verifier.smallest.cells:
        coarse_area = yield from SEARCHES[search.version].find_mps(verifier, guide, np.random.default_rng(seed))

    best = verifier.smallest
    mask = expand(best.keep, verifier.shape)
    area = int(np.count_nonzero(mask)) / mask.size
    statuses = {0: MpsStatus.BASELINE_SUFFICES, best.keep.size: MpsStatus.WHOLE_IMAGE_NEEDED}
    return Mps(
        status=statuses.get(best.cells, MpsStatus.FOUND),
        baseline=baseline,
        passes=verifier.passes,
        budget=search.budget,
        area=area,
        coarse_area=max(coarse_area, area),
        margin=best.margin + verifier.least_lead,
        rival=rival,
        mask=mask,
    )


def _guide_against_background(verifier: MaskVerifier, plain_map: Floats) -> Steps[tuple[Trial, Floats]]:
    """For version 1: tries the bare background, and maps what each place gains when the image replaces it.

    A mask may win by showing the image's evidence or by covering the background's, and this map has both.
    """
    everything = verifier.whole_image.keep
    bare, whole = yield from verifier.try_masks([~everything, everything], contrasts=[1.0, 1.0])
    guide = plain_map if whole.map is None or bare.map is None else whole.map - bare.map
    verifier.guide_whole_image(guide)
    return bare, guide


def _guide_from_remembered_background(
    classifier: Classifier, verifier: MaskVerifier, plain_map: Floats, rival: Rival
) -> Steps[tuple[Trial, Floats]]:
    """Gives the same kind of map from the prediction's own, and a pass on the bare background that audits share.

    That pass counts in every audit's budget, so that no search depends on which came before it.
    """
    assert classifier.backgrounds is not None
    nothing, remembered = verifier.bare.keep, classifier.backgrounds.bare_outcomes
    key = rival.background, verifier.target
    # A remote model's one bad answer must not last.
    if key not in remembered or not np.isfinite(remembered[key].logits).all():
        (remembered[key],) = yield [
            Probe(nothing, classifier.rule.map_request(verifier.target, 0.0), image=verifier.image)
        ]
    verifier.passes += 1
    bare = verifier.judge(nothing, remembered[key])
    if bare.map is None:
        return bare, plain_map
    verifier.guide_whole_image(plain_map - bare.map)
    return bare, plain_map - bare.map
