"""SAGE's sub-labels: clusters found by affinity propagation, and their merging."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from sklearn.cluster import AffinityPropagation
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from sufficio.audit.probes import Floats
from sufficio.errors import InvalidInputError
from sufficio.repair.clusters import directions, nearest
from sufficio.repair.head import Indices
from sufficio.repair.refit import balancing

# Affinity propagation holds several matrices of this size squared, so it sees a sample.
MOST_ROWS = 1500
_DAMPINGS = (0.7, 0.9)


@dataclass(frozen=True, eq=False)
class SubLabels:
    """Each row's sub-label, and Ward's tree over the sub-labels."""

    of_rows: Indices
    tree: Floats

    @property
    def count(self) -> int:
        return len(self.tree) + 1

    def merged(self, count: int) -> Indices:
        """For each sub-label, which of so many merged ones it belongs to."""
        merged: Indices = hierarchy.cut_tree(self.tree, min(count, self.count))[:, 0].astype(np.intp)
        return merged


def find_sub_labels(views: list[Floats], classes: Indices, seed: int) -> SubLabels:
    """Clusters rows into sub-labels. Each view is one model's embeddings of the rows, and they count equally."""
    rng, centres = np.random.default_rng(seed), [view.mean(axis=0) for view in views]

    def vectors_of(rows: Indices) -> Floats:
        return np.hstack([directions(view[rows], centre) for view, centre in zip(views, centres, strict=True)])

    sample = vectors_of(
        np.sort(rng.choice(len(classes), min(MOST_ROWS, len(classes)), replace=False, p=balancing(classes)))
    )
    exemplars = _exemplars(sample, seed)
    blocks = np.array_split(np.arange(len(classes)), len(classes) // MOST_ROWS + 1)
    of_rows = np.concatenate([nearest(vectors_of(rows), exemplars) for rows in blocks])
    sampled = nearest(sample, exemplars)
    means = [sample[sampled == label].mean(axis=0) for label in range(len(exemplars))]
    return SubLabels(of_rows, hierarchy.linkage(normalize(means), "ward"))


def _exemplars(vectors: Floats, seed: int) -> Floats:
    # Copies of one vector make the messages swing for ever.
    vectors = np.unique(vectors.round(3), axis=0)
    for damping in _DAMPINGS:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", ConvergenceWarning)
            try:
                found: Floats = (
                    AffinityPropagation(damping=damping, max_iter=400, random_state=seed).fit(vectors).cluster_centers_
                )
            except ConvergenceWarning:
                continue
        if len(found) > 1:
            return found
    raise InvalidInputError("the images do not fall into sub-labels; try another --seed or --embedder, or `repair mid`")
