"""Tests whether a mask passes by its outline alone: that is, even when it is filled from a rival class's image."""

import zlib
from dataclasses import replace

import numpy as np

from sufficio.audit.probes import Probe
from sufficio.audit.results import Evidence, MpsStatus
from sufficio.auditing.model import PreparedImage
from sufficio.calibration.survey import Survey

_FILLERS_FOR_A_CLASS = 24


def outline_decides(prepared: PreparedImage, evidence: Evidence, survey: Survey) -> bool | None:
    """None if the MPS is no proper part of the image, or the survey has no image to fill it from."""
    mps, rule, explained = evidence.mps, prepared.model.classifier.rule, evidence.explained.index
    if mps.status is not MpsStatus.FOUND or mps.mask is None:
        return None
    rivals = [mps.rival.index] if mps.rival else rule.rivals(evidence.logits, explained)
    fillers = next((survey.by_class[rival] for rival in rivals if rival in survey.by_class), [])[:_FILLERS_FOR_A_CLASS]
    maskable = prepared.maskable_for(mps)
    for place in np.random.default_rng(zlib.crc32(np.packbits(mps.mask).tobytes())).permutation(len(fillers)):
        # Filled from the background itself, a mask would have no outline.
        if not np.array_equal(filler := survey.tensor(fillers[place]), maskable.baseline):
            (outcome,) = prepared.model.backend.run([(replace(maskable, image=filler), Probe(mps.mask))])
            return bool(np.isfinite(outcome.logits).all()) and rule.margin(outcome.logits, explained) > 0
    return None
