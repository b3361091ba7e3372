"""`sufficio repair sage`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sufficio.cli import options, repair
from sufficio.cli.flag_groups import with_flags
from sufficio.cli.long_runs import resumable
from sufficio.errors import InvalidInputError
from sufficio.progress import say
from sufficio.repair.generation.settings import DEFAULT_GENERATOR, FineTuneOptions, SamplingOptions, Teaching
from sufficio.repair.options import DEFAULT_EMBEDDER, RepairOptions

_NONE = "none"
_MOST_IMAGES = 1_000_000


@with_flags(shared=repair.repair_flags)
def sage(
    bundle: repair.BundleArgument,
    dataset: repair.DatasetArgument,
    embedder: Annotated[
        str,
        typer.Option(
            metavar="NAME|none", help="The Hugging Face model whose embeddings are clustered into sub-labels."
        ),
    ] = DEFAULT_EMBEDDER,
    generator: Annotated[
        str,
        typer.Option(
            metavar="NAME|none", help="The Stable Diffusion pipeline that generates images. `none` needs no GPU."
        ),
    ] = DEFAULT_GENERATOR,
    estimate: Annotated[bool, typer.Option("--estimate", help="Print the expected running time, and stop.")] = False,
    lora_steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Training steps of the generator's LoRA.")
    ] = Teaching.steps,
    lora_rank: Annotated[
        int, typer.Option(min=1, max=1024, metavar="N", help="The rank of the generator's LoRA.")
    ] = Teaching.rank,
    lora_rate: Annotated[
        float, typer.Option(metavar="X", help="The learning rate of the generator's LoRA.")
    ] = Teaching.learning_rate,
    token_rate: Annotated[
        float, typer.Option(metavar="X", help="The learning rate of the sub-labels' new tokens.")
    ] = Teaching.token_learning_rate,
    batch: Annotated[
        int, typer.Option(min=1, max=1024, metavar="N", help="The generator's batch size.")
    ] = Teaching.batch,
    training_images: Annotated[
        int, typer.Option(min=1, max=_MOST_IMAGES, metavar="N", help="Training images to generate.")
    ] = SamplingOptions.training_images,
    validation_images: Annotated[
        int, typer.Option(min=1, max=_MOST_IMAGES, metavar="N", help="Validation images to generate.")
    ] = SamplingOptions.validation_images,
    sampling_steps: Annotated[
        int, typer.Option(min=2, max=500, metavar="N", help="Denoising steps for each generated image.")
    ] = SamplingOptions.steps,
    guidance: Annotated[
        float, typer.Option(metavar="X", help="The generator's guidance scale.")
    ] = SamplingOptions.guidance,
    fine_tune: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Also fine-tune the bundle's torch source, as given to `sufficio export`."),
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The weights of --fine-tune's source.")
    ] = None,
    fine_tune_epochs: Annotated[
        int, typer.Option(min=1, metavar="N", help="Epochs of --fine-tune.")
    ] = FineTuneOptions.epochs,
    fine_tune_rate: Annotated[
        float, typer.Option(metavar="X", help="The learning rate of --fine-tune.")
    ] = FineTuneOptions.learning_rate,
    as_json: options.JsonOption = False,
    *,
    shared: RepairOptions,
) -> None:
    """Refit the last layer on images, real or generated, that are balanced over sub-labels found by clustering."""
    # Imported late, so that a server does not carry scikit-learn in its memory.
    from sufficio.repair.run import start_repair
    from sufficio.repair.sage_run import SagePlan

    rates = {
        "--lora-rate": lora_rate,
        "--token-rate": token_rate,
        "--fine-tune-rate": fine_tune_rate,
        "--guidance": guidance,
    }
    for flag, value in rates.items():
        if not 0 < value < math.inf:
            raise InvalidInputError(f"{flag} is {value:g}; give a number above 0")
    if checkpoint and not fine_tune:
        raise InvalidInputError("--checkpoint has the weights of the source that --fine-tune names; add that")
    if fine_tune and generator.lower() == _NONE:
        raise InvalidInputError("--fine-tune trains on real and generated images; name a --generator")
    with resumable(), start_repair(bundle, dataset, shared) as run:
        plan = SagePlan(
            run,
            embedder=None if embedder.lower() == _NONE else embedder,
            generator=None if generator.lower() == _NONE else generator,
            teaching=Teaching(lora_steps, lora_rank, lora_rate, token_rate, batch, shared.seed),
            sampling=SamplingOptions(training_images, validation_images, sampling_steps, guidance),
            tuning=FineTuneOptions(fine_tune, checkpoint, fine_tune_epochs, fine_tune_rate) if fine_tune else None,
        )
        costs = list(plan.costs())
        for line in plan.cost_lines(costs):
            say(line)
        found = None if estimate else plan.carry_out()
    if found:
        repair.print_findings(found, shared.report, as_json=as_json)
    elif as_json:
        print(json.dumps({"costs": [asdict(each) for each in costs]}, indent=2))
