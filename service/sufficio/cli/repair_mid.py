"""`sufficio repair mid`."""

from typing import Annotated

import typer

from sufficio.cli import options, repair
from sufficio.cli.flag_groups import with_flags
from sufficio.cli.long_runs import resumable
from sufficio.errors import InvalidInputError
from sufficio.repair.options import (
    DEFAULT_QUESTION,
    DEFAULT_VQA_MODEL,
    MAX_CLUSTERS,
    MidOptions,
    RepairOptions,
    RowSelection,
)


@with_flags(shared=repair.repair_flags)
def mid(
    bundle: repair.BundleArgument,
    dataset: repair.DatasetArgument,
    select: Annotated[
        RowSelection,
        typer.Option(
            help="The rows to cluster: those in the near-zero logit band, those with the smallest MPS, or both."
        ),
    ] = RowSelection.BAND,
    share: Annotated[float, typer.Option(help="The share of the training rows to select.")] = 0.2,
    clusters: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_CLUSTERS, metavar="K", help="How many clusters. Default: what scores best on held-out rows."
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="N|all", help="The cluster to weight up, as the report numbers them. A number needs --clusters."
        ),
    ] = None,
    filter_labels: Annotated[
        bool, typer.Option("--filter-labels", help="Drop selected rows whose label a model disputes.")
    ] = False,
    question: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help=f"What --filter-labels asks about each image. Default: {DEFAULT_QUESTION!r}"),
    ] = None,
    vqa_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The hub model that --filter-labels asks. Default: {DEFAULT_VQA_MODEL}"),
    ] = None,
    as_json: options.JsonOption = False,
    *,
    shared: RepairOptions,
) -> None:
    """Refit the last layer, guided by clusters of the images near the decision boundary or with the smallest MPS."""
    # Imported late, so that a server does not carry scikit-learn in its memory.
    from sufficio.repair.mid_run import run_mid

    wanted = MidOptions(select, share, clusters, _cluster(cluster, clusters), filter_labels, question, vqa_model)
    with resumable():
        found = run_mid(bundle, dataset, shared, wanted)
    repair.print_findings(found, shared.report, as_json=as_json)


def _cluster(given: str | None, count: int | None) -> int | None:
    """Reads --cluster: a number, 0 for all clusters, or None to let the repair choose."""
    if given is None or given.lower() == "all":
        return None if given is None else 0
    if count is None:
        raise InvalidInputError("a cluster's number depends on how many there are; add --clusters K, as in the report")
    if not given.isdecimal() or not 1 <= int(given[:9]) <= count:
        raise InvalidInputError(f"--cluster is {given!r}; give a number from 1 to {count}, or all")
    return int(given)
