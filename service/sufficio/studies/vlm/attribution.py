"""Scores an image's tokens as ReLU(Σ α·F), with F their hidden states and α a gradient.

There are two choices of α, and each alone fails on SmolVLM. Grad-CAM's, the mean over the image's tokens, finds where
the evidence is, but misses the few tokens into which the model gathers the image, and the answer goes with them. A
token's own gradient finds those, and little else. So a token gets the larger of the two scores.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sufficio.audit.probes import Floats


def middle_layers(layers: int) -> tuple[int, ...]:
    first = layers * 3 // 5
    return tuple(range(first, max(layers * 3 // 4, first + 1)))


def token_scores(states_and_gradients: Mapping[int, tuple[Floats, ...]], layers: Sequence[int]) -> Floats:
    """Each image token's score, from 0 to 1.

    Each array is tokens × channels, as they enter a layer; layer 0's must be among them.
    """
    pooled = np.sum([f @ alpha.mean(axis=0) for f, alpha in map(states_and_gradients.__getitem__, layers)], axis=0)
    inputs, own = states_and_gradients[0]
    # The root evens out scores that one or two tokens would otherwise dwarf.
    scores: Floats = np.maximum(_scaled(pooled), np.sqrt(_scaled((inputs * own).sum(axis=1))))
    return scores


def _scaled(scores: Floats) -> Floats:
    return scores.clip(0) / scores.max() if scores.max() > 0 else np.zeros_like(scores)
