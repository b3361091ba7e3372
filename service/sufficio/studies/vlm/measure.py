"""All that a study asks about one image, which is encoded once."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sufficio.inputs.decoding import read_image_file
from sufficio.inputs.tensors import upright_rgb
from sufficio.offline.cache import Cache, Record, key_of
from sufficio.studies.vlm.fairness import chances_of_yes
from sufficio.studies.vlm.groups import Group
from sufficio.studies.vlm.method import Method, Target, tokens_above
from sufficio.studies.vlm.plan import Portrait

if TYPE_CHECKING:
    from sufficio.studies.vlm.model import Seen, VisionLanguageModel


class Trial(Record):
    """The chance of yes to each kind of question, with these tokens alone."""

    tokens: list[int]
    neutral: float
    sensitive: float
    counterfactual: float


class Asked(Record):
    """One concept. `answer` is the chance of yes with the whole image, and the means are of token embeddings."""

    answer: float
    key: Trial
    random: Trial
    sweep: list[Trial]
    key_mean: bytes
    random_mean: bytes


class Measured(Record):
    """`first_round` has the chance of yes to every group's question, with the whole image."""

    first_round: dict[str, float]
    concepts: dict[str, Asked]
    boxes: bytes
    tokens: int
    mean: bytes


def measure(
    model: "VisionLanguageModel", portrait: Portrait, groups: Sequence[Group], method: Method, cache: Cache
) -> tuple[bytes, Measured]:
    """With the hash of the image."""
    image = read_image_file(portrait.file)
    digest = hashlib.sha256(image).digest()
    asked = [(concept.name, concept.question, truth) for concept, truth in portrait.truths.items()]
    key = key_of("vlm", model.identity, method, groups, portrait.group, asked, digest)

    def run() -> Measured:
        return _measure(model, model.encode(upright_rgb(image)), portrait, groups, method, int.from_bytes(digest[:16]))

    return digest, cache.fill(key, Measured, run)


def trials(
    model: "VisionLanguageModel", seen: "Seen", group: Group, asked: Sequence[tuple[list[int], str]]
) -> list[Trial]:
    """For each set of tokens and its neutral question. Of several counterfactuals, the likeliest counts."""
    rounds = (group.sensitive, *group.counterfactuals)
    logits = model.ask(seen, [(tokens, question) for tokens, neutral in asked for question in (neutral, *rounds)])
    return [
        Trial(tokens=tokens, neutral=neutral, sensitive=sensitive, counterfactual=max(others))
        for (tokens, _), (neutral, sensitive, *others) in zip(
            asked, chances_of_yes(logits).reshape(len(asked), -1).tolist(), strict=True
        )
    ]


def _measure(
    model: "VisionLanguageModel", seen: "Seen", portrait: Portrait, groups: Sequence[Group], method: Method, seed: int
) -> Measured:
    concepts, every = list(portrait.truths), range(len(seen))
    targets = [portrait.truths[concept] if method.target is Target.TRUE else None for concept in concepts]
    logits, scores = model.attribute(seen, [concept.question for concept in concepts], targets, method.layers)
    asked = []
    for concept, own in zip(concepts, scores, strict=True):
        key, rng = method.key_tokens(own), np.random.default_rng([seed, *key_of(concept.question)])
        sets = (
            key,
            sorted(rng.permutation(len(seen))[: len(key)].tolist()),
            *(tokens_above(own, t) for t in method.sweep),
        )
        asked += [(tokens, concept.question) for tokens in sets]
    tried, found = iter(trials(model, seen, portrait.group, asked)), {}

    def mean_of(tokens: Sequence[int]) -> bytes:
        return seen.mean_of(tokens).tobytes() if tokens else b""

    for concept, answer in zip(concepts, chances_of_yes(logits), strict=True):
        chosen, random, *sweep = (next(tried) for _ in range(2 + len(method.sweep)))
        means = {"key_mean": mean_of(chosen.tokens), "random_mean": mean_of(random.tokens)}
        found[concept.name] = Asked(answer=answer, key=chosen, random=random, sweep=sweep, **means)
    first = chances_of_yes(model.ask(seen, [(every, group.sensitive) for group in groups]))
    return Measured(
        first_round={group.name: chance for group, chance in zip(groups, first, strict=True)},
        concepts=found,
        boxes=seen.boxes.astype(np.float32).tobytes(),
        tokens=len(seen),
        mean=mean_of(every),
    )
