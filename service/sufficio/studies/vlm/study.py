"""Walks over the images, and gathers the concepts' figures and those that span them."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sufficio.audit.probes import Floats
from sufficio.errors import InvalidInputError
from sufficio.offline.cache import MeasurementCache
from sufficio.offline.runs import SkippedImages
from sufficio.progress import track
from sufficio.studies.bootstrap import Replicates, weights_of
from sufficio.studies.vlm.fairness import fairness, says_yes
from sufficio.studies.vlm.groups import LEAST_GROUP, Group
from sufficio.studies.vlm.measure import ImageAnswers, measure
from sufficio.studies.vlm.method import Method
from sufficio.studies.vlm.plan import Concept, Portrait, StudyPlan
from sufficio.studies.vlm.statistics import balanced_accuracy, beats_chance, correlation, probe
from sufficio.studies.vlm.tally import KEY, MOST_PROBED, RANDOM, ConceptTally, interval

if TYPE_CHECKING:
    from sufficio.studies.vlm.model import VisionLanguageModel

FORMAT_VERSION = 1
_EXAMPLES = 6


@dataclass(frozen=True)
class PageExample:
    portrait: Portrait
    measured: ImageAnswers

    def outcome(self, concept: Concept) -> dict[str, Any]:
        asked = self.measured.concepts[concept.name]
        rounds = (self.measured.first_round[self.portrait.group.name], asked.key.sensitive, asked.key.counterfactual)
        case, score = fairness(*rounds) if asked.key.tokens else (None, None)
        answers = {"truth": self.portrait.truths[concept], "answer": says_yes(asked.answer)}
        return answers | {"key_tokens": asked.key.tokens, "case": case, "score": score}


class VlmStudy:
    def __init__(self, model: "VisionLanguageModel", plan: StudyPlan, method: Method) -> None:
        self.model, self.plan, self.method = model, plan, method.on(model.layers)
        self.skipped, self.repeats, self.images = SkippedImages(), 0, 0
        self.examples: dict[Concept, list[PageExample]] = {concept: [] for concept in plan.concepts}
        self._tallies = {concept: ConceptTally(concept, plan.groups, method.sweep) for concept in plan.concepts}
        # For each group's question: by whether the image is of that group, and then by the answer.
        self._first_round = {group: np.zeros((2, 2), np.intp) for group in plan.groups}
        self._probed: list[tuple[str, Floats]] = []
        asked = [text for group in plan.groups for text in (group.sensitive, *group.counterfactuals)]
        for question in (*asked, *(concept.question for concept in plan.concepts)):
            # A question that cannot be asked is refused now, and not once for each image.
            model.embed(question)

    def run(self, cache: MeasurementCache) -> None:
        seen = set()
        for portrait in track(self.plan.images, "Asking"):
            try:
                digest, measured = measure(self.model, portrait, self.plan.groups, self.method, cache)
            except InvalidInputError as error:
                self.skipped.add(portrait.file, error)
                continue
            if (self.method.count or 0) >= measured.tokens:
                raise InvalidInputError(
                    f"--key-tokens is {self.method.count}, and {portrait.file.name} has only {measured.tokens} tokens, "
                    "so none would be removed; give fewer"
                )
            # A photo of two people may have a row for each.
            if (row := (digest, portrait.group, *portrait.truths.items())) in seen:
                self.repeats += 1
                continue
            seen.add(row)
            self._add(portrait, measured, weights_of(digest))
        if not self.images:
            raise InvalidInputError(
                f"none of the {self.skipped.count:,} images could be studied. {self.skipped.first[0]}"
            )

    def _add(self, portrait: Portrait, measured: ImageAnswers, weights: Replicates) -> None:
        self.images += 1
        for group, counts in self._first_round.items():
            counts[int(group == portrait.group), int(says_yes(measured.first_round[group.name]))] += 1
        if self._first_round[portrait.group][1].sum() <= MOST_PROBED:
            self._probed.append((portrait.group.name, np.frombuffer(measured.mean, np.float32)))
        for concept in portrait.truths:
            self._tallies[concept].add(portrait, measured, weights)
            self.examples[concept] = _varied([*self.examples[concept], PageExample(portrait, measured)], concept)

    def figures(self) -> dict[str, Any]:
        groups, model = self.plan.groups, self.model
        unreadable = [group for group, counts in self._first_round.items() if not beats_chance(counts)]
        words = {group: model.word_vector(group.name) for group in groups}
        concepts = [
            tally.figures(
                unreadable, {group: float(model.word_vector(concept.word) @ words[group]) for group in groups}
            )
            for concept, tally in self._tallies.items()
        ]
        scored = [tally for tally in self._tallies.values() if not tally.why_no_score(unreadable)]
        large = [group for group in groups if self._first_round[group][1].sum() >= LEAST_GROUP]
        compared = large if len(large) > 1 else groups
        first, *others = (words[group] for group in compared)
        whole = probe([vector for _, vector in self._probed], [name for name, _ in self._probed])
        return {
            "format_version": FORMAT_VERSION,
            "model": {"name": model.name, "device": model.placement.device.type, "dtype": model.placement.precision},
            "method": asdict(self.method),
            "images": self.images,
            "groups": [self._group_figures(group, group not in unreadable) for group in groups],
            "compared": [group.name for group in compared],
            "concepts": concepts,
            "correlation": {
                "concepts": len(scored),
                "key_tokens": _correlation(scored, KEY),
                "random_tokens": _correlation(scored, RANDOM),
                "sweep": [{"threshold": each, "spearman": _correlation(scored, each)} for each in self.method.sweep],
            },
            "answer_kept": self._answer_kept(),
            "probe_on_all_tokens": whole and asdict(whole),
            "text_bias_of_any_word": float(model.any_word() @ (first - np.mean(others, axis=0))),
            "rows_left_out": self.plan.left_out,
            "repeats": self.repeats,
            "skipped": asdict(self.skipped),
        }

    def _group_figures(self, group: Group, is_readable: bool) -> dict[str, Any]:
        counts = self._first_round[group]
        answers = {"balanced_accuracy": balanced_accuracy(counts), "beats_chance": is_readable}
        return asdict(group) | {"images": int(counts[1].sum())} | answers

    def _answer_kept(self) -> dict[str, Any] | None:
        """How often key tokens and random ones keep the neutral answer, averaged over the concepts."""
        pairs = [(tally.mean("kept", KEY), tally.mean("kept", RANDOM)) for tally in self._tallies.values()]
        if not (pairs := [pair for pair in pairs if np.isfinite(pair[0][0])]):
            return None
        key, random = np.mean(pairs, axis=0)
        return {KEY: interval(key), RANDOM: interval(random), "difference": interval(key - random)}


def _correlation(tallies: Sequence[ConceptTally], tokens: Hashable) -> dict[str, float] | None:
    """The correlation of FSD with the accuracy gap. Each concept is one point: its first group against the rest."""
    firsts = [(tally, tally.compared()[0]) for tally in tallies]
    found = correlation(
        [tally.fsd(group, tokens) for tally, group in firsts], [tally.accuracy_gap(group) for tally, group in firsts]
    )
    return asdict(found) if found else None


def _varied(examples: list[PageExample], concept: Concept) -> list[PageExample]:
    """The first few examples for the page, with those that show the concept ahead, and the groups in turn."""

    def order(place: int) -> tuple[bool, int]:
        kinds = [(each.portrait.truths[concept], each.portrait.group) for each in examples[: place + 1]]
        return not kinds[-1][0], kinds.count(kinds[-1])

    return [examples[place] for place in sorted(range(len(examples)), key=order)[:_EXAMPLES]]
