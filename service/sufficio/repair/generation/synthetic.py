"""SAGE from the sub-labels on: teach the generator, generate, tune the model if asked, and refit."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sufficio.errors import ModelError
from sufficio.repair.data import EmbeddedImages, RepairData
from sufficio.repair.encoding import BundleEncoder, Workspace
from sufficio.repair.generation.settings import SamplingOptions
from sufficio.repair.head import Indices
from sufficio.repair.head_selection import CandidateHead, HeadSelector
from sufficio.repair.refit import balancing
from sufficio.repair.sage import GenerationOrder, balanced_order, inverse_density_order
from sufficio.repair.sub_labels import SubLabels

if TYPE_CHECKING:
    from sufficio.repair.generation.diffusion import DiffusionGenerator
    from sufficio.repair.generation.tuning import FineTuner


@dataclass(frozen=True, eq=False)
class SyntheticRefits:
    """The images that SAGE generated, and the heads refitted with them.

    The heads are for `encoder`'s bundle, which is a new one after fine-tuning. `merged` has the merged sub-label of
    each image in `validation`.
    """

    candidates: list[CandidateHead]
    encoder: BundleEncoder
    training: EmbeddedImages
    validation: EmbeddedImages
    merged: Indices


def repair_with_generator(
    generator: "DiffusionGenerator",
    tuner: "FineTuner | None",
    sampling: SamplingOptions,
    encoder: BundleEncoder,
    data: RepairData,
    found: SubLabels,
    merged: Indices,
    selector: HeadSelector,
    workspace: Workspace,
) -> SyntheticRefits:
    real, seed, candidates = data.training, generator.teaching.seed, []
    generator.learn(real, found.of_rows, found.count, balancing(real.classes, merged[found.of_rows]), workspace)

    def made(order: GenerationOrder, part: str) -> tuple[EmbeddedImages, Indices]:
        drawn = generator.generate(order, sampling, part, workspace)
        rows, files = [row for row, file in enumerate(drawn) if file], [file for file in drawn if file]
        if len(files) < len(drawn) / 2:
            raise ModelError(
                "most generated images are black: the safety checker withheld them, or try --dtype float32"
            )
        encoded = workspace.encode_all(files, encoder, f"Embedding {part} images")
        return EmbeddedImages(files, encoded.hashes, order.classes[rows], encoded.vectors), merged[
            order.sub_labels[rows]
        ]

    rare = inverse_density_order(real.classes, found.of_rows, merged, sampling.training_images, seed)
    extra, extra_merged = made(rare, "training")
    even, even_merged = made(balanced_order(real.classes, merged, sampling.validation_images, seed), "validation")
    if tuner:
        encoder = BundleEncoder(tuner.tune(real + extra, seed, workspace), encoder.choice)
        real, extra, even, held_out = (
            replace(
                part, embeddings=workspace.encode_all(part.files, encoder, "Embedding with the tuned model").vectors
            )
            for part in (real, extra, even, data.held_out)
        )
        selector = replace(selector, embeddings=held_out.embeddings)
        candidates.append(selector.judge("the tuned model, with its own head", encoder.head))
    model = "the tuned model on " if tuner else ""
    for rows, part, labels in (
        ("generated validation images", even, even_merged),
        (
            "real and generated images",
            real + extra + even,
            np.concatenate([merged[found.of_rows], extra_merged, even_merged]),
        ),
    ):
        weights = balancing(part.classes, labels)
        candidates.append(selector.best_refit(model + rows, encoder.head, part.embeddings, part.classes, weights))
    return SyntheticRefits(candidates, encoder, extra, even, even_merged)
