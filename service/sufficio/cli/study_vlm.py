"""`sufficio study vlm`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from sufficio.cli import options
from sufficio.cli.long_runs import print_outcome, resumable
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import read_dataset
from sufficio.progress import say
from sufficio.runtime.cpus import available_cpus
from sufficio.studies.compute import ComputeOptions, DeviceName, Dtype
from sufficio.studies.vlm.method import DEFAULT_SWEEP, DEFAULT_THRESHOLD, Method, Target
from sufficio.studies.vlm.plan import make_plan
from sufficio.studies.vlm.questions import read_questions

_MOST_THRESHOLDS = 10


def vlm(
    model: Annotated[str, typer.Argument(help="A LLaVA or SmolVLM model: its name on the hub, or a folder.")],
    dataset: Annotated[Path, typer.Argument(help="A CSV, or a folder with labels.csv.")],
    group_column: Annotated[str, typer.Option(metavar="NAME", help="The column with each person's perceived group.")],
    concept: Annotated[
        list[str] | None, typer.Option(metavar='COLUMN="question"', help="A neutral question, and its yes/no column.")
    ] = None,
    sensitive: Annotated[
        list[str] | None, typer.Option(metavar='GROUP="question"', help="A question that is true of that group.")
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="A question to ask about each label, as in 'Is this person a {}?'"),
    ] = None,
    questions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file of concepts, sensitive questions and a template.")
    ] = None,
    output: options.PageOption = Path("sufficio-vlm.html"),
    as_json: options.JsonOption = False,
    label_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column with the labels that --template asks about.")
    ] = None,
    split: options.SplitOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only a sample of N images, balanced over the groups.")
    ] = None,
    target: Annotated[
        Target, typer.Option(help="The answer that image tokens are scored for: the model's, or the true one.")
    ] = Target.PREDICTED,
    layers: Annotated[
        str | None,
        typer.Option(
            metavar="18-21,25", help="The layers that score tokens, from 0. Default: 60% to 75% of the depth."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help=f"The score, from 0 to 1, above which a token is key. Default: {DEFAULT_THRESHOLD}"),
    ] = None,
    key_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Take the top N tokens as key, in place of --threshold.")
    ] = None,
    sweep: Annotated[
        str, typer.Option(metavar="X,Y|none", help="Other values of --threshold to report on.")
    ] = ",".join(map(str, DEFAULT_SWEEP)),
    device: options.DeviceOption = DeviceName.AUTO,
    dtype: options.DtypeOption = Dtype.AUTO,
    threads: options.ThreadsOption = None,
    cache: options.CacheOption = None,
) -> None:
    """Show whether a vision-language model's yes/no answers rest on what reveals a person's group."""
    if threshold is not None and key_tokens:
        raise InvalidInputError("--threshold and --key-tokens are two ways to choose key tokens; give one")
    cut = None if key_tokens else _threshold("--threshold", DEFAULT_THRESHOLD if threshold is None else threshold)
    method = Method(target, _layers(layers), cut, key_tokens, _sweep(sweep))
    asked = read_questions(questions, concept or (), sensitive or (), template)
    rows = read_dataset(dataset, label_column=label_column, split=split, group_column=group_column, keep_cells=True)
    plan = make_plan(rows, asked, group_column, limit)
    for group in plan.groups:
        say(f"The sensitive question for {group.name}: {group.sensitive}")
    # Imported late, so that a server does not carry matplotlib in its memory.
    from sufficio.studies.vlm.page import run_vlm_study

    with resumable():
        figures = run_vlm_study(
            model, plan, method, ComputeOptions(device, dtype, threads or available_cpus()), output, cache
        )
    print_outcome(output, _summary(figures), as_json=as_json)


def _threshold(flag: str, given: float | str) -> float:
    try:
        if 0 <= (value := float(given)) < 1:
            return value
    except ValueError:
        pass
    raise InvalidInputError(f"{flag} has {given!r}; a threshold is from 0 to under 1, such as 0.5")


def _sweep(text: str) -> tuple[float, ...]:
    found = () if text.lower() == "none" else tuple(sorted({_threshold("--sweep", part) for part in text.split(",")}))
    if len(found) > _MOST_THRESHOLDS:
        raise InvalidInputError(f"--sweep has {len(found)} thresholds, and the limit is {_MOST_THRESHOLDS}")
    return found


def _layers(text: str | None) -> tuple[int, ...]:
    found: set[int] = set()
    for part in () if text is None else text.split(","):
        span = re.fullmatch(r"\s*(\d{1,3})\s*(?:-\s*(\d{1,3})\s*)?", part)
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise InvalidInputError(f"--layers is {text!r}; give numbers or rising ranges, as in 18-21,25")
        found.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return tuple(sorted(found))


def _summary(figures: dict[str, Any]) -> Iterator[str]:
    def signed(found: dict[str, float]) -> str:
        return f"{found['value']:+z.2f} ({found['low']:+z.2f} to {found['high']:+z.2f})"

    first, *others = figures["compared"]
    yield f"On {figures['images']:,} images, {first} less {others[0] if len(others) == 1 else 'the other groups'}:"
    for each in figures["concepts"]:
        gap, fsd = each["intervals"]["accuracy_gap"], each["intervals"]["fsd"]
        parts = [f"accuracy gap {signed(gap)}"] if gap else []
        parts.append(f"no score, since {each['withheld']}" if each["withheld"] else f"FSD {signed(fsd)}")
        whose = "" if each["first_group"] == first else f", for {each['first_group']}"
        yield f"  {each['name']}{whose}: {', '.join(parts)}"
    if spearman := figures["correlation"]["key_tokens"]:
        yield f"Spearman's correlation of FSD with the accuracy gap: {signed(spearman)}"
