"""SAGE (arXiv 2609.01051): even out the sub-labels in each class, with real images or generated ones."""

from dataclasses import dataclass

import numpy as np

from sufficio.progress import track
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import Indices, LinearHead
from sufficio.repair.head_selection import CandidateHead, HeadSelector
from sufficio.repair.refit import balancing
from sufficio.repair.sub_labels import SubLabels

MERGED_COUNTS = (2, 3, 4, 6, 8, 16)


@dataclass(frozen=True, eq=False)
class RealImageRefits:
    """SAGE's refits on real images alone. `merged` maps each sub-label to its merged one, in the best refit."""

    candidates: list[CandidateHead]
    merged: Indices


@dataclass(frozen=True, eq=False)
class GenerationOrder:
    """Images to generate: the class and the sub-label of each."""

    classes: Indices
    sub_labels: Indices


def balance_real(
    old: LinearHead, training: EmbeddedImages, found: SubLabels, selector: HeadSelector
) -> RealImageRefits:
    by_count = {}
    for count in track(sorted({min(count, found.count) for count in MERGED_COUNTS}), "Merging sub-labels"):
        weights = balancing(training.classes, found.merged(count)[found.of_rows])
        rows = f"real images, balanced over {count} merged sub-labels"
        by_count[count] = selector.best_refit(rows, old, training.embeddings, training.classes, weights)
    return RealImageRefits(
        list(by_count.values()), found.merged(max(by_count, key=lambda count: by_count[count].merit))
    )


def inverse_density_order(
    classes: Indices, of_rows: Indices, merged: Indices, count: int, seed: int
) -> GenerationOrder:
    """Training images to generate, with the classes in turn.

    A merged sub-label is drawn in inverse proportion to its rows in that class, plus one.
    """
    rng, present = np.random.default_rng([seed, 0]), np.unique(classes)
    rarities = {
        each: 1 / (1 + np.bincount(merged[of_rows[classes == each]], minlength=merged.max() + 1)) for each in present
    }
    wanted = np.resize(rng.permutation(present), count)
    drawn = [rng.choice(len(rarities[each]), p=rarities[each] / rarities[each].sum()) for each in wanted]
    return GenerationOrder(wanted, _members(np.array(drawn), merged, rng))


def balanced_order(classes: Indices, merged: Indices, count: int, seed: int) -> GenerationOrder:
    """Validation images to generate: every pair of a class and a merged sub-label, equally often."""
    rng = np.random.default_rng([seed, 1])
    pairs = np.array([(each, label) for each in np.unique(classes) for label in np.unique(merged)])
    wanted = np.resize(rng.permutation(pairs), (count, 2))
    return GenerationOrder(wanted[:, 0], _members(wanted[:, 1], merged, rng))


def _members(wanted: Indices, merged: Indices, rng: np.random.Generator) -> Indices:
    return np.array([rng.choice(np.flatnonzero(merged == label)) for label in wanted], np.intp)
