"""The tests that an incident must pass. Each gives a bound on the chance of its evidence in a clean window.

An alarm is tuned to be wrong once in so many requests, so a large window has a few false ones. The bounds therefore
grow with everything that was looked at (Bonferroni's correction).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sufficio.monitor.cusum import LOW_RANK

# The chance of a false incident that each test is allowed, in a whole window.
SIGNIFICANCE = 0.002

# The worst rate of false `input` alarms that a camera has shown, and the audits that one lasts.
_FALSE_ALARM_RATE, _FALSE_ALARM_AUDITS = 1e-4, 12
_STRETCHES = (20, 40, 80, 160, 320)
MOST_AREAS = _STRETCHES[-1]
# A smaller shift than this is of no consequence, however sure.
_LEAST_RANK_SHIFT, _LEAST_LOW_SURPLUS = 0.1, 0.05


def chance_of_input_alarm(peak: float, audits: int, looked_at: int) -> float:
    """For an `input` alarm that lasted so many audits, and whose shift reached `peak` times the limit.

    The shift is the length of a mean of bounded vectors, so its tail falls at least as fast as a normal one's. A mean
    that forgets at a fixed rate stays high for a time whose tail is geometric.
    """
    so_high = math.pow(_FALSE_ALARM_RATE, peak**2)
    so_long = _FALSE_ALARM_RATE * math.exp(-audits / _FALSE_ALARM_AUDITS)
    return 2 * looked_at * min(so_high, so_long)


@dataclass(frozen=True)
class AreaShift:
    """The stretch of ranks, from `start` to before `end`, that is least like chance."""

    is_smaller: bool
    start: int
    end: int
    chance: float


def strongest_area_shift(ranks: Sequence[float], reference_rows: int, looked_at: int) -> AreaShift | None:
    """Scans ranks, oldest first, for a stretch whose mean is high or that has too many low ones.

    Both tests count the reference's own sampling error. None if no stretch has shifted by enough to matter.
    """
    found = []
    for length in sorted({min(length, len(ranks)) for length in _STRETCHES if len(ranks) >= _STRETCHES[0]}):
        start, total = _largest_sum(np.array(ranks), length)
        if (shift := total / length - 0.5) > _LEAST_RANK_SHIFT:
            chance = math.erfc(shift / math.sqrt((1 / length + 1 / reference_rows) / 6)) / 2
            found.append(AreaShift(False, start, start + length, 2 * looked_at * chance))
        start, total = _largest_sum(np.array(ranks) < LOW_RANK, length)
        if total / length > LOW_RANK + _LEAST_LOW_SURPLUS:
            chance = _chance_of_so_many_low(round(total), length, reference_rows)
            found.append(AreaShift(True, start, start + length, 2 * looked_at * chance))
    return min(found, key=lambda each: each.chance, default=None)


def _chance_of_so_many_low(count: int, length: int, reference_rows: int) -> float:
    # Imported late: it is slow to load, and most windows need no test of their areas.
    from scipy import stats

    below = LOW_RANK * (reference_rows + 1)
    return float(stats.betabinom.sf(count - 1, length, below, reference_rows + 1 - below))


def _largest_sum(values: np.ndarray, length: int) -> tuple[int, float]:
    sums = np.convolve(values, np.ones(length), "valid")
    return int(sums.argmax()), float(sums.max())
