"""k-means on embeddings."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize

from sufficio.audit.probes import Floats
from sufficio.repair.head import Indices

_MOST_ROWS = 10_000
# scikit-learn's own default for a block of distances is a gigabyte.
_ROWS_AT_ONCE = 4096


def directions(embeddings: Floats, centre: Floats) -> Floats:
    """Unit vectors from the centre, so that distance is by angle, and what all images share does not count."""
    units: Floats = normalize(embeddings - centre, copy=False)
    return units


def k_means(vectors: Floats, count: int, seed: int) -> Floats:
    """The centres of up to `count` clusters, fitted on a seeded sample of the vectors."""
    sample = np.sort(np.random.default_rng(seed).permutation(len(vectors))[:_MOST_ROWS])
    with warnings.catch_warnings():
        # Fewer distinct vectors than clusters leave some empty, which does no harm.
        warnings.simplefilter("ignore", ConvergenceWarning)
        centres: Floats = (
            KMeans(min(count, len(sample)), n_init=3, random_state=seed).fit(vectors[sample]).cluster_centers_
        )
    return centres


def nearest(vectors: Floats, centres: Floats) -> Indices:
    blocks = (vectors[start : start + _ROWS_AT_ONCE] for start in range(0, len(vectors), _ROWS_AT_ONCE))
    return np.concatenate([pairwise_distances_argmin(block, centres) for block in blocks])
