"""`sufficio study compare`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sufficio.auditing.options import ModelOptions
from sufficio.cli import options
from sufficio.cli.flag_groups import with_flags
from sufficio.cli.long_runs import print_outcome, resumable
from sufficio.inputs.datasets import read_dataset
from sufficio.offline.runs import sample_of
from sufficio.progress import say
from sufficio.server.settings import flag_of
from sufficio.studies.compare.gate import GateThresholds

if TYPE_CHECKING:
    from sufficio.studies.compare.study import Comparison

# 1 is an error, and 2 a wrong use of the command.
_GATE_FAILED = 3


@with_flags(model_options=options.model_flags)
def compare(
    bundles: Annotated[
        list[Path],
        typer.Argument(metavar="BUNDLE...", help="The 2 to 8 bundles to compare, with the one in production first."),
    ],
    data: Annotated[Path, typer.Option(metavar="DATASET", help="The images, with labels if there are any.")],
    output: options.PageOption = Path("sufficio-compare.html"),
    as_json: options.JsonOption = False,
    label_column: options.LabelOption = None,
    split: options.SplitOption = None,
    limit: options.LimitOption = None,
    sensitivity: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="How many images to audit again under other search settings; 0 for none."
        ),
    ] = 20,
    min_accuracy: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Gate: a candidate's least accuracy.")
    ] = None,
    max_accuracy_drop: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Gate: the most that accuracy may fall; 0.01 is one point.")
    ] = None,
    max_changed: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Gate: the share of answers that may differ from the first bundle's."),
    ] = None,
    max_area_shift: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Gate: the most that MPS areas may shift; 0.25 is 1.25 times either way."),
    ] = None,
    max_skipped: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Gate: the share of images that may go unaudited. Default with any gate: 0."
        ),
    ] = None,
    cache: options.CacheOption = None,
    *,
    model_options: ModelOptions,
) -> None:
    """Compare models by the area and position of their MPSs. If a gate fails, the exit status is 3."""
    # Imported late: they need matplotlib and the `studies` extra.
    from sufficio.studies.compare.page import run_comparison

    thresholds = GateThresholds(min_accuracy, max_accuracy_drop, max_changed, max_area_shift, max_skipped)
    rows = sample_of(read_dataset(data, label_column=label_column, split=split), limit)
    with resumable():
        found = run_comparison(bundles, rows, model_options, thresholds, sensitivity, output, cache)
    print_outcome(output, _summary(found), as_json=as_json)
    for check in (check for check in found.checks if not check.passed):
        value = "cannot be measured" if check.value is None else f"is {check.value:.4g}"
        say(f"{check.candidate} fails {flag_of(check.rule)} {check.limit:g}: it {value}")
    if not found.passed:
        raise typer.Exit(_GATE_FAILED)


def _summary(found: "Comparison") -> Iterator[str]:
    for place, model in enumerate(found.models):
        parts = [f"geometric mean area {model.area.geometric_mean.value:.1%}" if model.area else "no areas"]
        parts += [f"accuracy {model.accuracy.value:.1%}"] if model.accuracy else []
        parts += [f"{model.changed.value:.1%} of answers changed"] if place else []
        yield f"{model.name}: {', '.join(parts)}"
    if found.friedman:
        yield f"Friedman's p for a difference in area, on {found.images_with_areas:,} images: {found.friedman.p:.2g}"
    if found.checks:
        yield f"The gate {'passes' if found.passed else 'fails'}."
