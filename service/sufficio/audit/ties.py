"""Tells when a bare baseline ties the class, so that any one pixel could decide it, and what a mask must then show."""

import numpy as np

from sufficio.audit.classifier import Classifier
from sufficio.audit.multi_label import MultiLabelRule
from sufficio.audit.verifier import Trial

_EXACT = 1e-3
# How near to zero a margin is a tie, on either side, as a share of the whole image's margin.
_NEAR_SHARE = 0.02
# A class that trails by less than both of these, in logits and as such a share, needs next to nothing from a mask.
_TRAILING_LOGITS, _TRAILING_SHARE = 0.25, 0.1
# Among many classes, a few always come near to the top by chance. The width is whole once this share of them do.
_CROWD = 0.2
# After a tie, a mask must lead by this many logits, or by this share of the whole image's margin if that is less.
_CLEAR_LEAD, _CLEAR_SHARE = 1.0, 0.5
# So that one step is still one step after float32's rounding, and two are not.
_ONE_STEP = 1.5


def lead_to_demand(classifier: Classifier, bare: Trial, whole_margin: float, *, from_image: bool) -> float:
    """The margin that a mask must exceed to be evidence, which is 0 unless the `bare` baseline is a tie.

    A baseline that is made `from_image` comes near to a tie by chance, so there a tie is narrower.
    """
    near = max(_EXACT, min(classifier.tie_width, _NEAR_SHARE * whole_margin))
    if bare.passed:
        is_tie = bare.margin <= (_EXACT if from_image else near)
    else:
        trailing = near if from_image else min(_trailing_logits(classifier), _TRAILING_SHARE * whole_margin)
        # A lead too small to pass is a tie as well, and so is what rounding alone can make of one.
        is_tie = bare.is_finite and -bare.margin <= max(near, trailing, _ONE_STEP * classifier.logit_step)
    if not is_tie:
        return 0.0
    clear_lead = min(_CLEAR_LEAD, _CLEAR_SHARE * whole_margin)
    # Rounding can turn a tie into a lead of one step. And however weak the whole image is, a lead must be no tie.
    return max(clear_lead, min(whole_margin, classifier.logit_step), _TRAILING_LOGITS)


def _trailing_logits(classifier: Classifier) -> float:
    logits = classifier.zero_logits
    if isinstance(classifier.rule, MultiLabelRule) or not np.isfinite(logits).all():
        return _TRAILING_LOGITS
    near_the_top = float(np.mean(logits > logits.max() - _TRAILING_LOGITS))
    return _TRAILING_LOGITS * min(1.0, near_the_top / _CROWD)
