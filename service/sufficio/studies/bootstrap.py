"""Means with 95% intervals, in memory that does not grow with the rows: the Poisson bootstrap.

Each resample counts an image a Poisson number of times. Those counts come from the image, so every tally that sees it
resamples alike, and differences between tallies are paired.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from sufficio.calibration.evaluation import Estimate

RESAMPLES = 2000

# The sample's own figure, and then each resample's.
Replicates = NDArray[np.float64]


def weights_of(image_key: bytes) -> Replicates:
    return np.append(1.0, np.random.default_rng(int.from_bytes(image_key[:16])).poisson(1, RESAMPLES))


class BootstrapMeans:
    """Running means by name, each kept for the sample and for every resample."""

    def __init__(self) -> None:
        self.counts: Counter[Hashable] = Counter()
        self._sums: defaultdict[Hashable, NDArray[np.float64]] = defaultdict(lambda: np.zeros((2, RESAMPLES + 1)))

    def add(self, name: Hashable, value: float | None, weights: Replicates) -> None:
        if value is not None:
            self.counts[name] += 1
            self._sums[name] += np.outer((value, 1), weights)

    def of(self, name: Hashable) -> Replicates:
        """A name's mean in the sample and in each resample. It is NaN where a resample has no row."""
        totals, weights = self._sums.get(name, np.zeros((2, RESAMPLES + 1)))
        return ratio(totals, weights)

    def share(self, name: Hashable) -> Replicates:
        """The mean of a flag. Where all rows agree, so would every resample, so those get one more that does not."""
        found = self.of(name)
        if found[0] not in (0, 1):
            return found
        others = np.append(0, weights_of(hashlib.sha256(ascii(name).encode()).digest())[1:])
        shares: Replicates = np.abs(found[0] - others / (others + self.counts[name]))
        return shares


def ratio(above: Replicates, below: Replicates) -> Replicates:
    return np.divide(above, below, out=np.full_like(above, np.nan), where=below > 0)


def estimate(replicates: Replicates, tail: float = 0.025) -> Estimate | None:
    if not np.isfinite(replicates[0]):
        return None
    low, high = np.nanquantile(replicates, [tail, 1 - tail])
    return Estimate(float(replicates[0]), float(low), float(high))


def share_of(flags: NDArray[Any]) -> Estimate:
    """The share of true flags, with Wilson's interval, since every resample of all-right answers is all right."""
    test = stats.binomtest(int(flags.sum()), len(flags))
    return Estimate(float(test.statistic), *map(float, test.proportion_ci(method="wilson")))
