"""`sufficio repair`: the options that its commands share, and how they print the outcome."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from sufficio.auditing.options import ModelOptions
from sufficio.bundle.names import short_name
from sufficio.cli import options
from sufficio.cli.flag_groups import with_flags
from sufficio.cli.long_runs import print_outcome
from sufficio.progress import say
from sufficio.repair.options import LEAST_GAIN, RepairOptions
from sufficio.studies.compute import ComputeOptions, DeviceName, Dtype

if TYPE_CHECKING:
    from sufficio.repair.findings import RepairFindings

BundleArgument = Annotated[Path, typer.Argument(help="The bundle to repair. It is left as it is.")]
DatasetArgument = Annotated[Path, typer.Argument(help="Labelled images: a folder, a CSV or an exported log.")]
OutputOption = Annotated[
    Path, typer.Option("-o", "--output", metavar="NEW_BUNDLE", help="The folder for the repaired bundle.")
]
NoCalibrateOption = Annotated[bool, typer.Option("--no-calibrate", help="Store no reference in the new bundle.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Write the bundle even if the repair does not help.")]
CacheOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder for embeddings and checkpoints. Default: .sufficio-repair beside -o."),
]

_DOES_NOT_HELP, _GROUPS_SHOWN = 3, 12


@with_flags(model=options.model_flags)
def repair_flags(
    *,
    output: OutputOption,
    report: Annotated[
        Path, typer.Option(metavar="FILE", help="The HTML report to write. Its figures go beside it, as .json.")
    ] = Path("sufficio-repair.html"),
    label_column: options.LabelOption = None,
    group_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Report accuracy by this column's groups. The repair never sees it."),
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The split to train on. Default: train.")] = None,
    held_out_split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The split that chooses the head. Default: validation, or a fifth of train."),
    ] = None,
    test_split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split to report on. Default: test.")
    ] = None,
    no_calibrate: NoCalibrateOption = False,
    force: ForceOption = False,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31, metavar="N", help="The random seed for clustering and generation.")
    ] = 0,
    cache: CacheOption = None,
    device: options.DeviceOption = DeviceName.AUTO,
    dtype: options.DtypeOption = Dtype.AUTO,
    model: ModelOptions,
) -> RepairOptions:
    compute, splits = ComputeOptions(device, dtype, model.backend_choice.threads), (split, held_out_split, test_split)
    search = model.capped_as_by_a_server()
    return RepairOptions(
        output, report, cache, label_column, group_column, splits, no_calibrate, force, seed, search, compute
    )


def print_findings(found: "RepairFindings", page: Path, *, as_json: bool) -> None:
    print_outcome(page, _summary(found), as_json=as_json)
    if not found.new:
        exit_unwritten()


def exit_unwritten() -> NoReturn:
    say("No bundle was written. Add --force to write it all the same.")
    raise typer.Exit(_DOES_NOT_HELP)


def _summary(found: "RepairFindings") -> Iterator[str]:
    chosen, gain = found.attempt.chosen, found.gain
    yield (
        f"The repair {'helps' if gain.helps else 'does not help'} by the rule (a score for the worst and the average "
        f"held-out class × cluster): {found.before.score:.3f} -> {chosen.metrics.score:.3f}, from {chosen.rows}."
    )
    yield (
        f"On rows that did not choose it, it gains {gain.mean:.3f} and costs {max(gain.cost, 0):.3f} in accuracy. "
        f"The rule takes a gain of {LEAST_GAIN} over the cost."
    )
    yield from _accuracies(found)
    yield from (f"Note: {note}" for note in found.notes)
    if found.new:
        state = f"calibrated for {found.calibration['search_id']}" if found.calibration else "not calibrated"
        yield f"Wrote {found.new.folder} (version {found.new.version}, {state})"


def _accuracies(found: "RepairFindings") -> Iterator[str]:
    accuracies, cells = found.accuracies, found.accuracies.groups
    by = f"class and {found.group_column}" if accuracies.by_group else "class"
    yield f"Accuracy on the {'test' if len(found.data.test) else 'held-out'} images by {by}, with 95% intervals:"
    if len(cells) > _GROUPS_SHOWN:
        weakest = sorted(accuracies.large_groups or accuracies.by_group, key=lambda each: each.after.value)
        cells = weakest[:_GROUPS_SHOWN]
    names = [", ".join(filter(None, (short_name(each.label or ""), each.group)))[:40] for each in cells] + ["all"]
    for name, each in zip(names, [*cells, accuracies.overall], strict=True):
        before, after = (
            f"{share.value:4.0%} ({share.low:.0%} to {share.high:.0%})" for share in (each.before, each.after)
        )
        yield f"  {name:<{max(map(len, names))}} {each.images:>7,}  {before:<19} -> {after}"
    if len(accuracies.groups) > _GROUPS_SHOWN:
        shown = "Those are the weakest after the repair. " if cells else ""
        yield f"  {shown}The JSON has all {len(accuracies.groups):,}."
