"""`sufficio repair mid`."""

from typing import Annotated

import numpy as np
import typer

from sufficio.auditing.request import SearchDefaults
from sufficio.cli import auditors, repair, study
from sufficio.errors import InvalidInputError, needing
from sufficio.repair.options import DEFAULT_VQA_MODEL, MAX_CLUSTERS, Selection
from sufficio.runtime.backends import BackendChoice, BackendName
from sufficio.runtime.cpus import available_cpus
from sufficio.studies.compute import Compute, DeviceName, Dtype


def mid(
    bundle: repair.BundleArgument,
    dataset: repair.DatasetArgument,
    output: repair.OutputOption,
    select: Annotated[Selection, typer.Option(help="The logit band, or the smallest MPSs.")] = Selection.BAND,
    share: Annotated[float, typer.Option(help="The share of the training rows to select.")] = 0.2,
    clusters: Annotated[
        int | None, typer.Option(min=1, max=MAX_CLUSTERS, metavar="K", help="Default: by the rule.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="N|all", help="Which of --clusters, as the report numbers them.")
    ] = None,
    filter_labels: Annotated[
        bool, typer.Option("--filter-labels", help="Drop selected rows whose label a model disputes.")
    ] = False,
    question: Annotated[str | None, typer.Option(metavar="TEXT", help="The filter's. Default: 'Is this a {}?'")] = None,
    vqa_model: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The filter's. Default: {DEFAULT_VQA_MODEL}")
    ] = None,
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
    """Refit the last layer, guided by clusters of the images near the decision boundary or with the smallest MPS."""
    # Imported late, so that a server does not carry scikit-learn in its memory.
    from sufficio.cli.repair_run import started
    from sufficio.repair import suspects
    from sufficio.repair.describing import describe_mid
    from sufficio.repair.mid import repair_by_mid

    if not 0 < share <= 1:
        raise InvalidInputError(f"--share is {share:g}; give a share above 0 and up to 1, such as 0.2")
    if (question or vqa_model) and not filter_labels:
        raise InvalidInputError("--question and --vqa-model are for the filter; add --filter-labels")
    wanted, choice = _cluster(cluster, clusters), BackendChoice(backend or BackendName.CPU, threads or available_cpus())
    asked = SearchDefaults(budget, baseline, search).on(choice.name, width)
    source = repair.Source(bundle, dataset, label_column, group_column, split, held_out_split, test_split, choice)
    destination = repair.Destination(
        output, report, cache, asked, calibrate=not no_calibrate, force=force, as_json=as_json
    )
    with started(source, destination) as run:
        encoder, workspace, label_filter, disputed = run.encoder, run.workspace, None, None
        if filter_labels:
            with needing("cpu,export"):
                from sufficio.repair.label_filter import LabelFilter
            labels, compute = encoder.bundle.manifest.labels, Compute(device, dtype, choice.threads)
            label_filter = LabelFilter(vqa_model or DEFAULT_VQA_MODEL, question or "Is this a {}?", labels, compute)
        training = run.data.training
        standing, selected = encoder.head.standing(training.embeddings, training.classes), np.zeros(len(training), bool)
        if select is not Selection.MPS:
            selected |= suspects.in_band(standing.leads, training.classes, share)
        if select is not Selection.BAND:
            rows = {row.file: row for row in run.splits.rows}
            selected |= suspects.smallest(suspects.mps_areas(training, rows, encoder, asked, workspace), share)
        if label_filter:
            disputed, rows_selected = np.zeros_like(selected), np.flatnonzero(selected)
            disputed[selected] = label_filter.disputed(
                training.take(rows_selected), standing.rivals[selected], workspace
            )
        kept = np.arange(len(training)) if disputed is None else np.flatnonzero(~disputed)
        found = repair_by_mid(
            encoder.head,
            training.take(kept),
            selected[kept],
            run.rule,
            study.progress,
            count=clusters,
            cluster=wanted,
            seed=seed,
        )
        run.finish(describe_mid(found, encoder, training, select, selected, disputed, run.groups))


def _cluster(given: str | None, count: int | None) -> int | None:
    """0 for all."""
    if given is None or given.lower() == "all":
        return None if given is None else 0
    if count is None:
        raise InvalidInputError("a cluster's number depends on how many there are; add --clusters K, as in the report")
    if not given.isdecimal() or not 1 <= int(given[:9]) <= count:
        raise InvalidInputError(f"--cluster is {given!r}; give a number from 1 to {count}, or all")
    return int(given)
