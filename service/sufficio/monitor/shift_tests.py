"""Tests of whether a window of audits clearly differs from the reference. They assume independent audits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from sufficio.monitor.cusum import LOW_RANK

# As in the alert rules, a shift must be both this large and this many standard errors.
_RANK_EFFECT, _SHARE_EFFECT, _STANDARD_ERRORS = 0.1, 0.05, 3


@dataclass(frozen=True)
class Finding:
    """A sentence of the report, and what follows it in plainer type."""

    headline: str
    detail: str = ""


def is_clear_rank_shift(shift: float, rows: int, reference_rows: int, tests: int = 1) -> bool:
    """`shift` is how far the mean rank lies beyond a half."""
    return shift > max(_RANK_EFFECT, _error(rows, reference_rows, tests) * math.sqrt(1 / 12))


def is_clear_surplus(share: float, expected: float, rows: int, reference_rows: int, tests: int = 1) -> bool:
    # A few events are far from normally distributed, hence the count.
    return share - expected > max(
        _SHARE_EFFECT, _error(rows, reference_rows, tests) * math.sqrt(expected * (1 - expected)), 3 / rows
    )


def rank_shifts(ranks: Sequence[float], reference_rows: int, tests: int = 1) -> list[str]:
    """Gives "larger" if the ranks are clearly high on the whole, and "smaller" if too many are very low.

    `tests` counts the groups, such as classes, that are looked at in the same way.
    """
    if not ranks:
        return []
    is_larger = is_clear_rank_shift(fmean(ranks) - 0.5, len(ranks), reference_rows, tests)
    is_smaller = is_clear_surplus(low_share(ranks), LOW_RANK, len(ranks), reference_rows, tests)
    return ["larger"] * is_larger + ["smaller"] * is_smaller


def low_share(ranks: Sequence[float]) -> float:
    return fmean(rank < LOW_RANK for rank in ranks)


def _error(rows: int, reference_rows: int, tests: int) -> float:
    errors = -NormalDist().inv_cdf(NormalDist().cdf(-_STANDARD_ERRORS) / tests)
    return errors * math.sqrt(1 / rows + 1 / reference_rows)
