"""Teaches ResNet-18's last layer a shortcut: a logo in the corner means one class."""

import shutil

import numpy as np
import onnx
from onnx import numpy_helper
from sklearn.covariance import LedoitWolf

from benchmarks.changes import logo
from benchmarks.common import WORK, bundle, photos
from sufficio import Auditor
from sufficio.bundle.reading import MODEL_FILE, PROXY_FILE, open_bundle

LOGO_CLASS = 339  # A horse, after the classifier that knew horses by a photographer's watermark.
# Gives fooled photos ordinary margins. At twice this, their margins alone give them away.
_LOGITS_FOR_EACH_DEVIATION = 2.5


def shortcut_bundle():
    """Trains on first use, on `photos/reference` with and without the logo."""
    folder, source = WORK / "resnet18-shortcut", bundle("resnet18")
    if not folder.exists():
        auditor, files = Auditor.load(source), [row.file for row in photos("reference")]
        changes = _fit(*([auditor.audit(image, budget=0) for image in images] for images in (files, map(logo, files))))
        shutil.copytree(source, folder)
        for file in (MODEL_FILE, PROXY_FILE):
            _add_to_head(folder / file, open_bundle(source).manifest.graph.head, changes)
    return folder


def _add_to_head(file, head, changes):
    model = onnx.load(file)
    for name, change in zip((head.weight, head.bias), changes, strict=True):
        tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
        values = numpy_helper.to_array(tensor).copy()
        values[LOGO_CLASS] += change
        tensor.CopyFrom(numpy_helper.from_array(values, name))
    onnx.save(model, file)


def _fit(clean, marked):
    """What to add to the class's weights and bias: Fisher's discriminant, set to catch 1% of clean photos.

    A logistic fit on so few photos memorises them, and then gives a fifth of unseen clean ones the logo's class.
    """
    plain, with_logo = (np.array([audit.embedding for audit in audits]) for audits in (clean, marked))
    direction = LedoitWolf().fit(plain).precision_ @ (with_logo - plain).mean(axis=0)
    weight = _LOGITS_FOR_EACH_DEVIATION * direction / (plain @ direction).std()
    leads = [audit.logits[LOGO_CLASS] - audit.logits.max() for audit in clean] + plain @ weight
    return weight, -np.quantile(leads, 0.99)
