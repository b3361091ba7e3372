"""`sufficio calibrate`."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import sufficio
from sufficio.audit.settings import MAX_BUDGET, Baseline
from sufficio.auditing.options import DEFAULT_MAX_BUDGET
from sufficio.calibration.examples import DEFAULT_BAND_SHARE
from sufficio.cli import options
from sufficio.log.database import DEFAULT_LOG


class _BaselineChoice(StrEnum):
    AUTO = "auto"
    ZERO, MEAN, BLUR, NOISE, RIVAL = Baseline


def calibrate(
    bundle: Annotated[Path, typer.Argument(help="The bundle that gets the reference.")],
    dataset: Annotated[
        str | None, typer.Argument(help="Normal images: a folder or a CSV. Labels are optional.")
    ] = None,
    server: options.ServerOption = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name on the server or in the log.")
    ] = None,
    from_log: Annotated[bool, typer.Option("--from-log", help="Use logged traffic in place of a data set.")] = False,
    log: options.LogOption = DEFAULT_LOG,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    source: options.SourceOption = None,
    only_source: Annotated[
        bool, typer.Option("--only-source", help="With --from-log and --source: renew that source's normal alone.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="With --from-log: take a window that seems harmful.")] = False,
    refit_risk: Annotated[
        bool,
        typer.Option(
            "--refit-risk",
            help="With --from-log: also fit the error risk to the feedback, which must be a random sample.",
        ),
    ] = False,
    label_column: options.LabelOption = None,
    source_column: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The column that names each image's camera. Default: source, if there is one."
        ),
    ] = None,
    no_labels: Annotated[
        bool, typer.Option("--no-labels", help="Ignore the data set's labels and folder names.")
    ] = False,
    split: options.SplitOption = None,
    budget: options.BudgetOption = None,
    baseline: Annotated[
        _BaselineChoice | None,
        typer.Option(help="What replaces hidden pixels. Default: auto the first time, and then the bundle's own."),
    ] = None,
    new_backgrounds: Annotated[
        bool, typer.Option("--new-backgrounds", help="Replace the rival baseline's backgrounds from this data set.")
    ] = False,
    no_backgrounds: Annotated[
        bool, typer.Option("--no-backgrounds", help="Keep none of your images in the bundle, and so do without rival.")
    ] = False,
    search: options.SearchOption = None,
    backend: options.BackendOption = None,
    width: options.WidthOption = None,
    max_budget: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=MAX_BUDGET,
            envvar="SUFFICIO_MAX_BUDGET",
            help=f"The server's cap on budgets. Default: {DEFAULT_MAX_BUDGET}.",
        ),
    ] = None,
    band_share: Annotated[
        float, typer.Option(min=0.001, max=0.5, help="The share of images to flag as in the near-zero logit band.")
    ] = DEFAULT_BAND_SHARE,
    threads: options.ThreadsOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Store a reference of normal traffic in a bundle, for percentiles, error risk and drift alerts.

    Give the flags of the search, from --budget to --max-budget, as the server will have them.
    """
    result = sufficio.calibrate(**{name: value for name, value in locals().items() if name != "as_json"})
    figures = {name: value for name, value in asdict(result).items() if name != "summary"}
    print(json.dumps(figures, default=str) if as_json else result.summary, flush=True)
