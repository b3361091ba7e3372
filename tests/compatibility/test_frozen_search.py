"""Version 1 of the search tries the very masks that the first release tried. Never edit the expected values."""

import hashlib
from functools import partial

import numpy as np
import pytest

from sufficio.audit.classifier import Classifier
from sufficio.audit.decision import DecisionRule
from sufficio.audit.probes import Outcome, drive, expand
from sufficio.audit.procedure import start_audit
from sufficio.audit.regions import grid_regions
from sufficio.audit.searches import SEARCHES
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings

SHAPE, CENTRE = (112, 120), np.float32([[0, 0.2, 0], [0.1, 1, 0.4], [0, 0, 0.3]])
# Whole numbers, so that every CPU adds them up alike.
WEIGHTS = np.random.RandomState(0).randint(-1, 4, SHAPE) * np.outer(
    *(np.minimum(np.arange(n), np.arange(n)[::-1]) // 16 for n in SHAPE)
)


def masks_tried(method, budget, width, proxy, has_grad_cam):
    """The number of passes, and a hash of every mask and map that was asked for, in order."""
    digest = hashlib.sha256()

    def logit(mask, is_proxy=False):
        return np.float32([(WEIGHTS[mask].sum() - 700) / 512 + is_proxy / 4])

    def evaluate(probes):
        masks = [np.ones(SHAPE, bool) if probe.keep is None else expand(probe.keep, SHAPE) for probe in probes]
        digest.update(
            np.packbits(masks).tobytes() + str([(p.proxy, p.map and p.map.contrast) for p in probes]).encode()
        )
        heat = CENTRE if has_grad_cam else None
        return [Outcome(logit(mask, probe.proxy), heat) for mask, probe in zip(masks, probes, strict=True)]

    classifier = Classifier(("no", "yes"), DecisionRule(), 0.5, logit(np.zeros(SHAPE, bool)))
    search = SearchSettings(SearchMethod(method), budget, Baseline.ZERO, width, proxy=proxy)
    steps = start_audit(classifier, np.ones((1, *SHAPE), np.float32), grid_regions(SHAPE), search, 1)
    return drive(drive(steps, evaluate).search(), evaluate).mps.passes, digest.hexdigest()[:12]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (("fast", 10, 1, False, True), (10, "1879724b88be")),
        (("default", 20, 1, False, True), (20, "ebdc72c5ffb1")),
        (("default", 28, 1, True, True), (27, "3fb4045ee07f")),
        (("thorough", 96, 1, True, True), (94, "056da4249393")),
        (("default", 40, 8, False, True), (40, "102714d107b6")),
        (("thorough", 384, 32, False, True), (384, "9f6b16139f0c")),
        (("default", 96, 1, False, False), (96, "f0eb8a4348b0")),
        (("fast", 20, 1, False, False), (20, "dd5a4b765e2f")),
        (("reference", 600, 1, False, True), (318, "bc3209720f74")),
    ],
    ids=str,
)
def test_it_tries_the_same_masks(settings, expected):
    assert masks_tried(*settings) == expected


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("fast", [14, 10, 32, 128, 48]),
        ("default", [28, 20, 40, 160, 96]),
        ("thorough", [96, 56, 96, 384, 256]),
        ("reference", [10000] * 5),
    ],
)
def test_it_has_the_same_budgets(method, expected):
    models = (True, 1, True), (True, 1, False), (True, 8, False), (True, 32, False), (False, 1, False)
    budget = partial(SEARCHES[1].default_budget, SearchMethod(method))
    assert [budget(has_grad_cam=grad_cam, width=width, proxy=proxy) for grad_cam, width, proxy in models] == expected
