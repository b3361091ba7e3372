"""Page's cumulative sum (Biometrika, 1954), and its three uses on ranks and rates.

They assume independent audits. The reference is itself a sample, so each allowance grows as it shrinks: otherwise its
sampling error would pass for drift in a long stream. `docs/benchmarks.md` has the false-alarm rates.
"""

import math

LOW_RANK = 0.1
RANK_BUCKETS = (LOW_RANK, 0.25, 0.5, 0.75, 0.9)

# A larger reference is trusted no further, so that a shift too small to matter never alarms.
_TRUSTED_ROWS = 2000
_CAP, _CLEAR = 1.5, 0.5


class Cusum:
    """A one-sided CUSUM detector: it sums what values have over an allowance, and fires at a threshold.

    The sum is capped, so that an alarm clears in bounded time.
    """

    def __init__(self, allowance: float, threshold: float) -> None:
        self._allowance, self._threshold = allowance, threshold
        self._sum = 0.0
        self.firing = False

    def add(self, value: float) -> None:
        self._sum = min(max(self._sum + value - self._allowance, 0.0), _CAP * self._threshold)
        self.firing = self._sum >= self._threshold * (_CLEAR if self.firing else 1)

    def reset(self) -> None:
        self._sum, self.firing = 0.0, False


class RankDetectors:
    """Detects ranks that rise on the whole, as when inputs degrade, and a surplus of low ones, as from a shortcut."""

    def __init__(self, reference_rows: int) -> None:
        self.rising, self.low = rising_ranks(reference_rows), more_low_ranks(reference_rows)

    def add(self, rank: float) -> None:
        self.rising.add(rank)
        self.low.add(lowness(rank))


def rising_ranks(reference_rows: int, *, one_of_many: bool = False) -> Cusum:
    """A detector of ranks, from 0 to 1, that are high on the whole.

    Each of many detectors behind one alarm needs to be stricter.
    """
    allowance = max(0.59, 0.56 + 0.9 * _sampling_error(reference_rows))
    return Cusum(allowance + 0.02, 6.0) if one_of_many else Cusum(allowance, 3.7)


def more_low_ranks(reference_rows: int) -> Cusum:
    """A detector of too many low ranks. It takes each rank's `lowness`, whose mean without drift is 0.065."""
    return Cusum(0.085 + 0.67 * _sampling_error(reference_rows), 10.0)


def lowness(rank: float) -> float:
    """How much a rank counts as low, from 0 to 1.

    Most of a shortcut's masks are in the lowest twentieth, and a weakly learnt one's just above it.
    """
    return 1.0 if rank < LOW_RANK / 2 else 0.3 if rank < LOW_RANK else 0.0


def rising_rate(rate: float, reference_rows: int) -> Cusum:
    """A detector of an event that has become commoner than the reference's `rate`. It takes 1 for each, or else 0."""
    smoothed = (rate * reference_rows + 1) / (reference_rows + 2)
    spread = math.sqrt(smoothed * (1 - smoothed))
    return Cusum(smoothed + 0.01 + spread * (0.08 + 3.5 * _sampling_error(reference_rows)), 4 + 25 * spread)


def _sampling_error(reference_rows: int) -> float:
    return 1 / math.sqrt(min(reference_rows, _TRUSTED_ROWS))
