"""`sufficio repair sage`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sufficio.auditing.request import SearchDefaults
from sufficio.cli import auditors, repair, study
from sufficio.errors import InvalidInputError
from sufficio.progress import say
from sufficio.repair.generation.settings import DEFAULT_GENERATOR, Sampling, Teaching, Tuning
from sufficio.repair.options import DEFAULT_EMBEDDER
from sufficio.runtime.backends import BackendChoice, BackendName
from sufficio.runtime.cpus import available_cpus
from sufficio.studies.compute import Compute, DeviceName, Dtype

_NONE = "none"
_MOST_IMAGES = 1_000_000


def sage(
    bundle: repair.BundleArgument,
    dataset: repair.DatasetArgument,
    output: repair.OutputOption,
    embedder: Annotated[
        str, typer.Option(metavar="NAME|none", help="The hub model that finds sub-labels.")
    ] = DEFAULT_EMBEDDER,
    generator: Annotated[
        str, typer.Option(metavar="NAME|none", help="A diffusers pipeline. `none` needs no GPU.")
    ] = DEFAULT_GENERATOR,
    estimate: Annotated[bool, typer.Option("--estimate", help="Print the expected cost, and stop.")] = False,
    lora_steps: Annotated[
        int, typer.Option(min=1, metavar="N", help="Steps of teaching the generator.")
    ] = Teaching.steps,
    lora_rank: Annotated[int, typer.Option(min=1, max=1024, metavar="N")] = Teaching.rank,
    lora_rate: Annotated[float, typer.Option(metavar="X", help="The LoRA's learning rate.")] = Teaching.learning_rate,
    token_rate: Annotated[float, typer.Option(metavar="X", help="The new tokens'.")] = Teaching.token_learning_rate,
    batch: Annotated[
        int, typer.Option(min=1, max=1024, metavar="N", help="The generator's images at once.")
    ] = Teaching.batch,
    training_images: Annotated[
        int, typer.Option(min=1, max=_MOST_IMAGES, metavar="N", help="To generate.")
    ] = Sampling.training_images,
    validation_images: Annotated[
        int, typer.Option(min=1, max=_MOST_IMAGES, metavar="N", help="To generate.")
    ] = Sampling.validation_images,
    sampling_steps: Annotated[int, typer.Option(min=2, max=500, metavar="N", help="For each image.")] = Sampling.steps,
    guidance: Annotated[float, typer.Option(metavar="X", help="The guidance scale.")] = Sampling.guidance,
    fine_tune: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Also tune the bundle's torch source.")
    ] = None,
    checkpoint: Annotated[Path | None, typer.Option(metavar="FILE", help="That source's weights.")] = None,
    fine_tune_epochs: Annotated[int, typer.Option(min=1, metavar="N")] = Tuning.epochs,
    fine_tune_rate: Annotated[float, typer.Option(metavar="X")] = Tuning.learning_rate,
    report: repair.ReportOption = repair.DEFAULT_REPORT,
    as_json: study.JsonOption = False,
    label_column: study.LabelOption = None,
    group_column: repair.GroupOption = None,
    split: repair.SplitOption = None,
    held_out_split: repair.HeldOutOption = None,
    test_split: repair.TestOption = None,
    no_calibrate: repair.NoCalibrateOption = False,
    force: repair.ForceOption = False,
    seed: repair.SeedOption = 0,
    cache: repair.CacheOption = None,
    search: study.SearchOption = None,
    budget: study.BudgetOption = None,
    baseline: study.BaselineOption = None,
    backend: auditors.BackendOption = None,
    width: auditors.WidthOption = None,
    device: study.DeviceOption = DeviceName.AUTO,
    dtype: study.DtypeOption = Dtype.AUTO,
    threads: study.ThreadsOption = None,
) -> None:
    """Refit the last layer on images, real or generated, that are balanced over sub-labels found by clustering."""
    # Imported late, so that a server does not carry scikit-learn in its memory.
    from sufficio.cli.repair_run import started
    from sufficio.cli.repair_sage_run import SagePlan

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
    choice = BackendChoice(backend or BackendName.CPU, threads or available_cpus())
    asked = SearchDefaults(budget, baseline, search).on(choice.name, width)
    source = repair.Source(bundle, dataset, label_column, group_column, split, held_out_split, test_split, choice)
    destination = repair.Destination(
        output, report, cache, asked, calibrate=not no_calibrate, force=force, as_json=as_json
    )
    with started(source, destination) as run:
        plan = SagePlan(
            run,
            embedder=None if embedder.lower() == _NONE else embedder,
            generator=None if generator.lower() == _NONE else generator,
            teaching=Teaching(lora_steps, lora_rank, lora_rate, token_rate, batch, seed),
            sampling=Sampling(training_images, validation_images, sampling_steps, guidance),
            tuning=Tuning(fine_tune, checkpoint, fine_tune_epochs, fine_tune_rate) if fine_tune else None,
            compute=Compute(device, dtype, choice.threads),
        )
        costs = list(plan.costs())
        for line in plan.cost_lines(costs):
            say(line)
        if not estimate:
            run.finish(plan.carry_out())
        elif as_json:
            print(json.dumps({"costs": [asdict(each) for each in costs]}, indent=2))
