"""Chooses among new heads, and says whether the best one helps: the report's "rule". It sees no group labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from sufficio.audit.probes import Floats, Mask
from sufficio.repair.clusters import directions, k_means, nearest
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import Indices, LinearHead
from sufficio.repair.options import LEAST_GAIN
from sufficio.repair.refit import RefitStart, Weights, refits

# A fresh head keeps few features, and loses more on new images than the held-out ones show.
_HANDICAP_OF_FRESH = 0.02
RULE_TEXT = (
    "Cells stand in for groups: each class × k-means cluster of the held-out images, for k of 2, 4 and 8. An image "
    "earns a credit from 0 to 1 that rises with its true class's lead, and is a half on the boundary. A head's score "
    "is halfway between its mean credit in the worst cell and its average over the cells, taken over the three k. A "
    f"fresh head must beat a change to the old one by {_HANDICAP_OF_FRESH}. The gain is measured on resamples of those "
    "images, each time on the ones that had no part in choosing the head."
)
_RESAMPLES = 200
_CLUSTER_COUNTS, _LEAST_CELL = (2, 4, 8), 3
# The credit's width, as a share of a typical lead. A rare group has too few errors to count, but all of its leads are
# small. At 0.15, half of the real repairs with 200 held-out rows were refused, and more sound models passed.
_SOFTNESS = 0.5


@dataclass(frozen=True)
class HeadMetrics:
    """How a head does on the held-out images. `score` is halfway between its worst and its mean cell's credit."""

    score: float
    worst_cell: float
    mean_cell: float
    accuracy: float


@dataclass(frozen=True)
class ScoreGain:
    """What a repair gains in score (`mean`), on held-out rows that had no part in choosing the head.

    `cost` is the accuracy lost, averaged over classes. Some cells are hard for the best possible head, and evening
    those out gains score at everyone else's expense.
    """

    mean: float
    cost: float

    @property
    def helps(self) -> bool:
        return self.mean - max(self.cost, 0) >= LEAST_GAIN


@dataclass(frozen=True, eq=False)
class CandidateHead:
    """A head that a repair might choose, with its results on the held-out images.

    `rows` says in words what it was fitted on. A head that was not refitted has no start or penalty. `credits` has what
    each held-out image earned, of which over a half is a right answer. It and `handicaps` have an entry for every refit
    on those rows, of which this head is the best.
    """

    rows: str
    head: LinearHead
    metrics: HeadMetrics
    credits: Floats
    start: RefitStart | None = None
    penalty: float | None = None
    handicaps: tuple[float, ...] = (0,)

    @property
    def merit(self) -> float:
        return self.metrics.score - _handicap(self.start)


@dataclass(frozen=True, eq=False)
class HeadSelector:
    """Scores heads on the held-out images by `RULE_TEXT`. `cells` has each image's class × cluster, for each k."""

    cells: Sequence[Indices]
    classes: Indices
    embeddings: Floats

    @classmethod
    def over(cls, training: EmbeddedImages, held_out: EmbeddedImages) -> "HeadSelector":
        centre = training.embeddings.mean(axis=0)
        known, judged = (directions(part.embeddings, centre) for part in (training, held_out))
        cells = [_cells(held_out.classes, nearest(judged, k_means(known, count, seed=0))) for count in _CLUSTER_COUNTS]
        return cls(cells, held_out.classes, held_out.embeddings)

    def judge(self, rows: str, head: LinearHead) -> CandidateHead:
        evaluation = head.evaluate(self.embeddings, self.classes)
        typical = float(np.sqrt(np.mean(np.square(evaluation.leads))))
        credits = expit(evaluation.leads / (_SOFTNESS * typical + 1e-12))[None]
        worst, mean = self._worst_and_mean(credits, np.ones(len(self.classes)))[:, 0].tolist()
        return CandidateHead(
            rows, head, HeadMetrics((worst + mean) / 2, worst, mean, float(evaluation.is_right.mean())), credits
        )

    def best_refit(
        self, rows: str, old: LinearHead, embeddings: Floats, classes: Indices, weights: Weights
    ) -> CandidateHead:
        fits = refits(old, embeddings, classes, weights)
        tried = [replace(self.judge(rows, fit.head), start=fit.start, penalty=fit.penalty) for fit in fits]
        credits = np.concatenate([each.credits for each in tried])
        return replace(best(tried), credits=credits, handicaps=tuple(_handicap(each.start) for each in tried))

    def gain(self, old: CandidateHead, candidates: Sequence[CandidateHead]) -> ScoreGain:
        """What the best candidate gains over the old head, on resamples of the held-out rows.

        The best of dozens of heads beats a sound model by luck, so choosing and judging get different rows.
        """
        credits, rng = np.concatenate([each.credits for each in (old, *candidates)]), np.random.default_rng(0)
        by_class, gains, costs = replace(self, cells=[_cells(self.classes, 0 * self.classes)]), [], []
        handicaps = np.concatenate([each.handicaps for each in candidates])
        for _ in range(_RESAMPLES):
            counts = np.bincount(rng.integers(len(self.classes), size=len(self.classes)), minlength=len(self.classes))
            merits = self._worst_and_mean(credits[1:], counts).mean(axis=0) - handicaps
            pair = credits[[0, 1 + merits.argmax()]]
            gains.append(np.diff(self._worst_and_mean(pair, counts == 0).mean(axis=0)))
            costs.append(-np.diff(by_class._worst_and_mean((pair > 0.5).astype(np.float32), counts == 0)[1]))
        return ScoreGain(float(np.mean(gains)), float(np.mean(costs)))

    def _worst_and_mean(self, credits: Floats, counts: NDArray[Any]) -> Weights:
        """Each head's credit in its worst cell (row 0) and its mean cell (row 1), with rows weighted by `counts`."""
        found = []
        for cells in self.cells:
            sizes = np.bincount(cells, counts)
            totals = sparse.csr_array((counts.astype(np.float32), (cells, np.arange(len(cells))))) @ credits.T
            accuracies = totals[sizes > 0] / sizes[sizes > 0, None]
            found.append((accuracies.min(axis=0), accuracies.mean(axis=0)))
        means: Weights = np.mean(found, axis=0)
        return means


def best(candidates: Sequence[CandidateHead]) -> CandidateHead:
    return max(candidates, key=lambda candidate: candidate.merit)


def _handicap(start: RefitStart | None) -> float:
    return _HANDICAP_OF_FRESH if start is RefitStart.FRESH else 0


def _cells(classes: Indices, clusters: Indices) -> Indices:
    """Each row's class × cluster. Cells too small to judge are pooled in their cluster, or else join the largest."""

    def is_small(cells: Indices) -> Mask:
        return np.bincount(cells)[cells] < _LEAST_CELL

    cells = (classes + 1) * (clusters.max() + 1) + clusters
    cells = np.where(is_small(cells), clusters, cells)
    cells = np.where(is_small(cells), np.bincount(cells).argmax(), cells)
    return np.unique(cells, return_inverse=True)[1]
