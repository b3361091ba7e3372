"""Warns that a blank picture gives or ties a class, which leaves that class with no MPS worth the name."""

import numpy as np

from sufficio.audit.classifier import Classifier
from sufficio.audit.multi_label import MultiLabelRule
from sufficio.bundle.names import short_name

# With more classes than this, the one that a blank picture gives is a small share of the traffic.
FEW_CLASSES = 20
BLANK_FIX = "Run `sufficio calibrate BUNDLE DATASET --baseline auto`, which finds a baseline that suits this model"

_CLASSES_NAMED = 3


def has_many_classes(classifier: Classifier) -> bool:
    """Never true of a multi-label model, whose every label is a choice between two."""
    return len(classifier.labels) > FEW_CLASSES and not isinstance(classifier.rule, MultiLabelRule)


def blank_classes(classifier: Classifier) -> tuple[list[int], list[int]]:
    """The predictions that the zero baseline gives by itself, and those that it ties."""
    rule, logits = classifier.rule, classifier.zero_logits
    if not np.isfinite(logits).all():
        return [], []
    margins = {index: rule.margin(logits, index) for index in rule.ranking(logits)[: 2 * FEW_CLASSES].tolist()}
    given = [index for index, margin in margins.items() if margin >= classifier.tie_width]
    return given, [index for index, margin in margins.items() if abs(margin) < classifier.tie_width]


def blank_warning(classifier: Classifier) -> str | None:
    """What is wrong with the zero baseline for this model, and the fix. With many classes, little usually is."""
    given, tied = blank_classes(classifier)
    if not (given or tied) or (has_many_classes(classifier) and len(tied) <= FEW_CLASSES):
        return None
    names = [repr(short_name(classifier.labels[index])) for index in tied or given]
    named = ", ".join(names[:_CLASSES_NAMED]) + " and others" * (len(names) > _CLASSES_NAMED)
    if tied:
        return f"a blank picture ties {named}, so the zero baseline is a poor test of a mask. {BLANK_FIX}"
    return f"a blank picture gives {named}, so on the zero baseline that answer has no MPS. {BLANK_FIX}"
