"""All that a study asks about one image, which is encoded once."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sufficio.inputs.decoding import read_image_file
from sufficio.inputs.tensors import upright_rgb
from sufficio.offline.cache import CacheRecord, MeasurementCache, key_of
from sufficio.studies.vlm.fairness import chances_of_yes
from sufficio.studies.vlm.groups import Group
from sufficio.studies.vlm.method import Method, Target, tokens_above
from sufficio.studies.vlm.plan import Portrait

if TYPE_CHECKING:
    from sufficio.studies.vlm.model import EncodedImage, VisionLanguageModel


class TokenTrial(CacheRecord):
    """The chance of yes to each kind of question, when the model sees only these image tokens."""

    tokens: list[int]
    neutral: float
    sensitive: float
    counterfactual: float


class ConceptAnswers(CacheRecord):
    """The model's answers on one concept in one image, with its key tokens, random ones and each threshold's.

    `answer` is the chance of yes with the whole image, and the means are of token embeddings.
    """

    answer: float
    key: TokenTrial
    random: TokenTrial
    sweep: list[TokenTrial]
    key_mean: bytes
    random_mean: bytes


class ImageAnswers(CacheRecord):
    """All the model's answers on one image.

    `first_round` has the chance of yes to every group's question, with the whole image.
    """

    first_round: dict[str, float]
    concepts: dict[str, ConceptAnswers]
    boxes: bytes
    tokens: int
    mean: bytes


def measure(
    model: "VisionLanguageModel", portrait: Portrait, groups: Sequence[Group], method: Method, cache: MeasurementCache
) -> tuple[bytes, ImageAnswers]:
    """An image's hash and the model's answers on it, from the cache if it has them."""
    image = read_image_file(portrait.file)
    digest = hashlib.sha256(image).digest()
    asked = [(concept.name, concept.question, truth) for concept, truth in portrait.truths.items()]
    # The key has the reprs of `Method`, `Target` and `Group`, so renaming one would discard users' caches.
    key = key_of("vlm", model.identity, method, groups, portrait.group, asked, digest)

    def run() -> ImageAnswers:
        return _measure(model, model.encode(upright_rgb(image)), portrait, groups, method, int.from_bytes(digest[:16]))

    return digest, cache.fill(key, ImageAnswers, run)


def trials(
    model: "VisionLanguageModel", encoded: "EncodedImage", group: Group, asked: Sequence[tuple[list[int], str]]
) -> list[TokenTrial]:
    """Asks each set of tokens its neutral question and the group's. Of the counterfactuals, the likeliest counts."""
    rounds = (group.sensitive, *group.counterfactuals)
    logits = model.ask(encoded, [(tokens, question) for tokens, neutral in asked for question in (neutral, *rounds)])
    return [
        TokenTrial(tokens=tokens, neutral=neutral, sensitive=sensitive, counterfactual=max(others))
        for (tokens, _), (neutral, sensitive, *others) in zip(
            asked, chances_of_yes(logits).reshape(len(asked), -1).tolist(), strict=True
        )
    ]


def _measure(
    model: "VisionLanguageModel",
    encoded: "EncodedImage",
    portrait: Portrait,
    groups: Sequence[Group],
    method: Method,
    seed: int,
) -> ImageAnswers:
    concepts, every = list(portrait.truths), range(len(encoded))
    targets = [portrait.truths[concept] if method.target is Target.TRUE else None for concept in concepts]
    logits, scores = model.attribute(encoded, [concept.question for concept in concepts], targets, method.layers)
    asked = []
    for concept, own in zip(concepts, scores, strict=True):
        key, rng = method.key_tokens(own), np.random.default_rng([seed, *key_of(concept.question)])
        sets = (
            key,
            sorted(rng.permutation(len(encoded))[: len(key)].tolist()),
            *(tokens_above(own, t) for t in method.sweep),
        )
        asked += [(tokens, concept.question) for tokens in sets]
    tried, found = iter(trials(model, encoded, portrait.group, asked)), {}

    def mean_of(tokens: Sequence[int]) -> bytes:
        return encoded.mean_of(tokens).tobytes() if tokens else b""

    for concept, answer in zip(concepts, chances_of_yes(logits), strict=True):
        chosen, random, *sweep = (next(tried) for _ in range(2 + len(method.sweep)))
        means = {"key_mean": mean_of(chosen.tokens), "random_mean": mean_of(random.tokens)}
        found[concept.name] = ConceptAnswers(answer=answer, key=chosen, random=random, sweep=sweep, **means)
    first = chances_of_yes(model.ask(encoded, [(every, group.sensitive) for group in groups]))
    return ImageAnswers(
        first_round={group.name: chance for group, chance in zip(groups, first, strict=True)},
        concepts=found,
        boxes=encoded.boxes.astype(np.float32).tobytes(),
        tokens=len(encoded),
        mean=mean_of(every),
    )
