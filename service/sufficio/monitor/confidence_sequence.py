"""An interval for a share, such as accuracy, that stays valid however often it is read.

This is Robbins's beta-binomial mixture, with a uniform prior. For the true share, the ratio of the mixture's likelihood
to its own is a martingale that starts at 1, so by Ville's inequality the chance that it ever reaches 1 / α is at most
α. The interval is every share whose ratio is still under that. It assumes independent trials with one share, counted
from a fixed start.
"""

import math
from functools import lru_cache

_ERROR_RATE = 0.05
_NEARLY_ZERO = 1e-300


# Every scrape asks for every source's counts, and few of them have changed.
@lru_cache(maxsize=4096)
def confidence_sequence(successes: int, trials: int) -> tuple[float, float]:
    """The lower and upper bounds. With 95% confidence, the true share is within them at every count of trials."""
    return _lower_bound(successes, trials), 1 - _lower_bound(trials - successes, trials)


def _lower_bound(successes: int, trials: int) -> float:
    if not successes:
        return 0.0
    # Imported late, so that a server that gets no labels does not pay for it.
    from scipy import optimize, special

    failures = trials - successes
    limit = special.betaln(successes + 1, failures + 1) + math.log(_ERROR_RATE)

    def likelihood_over_limit(share: float) -> float:
        return float(special.xlogy(successes, share) + special.xlog1py(failures, -share) - limit)

    return float(optimize.brentq(likelihood_over_limit, _NEARLY_ZERO, successes / trials, xtol=1e-18))
