"""Page's cumulative sum (Biometrika, 1954), and its three uses on ranks and rates.

They assume independent audits. The reference is itself a sample, so each allowance grows as it shrinks: otherwise its
sampling error would pass for drift in a long stream. `docs/benchmarks.md` has the false-alarm rates.
"""

import math
from functools import lru_cache

LOW_RANK = 0.1
RANK_BUCKETS = (LOW_RANK, 0.25, 0.5, 0.75, 0.9)

# A larger reference is trusted no further, so that a shift too small to matter never alarms.
_TRUSTED_ROWS = 2000
_CAP, _CLEAR = 1.5, 0.5
# Every audit asks for a dozen allowances, which depend only on its class.
_ALLOWANCES_KEPT = 1024


class Cusum:
    """A one-sided CUSUM detector: it sums what values have over an allowance, and fires at a threshold.

    The sum is capped, so that an alarm clears in bounded time.
    """

    def __init__(self, allowance: float, threshold: float) -> None:
        self._allowance, self._threshold = allowance, threshold
        self._sum = 0.0
        self.firing = False

    def add(self, value: float, allowance: float | None = None) -> None:
        """A value may bring an `allowance` of its own, as one does whose class has few rows in the reference."""
        excess = value - (self._allowance if allowance is None else allowance)
        total = self._sum + excess
        self._sum = 0.0 if total < 0 else min(total, _CAP * self._threshold)
        self.firing = self._sum >= self._threshold * (_CLEAR if self.firing else 1)

    def reset(self) -> None:
        self._sum, self.firing = 0.0, False


class RankDetectors:
    """Detects ranks that rise on the whole, as when inputs degrade, and a surplus of low ones, as from a shortcut."""

    def __init__(self, reference_rows: int) -> None:
        self.rising, self.low = rising_ranks(reference_rows), more_low_ranks(reference_rows)

    def add(self, rank: float, class_rows: int | None = None) -> None:
        """`class_rows` are those that this rank rests on, if not all of the reference's."""
        self.rising.add(rank, class_rows and rank_allowance(class_rows))
        self.low.add(lowness(rank), class_rows and _low_allowance(class_rows))


def rising_ranks(reference_rows: int, *, one_of_many: bool = False) -> Cusum:
    """A detector of ranks, from 0 to 1, that are high on the whole.

    Each of many detectors behind one alarm needs to be stricter.
    """
    return Cusum(rank_allowance(reference_rows, one_of_many=one_of_many), 6.0 if one_of_many else 3.7)


@lru_cache(_ALLOWANCES_KEPT)
def rank_allowance(reference_rows: int, *, one_of_many: bool = False) -> float:
    return max(0.59, 0.56 + 0.9 * _sampling_error(reference_rows)) + 0.02 * one_of_many


def more_low_ranks(reference_rows: int) -> Cusum:
    """A detector of too many low ranks. It takes each rank's `lowness`, whose mean without drift is 0.065."""
    return Cusum(_low_allowance(reference_rows), 10.0)


@lru_cache(_ALLOWANCES_KEPT)
def _low_allowance(reference_rows: int) -> float:
    return 0.085 + 0.67 * _sampling_error(reference_rows)


def lowness(rank: float) -> float:
    """How much a rank counts as low, from 0 to 1.

    Most of a shortcut's masks are in the lowest twentieth, and a weakly learnt one's just above it.
    """
    return 1.0 if rank < LOW_RANK / 2 else 0.3 if rank < LOW_RANK else 0.0


def rising_rate(rate: float, reference_rows: int) -> Cusum:
    """A detector of an event that has become commoner than the reference's `rate`. It takes 1 for each, or else 0."""
    return Cusum(rate_allowance(rate, reference_rows), 4 + 25 * _smoothed(rate, reference_rows)[1])


@lru_cache(_ALLOWANCES_KEPT)
def rate_allowance(rate: float, reference_rows: int) -> float:
    smoothed, spread = _smoothed(rate, reference_rows)
    return smoothed + 0.01 + spread * (0.08 + 3.5 * _sampling_error(reference_rows))


def _smoothed(rate: float, reference_rows: int) -> tuple[float, float]:
    """A rate that is kept off 0 and 1, and its standard deviation."""
    smoothed = (rate * reference_rows + 1) / (reference_rows + 2)
    return smoothed, math.sqrt(smoothed * (1 - smoothed))


def _sampling_error(reference_rows: int) -> float:
    return 1 / math.sqrt(min(reference_rows, _TRUSTED_ROWS))
