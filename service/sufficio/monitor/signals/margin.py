"""The predicted class's lead over the runner-up, ranked in the reference. It needs no search."""

from collections.abc import Iterator, Sequence
from random import Random
from statistics import fmean

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.monitor.cusum import RANK_BUCKETS, RankDetectors
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.shift_tests import Finding, is_clear_rank_shift


class MarginSignal:
    name = "margin"
    description = "The predicted class's lead over the runner-up"

    def __init__(self, reference: Reference, metrics: MetricSet, random: Random) -> None:
        self._margins, self._random = reference.margins, random
        self._ranks = metrics.histogram("margin_rank", "Each margin's rank in the reference.", RANK_BUCKETS)
        # These take ranks turned over, since margins fall where areas rise.
        self._sums = RankDetectors(self._margins.size)
        self.detectors = {"smaller": [self._sums.rising], "larger": [self._sums.low]}

    def observe(self, seen: Observation) -> None:
        rank = self._margins.rank(seen.predicted, seen.scores.margin, self._random.random())
        self._sums.add(1 - rank, self._margins.rows_for(seen.predicted))
        self._ranks.observe(rank)

    def findings(self, window: Sequence[Observation]) -> Iterator[Finding]:
        ranks = [self._margins.rank(seen.predicted, seen.scores.margin) for seen in window]
        rows = self._margins.effective_rows([seen.predicted for seen in window])
        if is_clear_rank_shift(0.5 - fmean(ranks), len(ranks), rows):
            yield Finding(
                "The model is less sure.", f"The margins' mean rank is {fmean(ranks):.2f}, where 0.50 is normal."
            )
