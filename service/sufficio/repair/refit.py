"""The last-layer refit that every repair shares: weighted logistic regression with a penalty.

It finds a change to the old head, or a fresh head. scikit-learn cannot do the first, since it takes no offsets.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from sufficio.audit.probes import Floats, Mask
from sufficio.repair.head import Indices, LinearHead

Weights = NDArray[np.float64]

# L1 penalties on standardised embeddings. From strong to weak, so that each fit starts near its answer.
PENALTIES = (0.03, 0.01, 0.003)
# Beyond either limit, a fit sees a weighted sample, so that its time does not grow with the data set.
MOST_ROWS, _MOST_ROWS_TIMES_CLASSES = 20_000, 4_000_000
# A fresh head would forget a class with fewer rows.
LEAST_ROWS_FOR_FRESH = 10
_ITERATIONS, _ROUNDS = 80, 3
# Added to a cell's count, so that one odd or mislabelled image does not weigh as much as a crowd.
_CELL_PADDING = 5


class RefitStart(StrEnum):
    OLD_HEAD = "old head"
    FRESH = "fresh"


@dataclass(frozen=True, eq=False)
class Refit:
    start: RefitStart
    penalty: float
    head: LinearHead


def refits(old: LinearHead, embeddings: Floats, classes: Indices, weights: Weights) -> Iterator[Refit]:
    rows, weights = _sample(weights, old.classes)
    has_all = np.bincount(classes[rows], minlength=old.classes).min() >= LEAST_ROWS_FOR_FRESH
    for start in RefitStart if has_all else [RefitStart.OLD_HEAD]:
        problem = _RefitSolver(old, start, embeddings[rows], classes[rows], weights)
        for penalty in PENALTIES:
            problem.solve(penalty)
            yield Refit(start, penalty, problem.head())


def dense_refit(old: LinearHead, embeddings: Floats, classes: Indices, weights: Weights, penalty: float) -> LinearHead:
    """A small change to all of the old head's weights, by an L2 penalty. From few rows, it beats a sparse change."""
    rows, weights = _sample(weights, old.classes)
    problem = _RefitSolver(old, RefitStart.OLD_HEAD, embeddings[rows], classes[rows], weights, one_scale=True)
    problem.solve_densely(penalty)
    return problem.head()


def balancing(classes: Indices, clusters: Indices | None = None) -> Weights:
    """Weights under which each class counts the same and, within it, each cluster does."""
    cells = classes if clusters is None else classes * (clusters.max() + 1) + clusters
    weights = 1 / (np.bincount(cells)[cells] + _CELL_PADDING)
    counts = np.bincount(classes)[classes]
    weights *= counts / (counts + _CELL_PADDING) / np.bincount(classes, weights)[classes]
    shares: Weights = weights / weights.sum()
    return shares


def _sample(weights: Weights, classes: int) -> tuple[Indices, Weights]:
    """As many rows as a fit of so many classes can afford, and their weights, by priority sampling.

    The heaviest rows are all kept, and the others stand in for those left out.
    """
    rows, most = np.flatnonzero(weights), min(MOST_ROWS, max(_MOST_ROWS_TIMES_CLASSES // classes, 1000))
    if len(rows) <= most:
        return rows, weights[rows]
    priorities = weights[rows] / (1 - np.random.default_rng(0).random(len(rows)))
    order = np.argsort(-priorities)
    kept = np.sort(rows[order[:most]])
    return kept, np.maximum(weights[kept], priorities[order[most]])


class _RefitSolver:
    def __init__(
        self,
        old: LinearHead,
        start: RefitStart,
        embeddings: Floats,
        classes: Indices,
        weights: Weights,
        *,
        one_scale: bool = False,
    ) -> None:
        self._classes, self._weights = classes, (weights / weights.sum()).astype(np.float32)
        self._is_fresh = start is RefitStart.FRESH
        # A fresh head's bias starts by cancelling a threshold's offset, so that every score is zero.
        offsets = old.rule.offsets(old.classes)[-len(old.bias) :].astype(np.float32)
        self._base = LinearHead(np.zeros_like(old.weight), -offsets, old.rule) if self._is_fresh else old
        self._scores = self._base.scores(embeddings)
        self._mean = embeddings.mean(axis=0)
        spread = embeddings.std(axis=0)
        if one_scale:
            spread = np.full_like(spread, np.sqrt(np.square(spread).mean()))
        # A feature that hardly ever fires must not become cheap to lean on.
        self._spread = np.maximum(spread, 0.5 * spread.mean() + 1e-12)
        self._inputs = np.hstack([(embeddings - self._mean) / self._spread, np.ones_like(embeddings[:, :1])])
        # With two classes only their difference counts. Otherwise, a class that no row has or is given stays as it is.
        self._free = np.array([1]) if old.classes == 2 else np.union1d(classes, self._scores.argmax(axis=1))
        self._change = np.zeros((len(self._free), self._inputs.shape[1]), np.float32)

    def solve(self, penalty: float) -> None:
        """Fits the change at this penalty: on the few entries whose gradient beats it, then looking for more."""
        # In a fresh head each class has to be learnt from its own share of the rows.
        costs = np.full(self._change.shape, penalty * (2 / self._base.classes if self._is_fresh else 1))
        # A free bias would otherwise teach a head of many classes which of them these rows happen to lack.
        if self._is_fresh or self._base.classes == 2:
            costs[:, -1] = 0
        active = self._change != 0
        for round_ in range(_ROUNDS):
            wanted = active | (np.abs(self._loss(self._change)[1]) > costs)
            if not wanted.any() or (round_ and (wanted == active).all()):
                return
            active = wanted
            self._descend(active, costs[active])

    def solve_densely(self, penalty: float) -> None:
        costs = np.full(self._change.shape, penalty)
        # As above, the bias is free only where no class is missing.
        if len(np.unique(self._classes)) == self._base.classes:
            costs[:, -1] = 0

        def objective(values: Weights) -> tuple[float, Weights]:
            change = values.reshape(costs.shape)
            loss, slopes = self._loss(change.astype(np.float32))
            return loss + float((costs * change**2).sum()) / 2, (slopes + costs * change).ravel()

        options = {"maxiter": _ITERATIONS, "ftol": 1e-6}
        found = optimize.minimize(objective, np.zeros(costs.size), jac=True, method="L-BFGS-B", options=options)
        self._change = found.x.reshape(costs.shape).astype(np.float32)

    def head(self) -> LinearHead:
        base, slopes = self._base, self._change[:, :-1] / self._spread
        weight, bias = base.weight.copy(), base.bias.copy()
        # Two outputs take half the change each, so that both classes' Grad-CAM maps follow it.
        shares = np.array([-0.5, 0.5] if len(bias) == 2 else [1], np.float32)
        outputs = np.arange(len(bias)) if base.classes == 2 else self._free
        weight[outputs] += shares[:, None] * slopes
        bias[outputs] += shares * (self._change[:, -1] - slopes @ self._mean)
        return LinearHead(weight, bias, base.rule)

    def _descend(self, active: Mask, costs: Weights) -> None:
        """Optimises the active entries. L-BFGS-B has no L1 term, so each is the difference of two non-negatives."""

        def change_of(values: Weights) -> Floats:
            change = np.zeros_like(self._change)
            change[active] = np.subtract(*values.reshape(2, -1))
            return change

        def objective(values: Weights) -> tuple[float, Weights]:
            loss, slopes = self._loss(change_of(values))
            slope = slopes[active]
            return loss + float((values.reshape(2, -1) * costs).sum()), np.concatenate([costs + slope, costs - slope])

        start = np.concatenate([self._change[active], -self._change[active]]).clip(0)
        bounds, options = optimize.Bounds(0, np.inf), {"maxiter": _ITERATIONS, "ftol": 1e-6}
        found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        self._change = change_of(found.x)

    def _loss(self, change: Floats) -> tuple[float, Floats]:
        """The weighted cross-entropy after a change, and its gradient in each entry of that change."""
        scores, own = self._scores.copy(order="F"), (np.arange(len(self._classes)), self._classes)
        scores[:, self._free] += self._inputs @ change.T
        logs = special.log_softmax(scores, axis=1)
        # Far smaller chances would be denormal numbers, on which a matrix product crawls.
        errors = np.exp(logs.clip(-40))
        errors[own] -= 1
        errors *= self._weights[:, None]
        return -float(logs[own].astype(np.float64) @ self._weights), errors[:, self._free].T @ self._inputs
