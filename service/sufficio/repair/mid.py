"""MID (arXiv 2411.10019): cluster the suspect rows, and refit with their clusters' rare classes weighted up.

Every refit keeps the ordinary rows too, since one on the band alone wrecks the large groups.
"""

from dataclasses import dataclass

import numpy as np

from sufficio.audit.probes import Mask
from sufficio.errors import InvalidInputError
from sufficio.progress import track
from sufficio.repair.clusters import directions, k_means, nearest
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import Indices, LinearHead
from sufficio.repair.head_selection import CandidateHead, HeadSelector, best
from sufficio.repair.refit import Weights, balancing

CLUSTER_COUNTS = (2, 3, 4, 6, 8)
ALL_CLUSTERS = 0
# One cluster of several has as many chances to win by luck, so it must win by this much.
_LEAD_OF_ONE_CLUSTER = 0.01


@dataclass(frozen=True, eq=False)
class MidResult:
    """The heads that MID tried, and the number of clusters (`count`) and the `cluster`, from 1, that it chose.

    `clusters` has every training row's nearest centre.
    """

    candidates: list[CandidateHead]
    contenders: list[CandidateHead]
    chosen: CandidateHead
    count: int
    cluster: int
    clusters: Indices


def stressing(classes: Indices, rows: Mask) -> Weights:
    """Row weights with half on `rows`, and half on all rows. Each half is balanced over its classes."""
    weights = balancing(classes)
    weights[rows] += balancing(classes[rows])
    return weights


def repair_by_mid(
    old: LinearHead,
    training: EmbeddedImages,
    suspects: Mask,
    selector: HeadSelector,
    *,
    count: int | None = None,
    cluster: int | None = None,
    seed: int = 0,
) -> MidResult:
    """Chooses k from refits that balance all clusters, and then tries stressing each of those k clusters alone."""
    if suspects.sum() < (count or 2):
        raise InvalidInputError(f"only {suspects.sum()} rows are selected, too few to cluster; raise --share")
    vectors, classes = directions(training.embeddings, training.embeddings.mean(axis=0)), training.classes

    def fit(rows: str, weights: Weights) -> CandidateHead:
        return selector.best_refit(rows, old, training.embeddings, classes, weights)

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
    return MidResult(candidates, given if is_given else candidates, by_cluster[cluster], count, cluster, clusters)
