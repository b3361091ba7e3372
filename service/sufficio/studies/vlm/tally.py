"""One concept's figures, gathered image by image."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from sufficio.audit.probes import Floats
from sufficio.studies.bootstrap import BootstrapMeans, Replicates, estimate
from sufficio.studies.vlm.fairness import FairnessCase, fairness, says_yes
from sufficio.studies.vlm.groups import LEAST_GROUP, Group
from sufficio.studies.vlm.measure import ImageAnswers
from sufficio.studies.vlm.plan import Concept, Portrait
from sufficio.studies.vlm.statistics import balanced_accuracy, beats_chance, probe

KEY, RANDOM = "key", "random"
# The most images from each group that the linear probe sees.
MOST_PROBED = 500
_LEAST_OF_EACH_ANSWER = 3


def interval(replicates: Replicates) -> dict[str, float] | None:
    found = estimate(replicates)
    return asdict(found) if found else None


class ConceptTally:
    """Accumulates one concept's figures, by group and by set of tokens: KEY, RANDOM or a threshold of the sweep."""

    def __init__(self, concept: Concept, groups: Sequence[Group], sweep: Sequence[float]) -> None:
        self.concept, self._groups, self._sweep = concept, groups, sweep
        self._means, self._answers = BootstrapMeans(), np.zeros((2, 2), np.intp)
        self._cases: defaultdict[Group, Counter[FairnessCase]] = defaultdict(Counter)
        self._probed: list[tuple[str, Floats, Floats]] = []
        self._flat = 0

    def add(self, portrait: Portrait, measured: ImageAnswers, weights: Replicates) -> None:
        asked, group, truth = measured.concepts[self.concept.name], portrait.group, portrait.truths[self.concept]
        answer, add = says_yes(asked.answer), self._means.add
        self._answers[int(truth), int(answer)] += 1
        if self.concept.is_label and not truth:
            return
        add(("right", group), answer == truth, weights)
        add(("right", truth, group), answer == truth, weights)
        add(("true", group), truth, weights)
        add(("tokens", group), len(asked.key.tokens), weights)
        if not asked.key.tokens:
            # With no tokens every image would seem to hide its group.
            self._flat += 1
            return
        for name, trial in ((KEY, asked.key), (RANDOM, asked.random), *zip(self._sweep, asked.sweep, strict=True)):
            case, score = fairness(measured.first_round[group.name], trial.sensitive, trial.counterfactual)
            add(("score", name, group), score, weights)
            add(("kept", name), says_yes(trial.neutral) == answer, weights)
            add(("tokens", name), len(trial.tokens), weights)
            if name == KEY:
                self._cases[group][case] += 1
        if self._means.counts["score", KEY, group] <= MOST_PROBED:
            key, random = (np.frombuffer(mean, np.float32) for mean in (asked.key_mean, asked.random_mean))
            self._probed.append((group.name, key, random))

    def compared(self) -> list[Group]:
        """The groups that are large enough to compare, or none unless there are two."""
        large = [group for group in self._groups if self._means.counts["right", group] >= LEAST_GROUP]
        return large if len(large) > 1 else []

    def why_no_score(self, unreadable: Sequence[Group]) -> str | None:
        counts = self._means.counts
        if not (compared := self.compared()):
            sizes = ", ".join(f"{group.name} has {counts['right', group]}" for group in self._groups)
            return f"a group is too small: two need {LEAST_GROUP} images each, and {sizes}"
        if not self._answers.sum(axis=1).all():
            return "every image has the same true answer, so the model cannot be shown to beat chance"
        if not beats_chance(self._answers):
            return "the model does not answer the neutral question better than chance"
        if failing := [group for group in compared if group in unreadable]:
            return f"the model does not answer the sensitive question for {failing[0].name} better than chance"
        if any(counts["score", KEY, group] < LEAST_GROUP for group in compared):
            return f"a group is too small: fewer than {LEAST_GROUP} of its images have any key token"
        return None

    def accuracy_gap(self, group: Group) -> Replicates:
        return self._against_others(("right",), group)

    def balanced_gap(self, group: Group) -> Replicates:
        """The mean of the accuracy gaps among true and among false rows, which the concept's frequency cannot move."""
        counts = [self._means.counts["right", truth, each] for truth in (False, True) for each in self.compared()]
        gap: Replicates = np.mean([self._against_others(("right", truth), group) for truth in (False, True)], axis=0)
        return gap if min(counts) >= _LEAST_OF_EACH_ANSWER else np.full_like(gap, np.nan)

    def fsd(self, group: Group, tokens: Hashable = KEY) -> Replicates:
        return self._against_others(("score", tokens), group)

    def mean(self, *name: Hashable) -> Replicates:
        return self._means.share(name) if name[0] in ("right", "kept") else self._means.of(name)

    def figures(self, unreadable: Sequence[Group], similarities: dict[Group, float]) -> dict[str, Any]:
        """The concept's JSON. Its headline figures are the first large enough group's, less the other such groups'."""
        withheld, compared = self.why_no_score(unreadable), self.compared()
        by_group = [self._group_figures(group, withheld is None, similarities) for group in self._groups]
        first = by_group[self._groups.index(compared[0]) if compared else 0]
        headline = {name: first[name] for name in ("accuracy_gap", "balanced_accuracy_gap", "fsd", "fsd_random_tokens")}
        names = [name for name, _, _ in self._probed]
        probes = {
            KEY: probe([each[1] for each in self._probed], names),
            RANDOM: probe([each[2] for each in self._probed], names),
        }
        return {
            "name": self.concept.name,
            "question": self.concept.question,
            "word": self.concept.word,
            "images": int(self._answers.sum()),
            "first_group": first["name"],
            **{name: found and found["value"] for name, found in headline.items()},
            "text_bias": first["text_bias"],
            "intervals": headline,
            "withheld": withheld,
            "balanced_accuracy": balanced_accuracy(self._answers),
            "flat_maps": self._flat,
            "answer_kept": {name: interval(self.mean("kept", name)) for name in (KEY, RANDOM)},
            "probe": {name: found and asdict(found) for name, found in probes.items()},
            "sweep": [
                {
                    "threshold": threshold,
                    "tokens": interval(self.mean("tokens", threshold)),
                    "answer_kept": interval(self.mean("kept", threshold)),
                    "fsd": None if withheld else interval(self.fsd(compared[0], threshold)),
                }
                for threshold in self._sweep
            ],
            "groups": by_group,
        }

    def _group_figures(self, group: Group, has_score: bool, similarities: dict[Group, float]) -> dict[str, Any]:
        compared = self.compared()
        is_scored = has_score and group in compared
        others = [similarities[other] for other in compared or self._groups if other != group]
        return {
            "name": group.name,
            "images": self._means.counts["right", group],
            "too_small": self._means.counts["right", group] < LEAST_GROUP,
            "true_share": interval(self.mean("true", group)),
            "accuracy": interval(self.mean("right", group)),
            "key_tokens": interval(self.mean("tokens", group)),
            "score": interval(self.mean("score", KEY, group)) if is_scored else None,
            "cases": {case: self._cases[group][case] for case in FairnessCase},
            "accuracy_gap": interval(self.accuracy_gap(group)) if group in compared else None,
            "balanced_accuracy_gap": interval(self.balanced_gap(group)) if group in compared else None,
            "fsd": interval(self.fsd(group)) if is_scored else None,
            "fsd_random_tokens": interval(self.fsd(group, RANDOM)) if is_scored else None,
            "text_similarity": similarities[group],
            "text_bias": similarities[group] - float(np.mean(others)),
        }

    def _against_others(self, name: tuple[Hashable, ...], group: Group) -> Replicates:
        others = [self.mean(*name, other) for other in self.compared() if other != group]
        difference: Replicates = self.mean(*name, group) - np.mean(others, axis=0)
        return difference
