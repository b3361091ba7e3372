"""Version 2 of the search tries the very masks that it tried when it was released. Never edit the expected values."""

import hashlib

import numpy as np
import pytest

from sufficio.audit.searches import SEARCHES
from sufficio.audit.settings import Baseline, SearchMethod
from tests.support.mask_models import audit_of_masks, backgrounds_of_both_classes

SHAPE = (112, 120)
# Whole numbers, so that every CPU adds them up alike. Nothing is symmetric, so that no two cells tie.
WEIGHTS = np.random.RandomState(0).randint(-1, 4, SHAPE) * np.outer(
    *(np.maximum(0, 40 - abs(np.arange(side) - peak)) // 8 for side, peak in zip(SHAPE, (45, 71), strict=True))
)


def heat(mask):
    return np.float32((WEIGHTS * mask).reshape(4, 28, 4, 30).sum(axis=(1, 3)) / 512)


def heat_of_tokens(mask):
    return np.float32((WEIGHTS * mask).reshape(14, 8, 15, 8).sum(axis=(1, 3)) / 512)


def masks_tried(method, budget, baseline, width, has_proxy, has_grad_cam, on_tokens=False):
    """The number of passes, a hash of every mask that was asked for, in order, and the coarse area."""

    def logit(mask):
        return (WEIGHTS[mask].sum() - 3000) / 2048

    rounds, proxy = [], (lambda mask: logit(mask) + 1 / 4) if has_proxy else None
    grad_cam = heat_of_tokens if on_tokens else heat
    options = SHAPE, method, budget, baseline, grad_cam if has_grad_cam else None, width, proxy, rounds
    evidence, _ = audit_of_masks(
        logit, *options, version=2, backgrounds=backgrounds_of_both_classes(SHAPE), on_tokens=on_tokens
    )
    masks = b"".join(np.packbits(probe.keep).tobytes() for probes in rounds[1:] for probe in probes)
    return evidence.mps.passes, hashlib.sha256(masks).hexdigest()[:12], evidence.mps.coarse_area


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (("default", 12, "rival", 1, False, True), (12, "0c38e6d162b1", 0.0233)),
        (("fast", 24, "rival", 1, False, False), (24, "4cec9221cc1b", 0.0287)),
        (("default", 48, "zero", 1, True, True), (31, "3059455c6a40", 0.0247)),
        (("default", 40, "zero", 1, True, True, True), (33, "c69bae90f1c0", 0.0238)),
        (("thorough", 160, "zero", 1, True, True), (91, "eb557ea58db4", 0.0275)),
        (("default", 38, "zero", 1, False, False), (38, "a328e2ca34f9", 0.0236)),
        (("default", 20, "zero", 1, False, True), (20, "efdfa108963b", 0.0228)),
        (("default", 40, "zero", 8, False, True), (40, "8d55563052ea", 0.0239)),
    ],
    ids=str,
)
def test_it_tries_the_same_masks_and_gives_the_same_coarse_area(settings, expected):
    assert masks_tried(*settings) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("baseline", "width", "proxy", "has_grad_cam", "expected"),
    [
        ("rival", 1, False, True, [8, 12, 40, 10000]),
        ("zero", 1, True, True, [24, 40, 160, 10000]),
        ("zero", 1, False, False, [24, 38, 128, 10000]),
        ("zero", 1, False, True, [10, 20, 56, 10000]),
        ("blur", 1, True, True, [14, 28, 96, 10000]),
        ("rival", 8, False, True, [32, 40, 96, 10000]),
    ],
)
def test_it_has_the_same_budgets(baseline, width, proxy, has_grad_cam, expected):
    model = {"has_grad_cam": has_grad_cam, "width": width, "proxy": proxy, "baseline": Baseline(baseline)}
    assert [SEARCHES[2].default_budget(method, **model) for method in SearchMethod] == expected
