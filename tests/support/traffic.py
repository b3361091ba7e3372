"""Traffic for the colour model, and made-up audits for what needs no model."""

import csv

import numpy as np

from sufficio.audit.observation import LogitScores, Observation
from sufficio.audit.results import MpsStatus, RegionSource
from sufficio.calibration.examples import Example
from sufficio.calibration.fitting import fit_reference
from tests.support.images import encode, patch_image

# The paler the patch, the more of it the model needs.
_LEVELS = {"clean": (190, 215), "faded": (164, 172), "vivid": (255, 256)}


def scene(seed, kind="clean"):
    """A PNG of a red or a blue patch, and that colour's name."""
    rng = np.random.default_rng(seed)
    level, is_red = rng.integers(*_LEVELS[kind]), rng.random() < 0.5
    side = int(rng.integers(40, 48) if kind == "faded" else rng.integers(20, 33))
    top, left = rng.integers(0, 49 - side, 2)
    pixels = patch_image((level, 0, 0) if is_red else (0, 0, level), top, left, side, seed=seed)
    return encode(pixels), "red" if is_red else "blue"


def scenes(start, count, kind="clean"):
    return [scene(seed, kind)[0] for seed in range(start, start + count)]


def write_dataset(folder, count, auditor=None, start=0):
    """With an auditor it gets labels, which are more often wrong where the margin is small."""
    folder.mkdir(parents=True)
    rows, rng = [], np.random.default_rng(0)
    for seed in range(start, start + count):
        image, colour = scene(seed)
        (folder / f"{seed}.png").write_bytes(image)
        if auditor:
            is_wrong = rng.random() < np.exp(-0.7 * auditor.audit(image, budget=0).band.margin)
            rows.append((f"{seed}.png", "nothing" if is_wrong else colour))
    if auditor:
        with (folder / "labels.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows([("file", "label"), *rows])
    return folder


def made_up(rng, *, size=0.0, margin=0.0, left=0.0, predicted=0, area=None):
    """Each shift is in standard deviations."""
    area = min(float(np.exp(rng.normal(size - 4))), 0.99) if area is None else area
    lead = float(np.exp(rng.normal(margin)))
    scores = LogitScores(lead, float(1 / (1 + np.exp(-lead))), float(rng.random()), float(rng.normal()))
    status = {0: MpsStatus.BASELINE_SUFFICES, 1: MpsStatus.WHOLE_IMAGE_NEEDED}.get(area, MpsStatus.FOUND)
    profile = {"left": float(rng.normal(left)), "right": float(rng.normal())}
    return Observation(predicted, scores, status, area, min(3 * area, 1), {RegionSource.GRID: profile})


def reference_of(observations):
    return fit_reference([Example(seen) for seen in observations], "version", "search", "made up", 0.1)
