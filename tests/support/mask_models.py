"""Audits of models that are plain functions of the mask."""

import numpy as np

from sufficio.audit.backgrounds import Background, Backgrounds
from sufficio.audit.classifier import Classifier
from sufficio.audit.decision import DecisionRule
from sufficio.audit.probes import Outcome, drive, expand
from sufficio.audit.procedure import start_audit
from sufficio.audit.regions import grid_regions
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings


def backgrounds_of_both_classes(shape):
    blank = Background("blank", (0, 1), np.zeros((1, *shape), np.uint8))
    return Backgrounds([blank], lambda pixels: pixels.astype(np.float32), np.ones((1, 1, 1), np.float32))


def audit_of_masks(
    score,
    shape=(40, 40),
    method="default",
    budget=24,
    baseline="zero",
    heat=None,
    width=1,
    proxy=None,
    log=None,
    *,
    version,
    backgrounds=None,
    on_tokens=False,
):
    """Audits a binary model whose logit is `score(mask)`. Returns the evidence and the masks it was shown.

    `proxy` is a second such function, and `log` gathers each round's probes. `heat` is every pass's map, or a function
    that gives it for a mask.
    """
    shown = []

    def outcome(probe, mask):
        logit = (proxy if probe.proxy else score)(mask)
        return Outcome(np.float32([logit]), (heat(mask) if callable(heat) else heat) if probe.map else None)

    def evaluate(probes):
        if log is not None:
            log.append(probes)
        masks = [np.ones(shape, bool) if probe.keep is None else expand(probe.keep, shape) for probe in probes]
        pairs = list(zip(probes, masks, strict=True))
        shown.extend(mask for probe, mask in pairs if probe.keep is not None and not probe.proxy)
        return [outcome(*pair) for pair in pairs]

    blank = np.float32([score(np.zeros(shape, bool))])
    classifier = Classifier(("no", "yes"), DecisionRule(), 0.5, blank, backgrounds)
    search = SearchSettings(
        SearchMethod(method),
        budget,
        Baseline(baseline),
        width,
        proxy=proxy is not None,
        version=version,
        proxy_on_tokens=on_tokens,
    )
    steps = start_audit(classifier, np.ones((1, *shape), np.float32), grid_regions(shape), search, 2)
    return drive(drive(steps, evaluate).search(), evaluate), shown
