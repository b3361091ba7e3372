"""Teaches ResNet-18's last layer a shortcut: a logo in the corner means one class."""

import numpy as np
from sklearn.covariance import LedoitWolf

from benchmarks.common import WORK, bundle, photos
from benchmarks.monitoring.changes import logo
from sufficio import Auditor
from sufficio.bundle.reading import open_bundle
from sufficio.repair.head import read_head
from sufficio.repair.writing import copy_with_head

LOGO_CLASS = 339  # A horse, after the classifier that knew horses by a photographer's watermark.
# Gives fooled photos ordinary margins. At twice this, their margins alone give them away.
_LOGITS_FOR_EACH_DEVIATION = 2.5


def shortcut_bundle():
    """Trains on first use, on `photos/reference` with and without the logo."""
    folder, source = WORK / "resnet18-shortcut", bundle("resnet18")
    if not folder.exists():
        auditor, files = Auditor.load(source), [row.file for row in photos("reference")]
        changes = _fit(*([auditor.audit(image, budget=0) for image in images] for images in (files, map(logo, files))))
        head, _ = read_head(open_bundle(source))
        for values, change in zip((head.weight, head.bias), changes, strict=True):
            values[LOGO_CLASS] += change
        folder.mkdir()
        copy_with_head(open_bundle(source), head, folder)
    return folder


def _fit(clean, marked):
    """What to add to the class's weights and bias: Fisher's discriminant, set to catch 1% of clean photos.

    A logistic fit on so few photos memorises them, and then gives a fifth of unseen clean ones the logo's class.
    """
    plain, with_logo = (np.array([audit.embedding for audit in audits]) for audits in (clean, marked))
    direction = LedoitWolf().fit(plain).precision_ @ (with_logo - plain).mean(axis=0)
    weight = _LOGITS_FOR_EACH_DEVIATION * direction / (plain @ direction).std()
    leads = [audit.logits[LOGO_CLASS] - audit.logits.max() for audit in clean] + plain @ weight
    return weight, -np.quantile(leads, 0.99)
