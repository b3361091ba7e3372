"""Where a value stands among a reference sample."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

LEAST_ROWS = 20
ROWS_FOR_A_CLASS = 10

_MOST_VALUES, _MOST_VALUES_OF_A_CLASS = 2000, 500


@dataclass(frozen=True)
class Distribution:
    """A sample of `size` values, kept in order and thinned evenly if it is large."""

    size: int
    values: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.values) <= self.size or list(self.values) != sorted(self.values):
            raise ValueError("a distribution needs from 1 to `size` values, in rising order")

    @classmethod
    def of(cls, sample: Iterable[float], most: int = _MOST_VALUES) -> "Distribution":
        ordered = sorted(map(float, sample))
        kept = min(len(ordered), most)
        return cls(len(ordered), tuple(ordered[(2 * step + 1) * len(ordered) // (2 * kept)] for step in range(kept)))

    def rank(self, value: float, tie_break: float = 0.5) -> float:
        """From 0 to 1. It is uniform for a value from the same source, if `tie_break` is."""
        below, up_to = bisect_left(self.values, value), bisect_right(self.values, value)
        return (below + tie_break * (up_to - below + 1)) / (len(self.values) + 1)

    def quantile(self, share: float) -> float:
        return float(np.quantile(self.values, share))


@dataclass(frozen=True)
class Ranker:
    """Ranks a value within its predicted class where that has rows enough, so that the mix of classes may change.

    The other classes are ranked among themselves, in `rest`. A class with few rows borrows from the pool: with
    `shrinkage_rows` of them, half of its rank is the pool's, and with three times as many, a tenth is.
    """

    pooled: Distribution
    by_class: Mapping[int, Distribution]
    rest: Distribution | None
    shrinkage_rows: int = 0

    @classmethod
    def of(cls, classes_and_values: Iterable[tuple[int, float]]) -> "Ranker | None":
        """None if there are too few values to rank against."""
        samples = defaultdict(list)
        for predicted, value in classes_and_values:
            samples[predicted].append(value)
        everything = [value for sample in samples.values() for value in sample]
        if len(everything) < LEAST_ROWS:
            return None
        large = {key: sample for key, sample in samples.items() if len(sample) >= ROWS_FOR_A_CLASS}
        rest = [value for key, sample in samples.items() if key not in large for value in sample]
        return cls(
            Distribution.of(everything),
            {key: Distribution.of(sample, _MOST_VALUES_OF_A_CLASS) for key, sample in sorted(large.items())},
            Distribution.of(rest) if large and len(rest) >= LEAST_ROWS else None,
            ROWS_FOR_A_CLASS,
        )

    @property
    def size(self) -> int:
        return self.pooled.size

    def rank(self, predicted: int, value: float, tie_break: float = 0.5) -> float:
        if (own := self.by_class.get(predicted)) is None:
            return (self.rest or self.pooled).rank(value, tie_break)
        rank, pool_share = own.rank(value, tie_break), self.shrinkage_rows**2 / (self.shrinkage_rows**2 + own.size**2)
        return rank + pool_share * (self.pooled.rank(value, tie_break) - rank)

    def effective_rows(self, predictions: Sequence[int]) -> int:
        """The size of a sample that is as sure a yardstick as this one is for traffic with this mix of classes."""
        groups = Counter(index if index in self.by_class else -1 for index in predictions)
        spread = sum((count / len(predictions)) ** 2 / self.rows_for(index) for index, count in groups.items())
        return round(1 / spread) if groups and self.shrinkage_rows else self.size

    def rows_for(self, predicted: int) -> int:
        """How many rows a class's rank rests on. A format 1 reference, which has no shrinkage, counts them all."""
        return (self.by_class.get(predicted) or self.rest or self.pooled).size if self.shrinkage_rows else self.size
