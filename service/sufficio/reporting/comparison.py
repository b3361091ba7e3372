"""Compares a candidate with the served version, on the requests that both answered."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from scipy import special

from sufficio.audit.multi_label import is_right
from sufficio.bundle.classes import Classes
from sufficio.log.accuracy import FairCounts, MeasuredAccuracy
from sufficio.log.pairs import Answer, Pair

_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class VersionFigures:
    """One version on some pairs. `accuracy` is on random labels, and `wins` counts any label that only it got right."""

    accuracy: MeasuredAccuracy
    wins: int
    median_area: float | None
    band_rate: float


@dataclass(frozen=True)
class Comparison:
    """`searched` counts the pairs with both areas, and `random_wins` the served version's and the candidate's."""

    count: int
    disagreements: int
    searched: int
    served: VersionFigures
    candidate: VersionFigures
    random_wins: tuple[int, int]

    @property
    def better(self) -> str | None:
        """ "served" or "candidate", if a sign test on the random labels is clear (McNemar's exact test)."""
        served, candidate = self.random_wins
        if 2 * special.bdtr(min(served, candidate), served + candidate, 0.5) >= _SIGNIFICANCE:
            return None
        return "served" if served > candidate else "candidate"


class VersionPair:
    """The classes of the two versions. Answers are compared by name, since a candidate may order its classes anew."""

    def __init__(self, served: Classes, candidate: Classes) -> None:
        self.served, self.candidate = served, candidate
        self._names = served.names, candidate.names

    def answers(self, pair: Pair) -> tuple[str, str]:
        return _named(pair.served, self._names[0]), _named(pair.candidate, self._names[1])

    def disagree(self, pair: Pair) -> bool:
        return len(set(self.answers(pair))) > 1

    def compare(self, pairs: Sequence[Pair]) -> Comparison:
        judged = [(pair.is_random, outcome) for pair in pairs if (outcome := self._judge(pair))]
        random = [outcome for is_random, outcome in judged if is_random]
        searched = [pair for pair in pairs if pair.served.area is not None and pair.candidate.area is not None]

        def figures(side: int, name: str) -> VersionFigures:
            return VersionFigures(
                FairCounts(len(random), sum(outcome[side] for outcome in random)).accuracy(),
                sum(outcome[side] > outcome[1 - side] for _, outcome in judged),
                median(getattr(pair, name).area for pair in searched) if searched else None,
                fmean(getattr(pair, name).flagged for pair in pairs),
            )

        wins = random.count((True, False)), random.count((False, True))
        disagreements = sum(map(self.disagree, pairs))
        return Comparison(len(pairs), disagreements, len(searched), figures(0, "served"), figures(1, "candidate"), wins)

    def by_source(self, pairs: Sequence[Pair], most: int) -> dict[str, Comparison]:
        """The sources on which the two disagree most."""
        groups = defaultdict[str, list[Pair]](list)
        for pair in pairs:
            groups[pair.source].append(pair)
        counts = Counter(pair.source for pair in pairs if self.disagree(pair))
        return {
            name: self.compare(groups[name]) for name in sorted(groups, key=lambda name: (-counts[name], name))[:most]
        }

    def _judge(self, pair: Pair) -> tuple[bool, bool] | None:
        """Whether each version was right, if the label is one that both know."""
        served, candidate = self.served.truth(pair.label), self.candidate.truth(pair.label)
        if served is None or candidate is None:
            return None
        return (
            is_right(served, pair.served.class_index, pair.served.labels_on),
            is_right(candidate, pair.candidate.class_index, pair.candidate.labels_on),
        )


def _named(answer: Answer, names: Sequence[str]) -> str:
    indices = answer.labels_on or (answer.class_index,)
    return "; ".join(sorted(names[index] if index < len(names) else str(index) for index in indices))
