"""MID (arXiv 2411.10019): cluster the suspect rows, and refit with their clusters' rare classes weighted up.

Every refit keeps the ordinary rows too, since one on the band alone wrecks the large groups.
"""

from dataclasses import dataclass

import numpy as np

from sufficio.audit.probes import Mask
from sufficio.errors import InvalidInputError
from sufficio.progress import track
from sufficio.repair.clusters import directions, k_means, nearest
from sufficio.repair.data import Examples
from sufficio.repair.head import Indices, Linear
from sufficio.repair.head_selection import Candidate, HeadSelector, best
from sufficio.repair.refit import Weights, balancing

CLUSTER_COUNTS = (2, 3, 4, 6, 8)
ALL_CLUSTERS = 0
# One cluster of several has as many chances to win by luck, so it must win by this much.
_LEAD_OF_ONE_CLUSTER = 0.01


@dataclass(frozen=True, eq=False)
class Mid:
    """`clusters` has every training row's nearest of `count` centres. `cluster` counts from 1."""

    candidates: list[Candidate]
    contenders: list[Candidate]
    chosen: Candidate
    count: int
    cluster: int
    clusters: Indices


def stressing(classes: Indices, rows: Mask) -> Weights:
    """Half the weight on those rows, and half on all rows. Each half is balanced over its classes."""
    weights = balancing(classes)
    weights[rows] += balancing(classes[rows])
    return weights


def repair_by_mid(
    old: Linear,
    training: Examples,
    suspects: Mask,
    rule: HeadSelector,
    *,
    count: int | None = None,
    cluster: int | None = None,
    seed: int = 0,
) -> Mid:
    """First k, with all of its clusters balanced. Then each of those clusters alone."""
    if suspects.sum() < (count or 2):
        raise InvalidInputError(f"only {suspects.sum()} rows are selected, too few to cluster; raise --share")
    vectors, classes = directions(training.embeddings, training.embeddings.mean(axis=0)), training.classes

    def fit(rows: str, weights: Weights) -> Candidate:
        return rule.best_refit(rows, old, training.embeddings, classes, weights)

    counts = [count] if count else [each for each in CLUSTER_COUNTS if each <= suspects.sum()]
    partitions = {each: nearest(vectors, k_means(vectors[suspects], each, seed)) for each in counts}
    balanced = {
        each: fit(f"{each} clusters, all balanced", balancing(classes, partitions[each]))
        for each in track(counts, "Choosing k")
    }
    count = max(counts, key=lambda each: balanced[each].merit)
    clusters = partitions[count]
    by_cluster = {ALL_CLUSTERS: balanced[count]} | {
        number: fit(f"cluster {number} of {count}", stressing(classes, suspects & (clusters == number - 1)))
        for number in track((np.unique(clusters[suspects]) + 1).tolist(), "Choosing the cluster")
    }
    candidates, is_given = list(dict.fromkeys([*balanced.values(), *by_cluster.values()])), cluster is not None
    if cluster is None:
        top = best(list(by_cluster.values()))
        wins = top.merit >= balanced[count].merit + _LEAD_OF_ONE_CLUSTER
        cluster = next(number for number, each in by_cluster.items() if each is top) if wins else ALL_CLUSTERS
    if cluster not in by_cluster:
        raise InvalidInputError(f"cluster {cluster} of {count} has no rows; choose another")
    given = list(balanced.values()) if cluster == ALL_CLUSTERS else [by_cluster[cluster]]
    return Mid(candidates, given if is_given else candidates, by_cluster[cluster], count, cluster, clusters)
