"""The rule that chooses among heads, and says whether the best one helps. It knows no groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sufficio.audit.probes import Floats, Mask
from sufficio.repair.clusters import directions, k_means, nearest
from sufficio.repair.data import Examples
from sufficio.repair.head import Indices, Linear
from sufficio.repair.refit import Start, Weights, refits

RULE = (
    "Cells stand in for groups: each class × k-means cluster of the held-out images, for k of 2, 4 and 8. A head's "
    "score is halfway between its accuracy in the worst cell and its average over the cells, taken over the three k. "
    "An answer near the boundary counts in part."
)
# The best of dozens of heads gains this much on a sound model by chance.
LEAST_GAIN = 0.02
_CLUSTER_COUNTS, _LEAST_CELL = (2, 4, 8), 3
# An answer counts in part when its lead is within this share of a typical one, which steadies small cells.
_SOFTNESS = 0.15


@dataclass(frozen=True)
class Verdict:
    score: float
    worst_cell: float
    mean_cell: float
    accuracy: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """`rows` says what it was fitted on. A head that was not refitted has no start or penalty."""

    rows: str
    head: Linear
    verdict: Verdict
    start: Start | None = None
    penalty: float | None = None


@dataclass(frozen=True, eq=False)
class Rule:
    cells: Sequence[Indices]
    classes: Indices
    embeddings: Floats

    @classmethod
    def over(cls, training: Examples, held_out: Examples) -> "Rule":
        centre = training.embeddings.mean(axis=0)
        known, judged = (directions(part.embeddings, centre) for part in (training, held_out))
        cells = [_cells(held_out.classes, nearest(judged, k_means(known, count, seed=0))) for count in _CLUSTER_COUNTS]
        return cls(cells, held_out.classes, held_out.embeddings)

    def judge(self, head: Linear) -> Verdict:
        standing = head.standing(self.embeddings, self.classes)
        typical = float(np.sqrt(np.mean(np.square(standing.leads))))
        credit = expit(standing.leads / (_SOFTNESS * typical + 1e-12))
        accuracies = [np.bincount(cells, credit) / np.bincount(cells) for cells in self.cells]
        worst, mean = np.mean([(each.min(), each.mean()) for each in accuracies], axis=0).tolist()
        return Verdict((worst + mean) / 2, worst, mean, float(standing.is_right.mean()))

    def best_refit(self, rows: str, old: Linear, embeddings: Floats, classes: Indices, weights: Weights) -> Candidate:
        fits = refits(old, embeddings, classes, weights)
        return best([Candidate(rows, fit.head, self.judge(fit.head), fit.start, fit.penalty) for fit in fits])


def best(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.verdict.score)


def helps(before: Verdict, after: Verdict) -> bool:
    return after.score >= before.score + LEAST_GAIN


def _cells(classes: Indices, clusters: Indices) -> Indices:
    """Cells too small to judge are pooled within their cluster, and failing that join the largest cell."""

    def is_small(cells: Indices) -> Mask:
        return np.bincount(cells)[cells] < _LEAST_CELL

    cells = (classes + 1) * (clusters.max() + 1) + clusters
    cells = np.where(is_small(cells), clusters, cells)
    cells = np.where(is_small(cells), np.bincount(cells).argmax(), cells)
    return np.unique(cells, return_inverse=True)[1]
