"""Lays many prompts end to end in one sequence, with a mask under which each runs as it would alone.

Questions about the same image tokens share them, and nothing is padded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

# Attention's cost grows with the square of a pack's length, and a short pack wastes a pass over the weights.
# A GPU must also hold a pack's activations for the backward pass, which for a 7B model is about 5 MB a token.
_PACK_TOKENS = {"cpu": 448, "cuda": 1024}


@dataclass(frozen=True, eq=False)
class BranchingPrompt:
    """The embeddings of a prompt up to its question, and of each question that may follow."""

    stem: torch.Tensor
    questions: Sequence[torch.Tensor]

    def __len__(self) -> int:
        return len(self.stem) + sum(map(len, self.questions))


@dataclass(frozen=True, eq=False)
class PackedPrompts:
    """Several prompts as one sequence. `starts` has each stem's first place, and `ends` each question's last."""

    embeddings: torch.Tensor
    positions: torch.Tensor
    mask: torch.Tensor
    starts: list[int]
    ends: list[int]


def packs(prompts: Sequence[BranchingPrompt]) -> Iterator[PackedPrompts]:
    waiting: list[BranchingPrompt] = []
    for prompt in prompts:
        if waiting and sum(map(len, waiting)) + len(prompt) > _PACK_TOKENS[prompt.stem.device.type]:
            yield _pack(waiting)
            waiting = []
        waiting.append(prompt)
    if waiting:
        yield _pack(waiting)


def _pack(prompts: Sequence[BranchingPrompt]) -> PackedPrompts:
    embeddings = torch.cat([part for prompt in prompts for part in (prompt.stem, *prompt.questions)])
    visible = torch.zeros(len(embeddings), len(embeddings), dtype=torch.bool)
    starts, ends, place = [], [], 0
    for prompt in prompts:
        starts.append(place)
        visible[place : place + len(prompt), place : place + len(prompt.stem)] = True
        place += len(prompt.stem)
        for question in prompt.questions:
            visible[place : place + len(question), place : place + len(question)] = True
            place += len(question)
            ends.append(place - 1)
    visible = visible.tril().to(embeddings.device)
    mask = torch.zeros_like(visible, dtype=embeddings.dtype).masked_fill(~visible, torch.finfo(embeddings.dtype).min)
    return PackedPrompts(embeddings[None], visible.sum(dim=1)[None] - 1, mask[None, None], starts, ends)
