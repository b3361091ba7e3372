"""A mask that only breaks a tie on the baseline is never offered as evidence."""

import numpy as np
import pytest

from sufficio.audit.classifier import Classifier
from sufficio.audit.decision import DecisionRule
from sufficio.audit.multi_label import MultiLabelRule, class_names
from sufficio.audit.probes import Outcome, drive
from sufficio.audit.procedure import start_audit
from sufficio.audit.regions import grid_regions
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings

SHAPE, GAIN = (32, 32), 8


def search(blank, rule=None, *, gain=GAIN, step=0.0, precision="fp32", baseline=Baseline.ZERO, target=None):
    """The MPS of a model whose first logit rises evenly from `blank`'s, by `gain` over the whole image."""

    def logits(area):
        exact = np.float32(blank) + np.eye(len(blank), dtype=np.float32)[0] * np.float32(gain * area)
        return np.round(exact / step) * np.float32(step) if step else exact

    def evaluate(probes):
        return [Outcome(logits(1 if each.keep is None else each.keep.mean()), np.eye(2, dtype="f")) for each in probes]

    names = tuple(map(str, range(max(len(blank), 2))))
    classifier = Classifier(class_names(names) if rule else names, rule or DecisionRule(), 0.5, logits(0), None, step)
    settings = SearchSettings(SearchMethod.THOROUGH, 56, baseline, precision=precision)
    steps = start_audit(classifier, np.ones((1, *SHAPE), np.float32), grid_regions(SHAPE), settings, 1, 0, target)
    return drive(drive(steps, evaluate).search(), evaluate).mps


TAGS = MultiLabelRule(None, (0.5, 0.5))
TIES = {
    "exact": ([0, 0, 0], {}),
    "near": ([-0.05, 0, 0], {}),
    "nearly a quarter": ([-0.2, 0, -5], {}),
    "just ahead": ([0.01, 0, 0], {}),
    "binary": ([-0.1], {}),
    "binary, for class 0": ([0.1], {"gain": -GAIN}),
    "a label": ([-0.1, -9], {"rule": TAGS}),
    "a label that is off": ([0.1, 3], {"rule": TAGS, "gain": -GAIN, "target": 0}),
    "no label": ([0.1, -9], {"rule": TAGS, "gain": -GAIN}),
    "a thousand classes": (np.linspace(-0.03, 0, 1000), {}),
    "a lead within int8's rounding": ([0.09, 0, 0], {"precision": "int8"}),
    "one step behind": ([-0.26, 0, 0], {"step": 0.5}),
    "the image's own blur": ([-0.02, 0, 0], {"baseline": Baseline.BLUR}),
}


@pytest.mark.parametrize(("blank", "options"), TIES.values(), ids=TIES)
def test_after_a_tie_a_mask_must_lead_by_a_logit(blank, options):
    mps = search(blank, **options)
    assert (mps.status, mps.margin > 1, 0.11 < mps.area < 0.25) == ("found", True, True)


@pytest.mark.parametrize("gain", [0, 0.05])
def test_an_image_that_is_itself_a_tie_has_no_smaller_evidence(gain):
    mps = search([0, 0, 0], gain=gain)
    assert (mps.status, mps.margin) == ("whole_image_needed", pytest.approx(gain))


def test_a_lead_of_one_coarse_step_may_be_rounding():
    assert search([0.99, 0], step=2).margin == 4
    assert search([0.99, 0], step=2, gain=1).status == "whole_image_needed"


@pytest.mark.parametrize(
    ("blank", "gain"), [([-0.5, 0, 0], GAIN), ([-0.05, 0, 0], 0.2), ([-0.2, 0, *[-3] * 998], GAIN)], ids=range(3)
)
def test_a_real_deficit_is_no_tie(blank, gain):
    assert search(blank, gain=gain).area == pytest.approx(-blank[0] / gain, rel=0.3)
