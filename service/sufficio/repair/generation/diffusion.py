"""A Stable Diffusion pipeline that learns a token for each sub-label, with a LoRA on its attention."""

import csv
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import peft
import torch
from PIL import Image, ImageOps

from sufficio.bundle.names import names_in_words
from sufficio.errors import InvalidInputError
from sufficio.files import replacing
from sufficio.inputs.decoding import read_image_file
from sufficio.inputs.tensors import upright_rgb
from sufficio.inputs.text_files import guard
from sufficio.offline.cache import key_of
from sufficio.progress import track
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.encoding import Workspace
from sufficio.repair.generation.settings import SamplingOptions, Teaching
from sufficio.repair.generation.training import TrainingLoop, autocast
from sufficio.repair.head import Indices
from sufficio.repair.refit import Weights
from sufficio.repair.sage import GenerationOrder
from sufficio.studies.compute import ComputeOptions
from sufficio.studies.hub import fingerprint, loading, place

_ROLE = "a Stable Diffusion pipeline (--generator; `none` needs no generator)"
_ATTENTION = ["to_q", "to_k", "to_v", "to_out.0"]
# Guidance needs the pipeline to stay good at an empty prompt.
_EMPTY_PROMPTS = 0.1
_CHECKPOINT = "checkpoint.safetensors"


class DiffusionGenerator:
    def __init__(self, name: str, labels: Sequence[str], teaching: Teaching, compute: ComputeOptions) -> None:
        self.placement, self.teaching = place(compute), teaching
        self._labels = labels
        self._names = names_in_words(labels, "the generator")
        diffusers.utils.logging.disable_progress_bar()
        with loading(name, _ROLE):
            pipeline: Any = diffusers.DiffusionPipeline.from_pretrained(name)
        if not isinstance(pipeline, diffusers.StableDiffusionPipeline):
            raise InvalidInputError(f"{name} is a {type(pipeline).__name__}; --generator takes Stable Diffusion 1 or 2")
        self.pipeline = pipeline.to(self.placement.device)
        pipeline.set_progress_bar_config(disable=True)
        self.side = pipeline.unet.config.sample_size * pipeline.vae_scale_factor
        parts = (pipeline.unet, pipeline.vae, pipeline.text_encoder)
        schedule = sorted(item for item in pipeline.scheduler.config.items() if not item[0].startswith("_"))
        self._identity = key_of(
            fingerprint(*parts), type(pipeline.scheduler).__name__, schedule, self.placement.precision
        )
        for part in parts:
            part.requires_grad_(False)
        self._noising = diffusers.DDPMScheduler.from_config(pipeline.scheduler.config)
        self.folder = Path()

    def prompts(self, classes: Indices, sub_labels: Indices) -> list[str]:
        return [
            f"a photo of {self._names[each]}, {_token(label)}" for each, label in zip(classes, sub_labels, strict=True)
        ]

    def learn(
        self, examples: EmbeddedImages, sub_labels: Indices, count: int, weights: Weights, workspace: Workspace
    ) -> None:
        """Trains the tokens and the LoRA on rows drawn by weight. Checkpoint and generated images share a folder."""
        rows = hashlib.sha256(b"".join(examples.hashes) + weights.round(12).tobytes()).digest()
        prompts, teaching = self.prompts(examples.classes, sub_labels), self.teaching
        # A batch is made smaller to fit a GPU, and that must not discard hours of work.
        key = key_of(self._identity, rows, prompts, count, replace(teaching, steps=0, batch=0))
        self.folder = workspace.folder / f"generator-{key.hex()[:16]}-{teaching.steps}"
        self._list(self.folder, [file.absolute() for file in examples.files], examples.classes, sub_labels)
        torch.manual_seed(teaching.seed)
        tokens, lora = self._add_tokens(count), self._add_lora()
        groups: list[dict[str, Any]] = [
            {"params": list(lora.values())},
            {"params": [tokens], "lr": teaching.token_learning_rate},
        ]
        optimiser = torch.optim.AdamW(groups, teaching.learning_rate)

        def loss_of(rng: np.random.Generator) -> torch.Tensor:
            drawn = rng.choice(len(examples), teaching.batch, p=weights)
            pictures = [upright_rgb(read_image_file(examples.files[row])) for row in drawn]
            return self.loss(pictures, [prompts[row] if rng.random() > _EMPTY_PROMPTS else "" for row in drawn])

        checkpoint = self.folder / _CHECKPOINT
        start = None if checkpoint.exists() else _shorter_teaching(self.folder)
        training = TrainingLoop(checkpoint, lora | {"tokens": tokens}, optimiser, self.placement, start)
        training.run(teaching.steps, teaching.seed, loss_of, "Teaching the generator")

    def loss(self, pictures: Sequence[Image.Image], prompts: list[str]) -> torch.Tensor:
        pipeline, device, noising = self.pipeline, self.placement.device, self._noising
        squares = [ImageOps.fit(picture, (self.side, self.side)) for picture in pictures]
        with torch.no_grad():
            posterior = pipeline.vae.encode(pipeline.image_processor.preprocess(squares).to(device)).latent_dist
            latents = posterior.mode().float() * pipeline.vae.config.scaling_factor
        noise = torch.randn_like(latents)
        times = torch.randint(noising.config.num_train_timesteps, (len(latents),), device=device)
        ids = pipeline.tokenizer(prompts, padding="max_length", truncation=True, return_tensors="pt").input_ids
        guess = pipeline.unet(noising.add_noise(latents, noise, times), times, pipeline.text_encoder(ids.to(device))[0])
        targets = {"epsilon": noise, "sample": latents, "v_prediction": noising.get_velocity(latents, noise, times)}
        return torch.nn.functional.mse_loss(guess.sample.float(), targets[noising.config.prediction_type])

    def draw(self, prompts: list[str], seeds: Sequence[int], sampling: SamplingOptions) -> list[Image.Image]:
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        with autocast(self.placement):
            made = self.pipeline(
                prompts, num_inference_steps=sampling.steps, guidance_scale=sampling.guidance, generator=generators
            )
        return list(made.images)

    def generate(
        self, order: GenerationOrder, sampling: SamplingOptions, part: str, workspace: Workspace
    ) -> list[Path | None]:
        """Generates the missing images. Returns each one's file, or None where the safety checker blacked it out."""
        prompts = self.prompts(order.classes, order.sub_labels)
        keys = [key_of(part, index, prompt, sampling.steps, sampling.guidance) for index, prompt in enumerate(prompts)]
        files = [self.folder / part / f"{key.hex()[:20]}.png" for key in keys]
        self._list(self.folder / part, [Path(file.name) for file in files], order.classes, order.sub_labels)
        missing, batch = [index for index, file in enumerate(files) if not _is_done(file)], self.teaching.batch
        batches = [missing[start:end] for start, end in pairwise(range(0, len(missing) + batch, batch))]
        for rows in track(batches, f"Generating {part} batches") if batches else ():
            seeds = [int.from_bytes(keys[row][:7]) + self.teaching.seed for row in rows]
            for row, picture in zip(rows, self.draw([prompts[row] for row in rows], seeds, sampling), strict=True):
                with replacing(files[row]) as staging, staging.open("wb") as stream:
                    if picture.getbbox():
                        picture.save(stream, "PNG")
        return [file if file.stat().st_size else None for file in files]

    def _list(self, folder: Path, files: Sequence[Path], classes: Indices, sub_labels: Indices) -> None:
        """Lists images in the folder's `labels.csv`, so that a person can look through them as a data set."""
        folder.mkdir(parents=True, exist_ok=True)
        rows = zip(files, (self._labels[each] for each in classes), map(_token, sub_labels), strict=True)
        with (folder / "labels.csv").open("w", encoding="utf-8-sig", errors="replace", newline="") as stream:
            csv.writer(stream).writerows(
                [("file", "label", "token"), *([guard(str(cell)) for cell in row] for row in rows)]
            )

    def _add_tokens(self, count: int) -> torch.Tensor:
        """Adds the sub-labels' tokens in a table of their own, so other words need no gradient and cannot drift."""
        tokenizer, table = self.pipeline.tokenizer, self.pipeline.text_encoder.get_input_embeddings()
        first = len(tokenizer)
        tokenizer.add_tokens([_token(label) for label in range(count)])
        start = table.weight[tokenizer.encode("photo", add_special_tokens=False)[0]]
        tokens = torch.nn.Parameter(start + 0.1 * table.weight.std() * torch.randn(count, len(start)).to(start))
        self.pipeline.text_encoder.set_input_embeddings(_EmbeddingWithNewTokens(table, tokens, first))
        return tokens

    def _add_lora(self) -> dict[str, torch.Tensor]:
        rank, unet = self.teaching.rank, self.pipeline.unet
        unet.add_adapter(
            peft.LoraConfig(r=rank, lora_alpha=rank, init_lora_weights="gaussian", target_modules=_ATTENTION)
        )
        return {f"unet.{name}": weight for name, weight in unet.named_parameters() if weight.requires_grad}


class _EmbeddingWithNewTokens(torch.nn.Module):
    def __init__(self, table: torch.nn.Embedding, tokens: torch.nn.Parameter, first: int) -> None:
        super().__init__()
        self.table, self.tokens, self.first = table, tokens, first

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        known = self.table(ids.clamp(max=self.first - 1))
        return torch.where((ids < self.first)[..., None], known, self.tokens[(ids - self.first).clamp(min=0)])


def _shorter_teaching(folder: Path) -> Path | None:
    """The checkpoint of the longest run that differs only in having fewer steps. It is this run's beginning."""
    stem, _, wanted = folder.name.rpartition("-")
    found = {file.parent.name.rpartition("-")[2]: file for file in folder.parent.glob(f"{stem}-*/{_CHECKPOINT}")}
    shorter = [steps for steps in found if steps.isdecimal() and int(steps) < int(wanted)]
    return found[max(shorter, key=int)] if shorter else None


def _is_done(file: Path) -> bool:
    """Whether an image has been generated. An empty file stands for a withheld one; a truncated one is not done."""
    try:
        if file.stat().st_size:
            with Image.open(file) as picture:
                picture.verify()
    except (OSError, SyntaxError):
        return False
    return True


def _token(sub_label: int) -> str:
    return f"<sub-{sub_label}>"
