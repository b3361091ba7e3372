"""`sufficio repair refit`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sufficio.auditing.options import ModelOptions
from sufficio.cli import options, repair
from sufficio.cli.flag_groups import with_flags
from sufficio.cli.long_runs import resumable
from sufficio.progress import printable
from sufficio.repair.options import RefitOptions

if TYPE_CHECKING:
    from sufficio.repair.refit_run import RefitFindings


@with_flags(model=options.model_flags)
def refit(
    bundle: repair.BundleArgument,
    dataset: Annotated[Path, typer.Argument(help="The new labelled images: an exported log, a folder or a CSV.")],
    *,
    home: Annotated[Path, typer.Option(metavar="DATASET", help="Labelled images on which the model must stay good.")],
    output: repair.OutputOption,
    label_column: options.LabelOption = None,
    source_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that names each image's camera. Default: source.")
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The home split to fit on. Default: train.")] = None,
    held_out_split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The home split to judge on, beside test. Default: validation.")
    ] = None,
    no_calibrate: repair.NoCalibrateOption = False,
    force: repair.ForceOption = False,
    cache: repair.CacheOption = None,
    as_json: options.JsonOption = False,
    model: ModelOptions,
) -> None:
    """Refit the last layer to inputs that have changed, from a few new labels and the old rows."""
    # Imported late, so that a server does not carry scikit-learn in its memory.
    from sufficio.repair.refit_run import run_refit

    splits, search = (split, held_out_split, None), model.capped_as_by_a_server()
    wanted = RefitOptions(output, cache, label_column, source_column, splits, no_calibrate, force, search)
    with resumable():
        found = run_refit(bundle, dataset, home, wanted)
    print(json.dumps(found.figures()) if as_json else "\n".join(map(printable, _summary(found))), flush=True)
    if not found.bundle:
        repair.exit_unwritten()


def _summary(found: "RefitFindings") -> Iterator[str]:
    yield "Accuracy on images that the refit was not fitted on, with 95% intervals:"
    yield f"  {'':<7} {'Images':>7}  {'Before':<21}{'After':<21}Change, in points"
    for name, each in (("New", found.adapted.new), ("Home", found.adapted.home), ("Control", found.adapted.control)):
        if each is None:
            continue
        before, after = (
            f"{share.value:.0%} ({share.low:.0%} to {share.high:.0%})" for share in (each.before, each.after)
        )
        value, low, high = (f"{100 * number:+.1f}" for number in vars(each.change).values())
        yield f"  {name:<7} {each.images:>7,}  {before:<21}{after:<21}{value} ({low} to {high})"
    yield from (f"Note: {note}" for note in found.notes)
    if found.refusal:
        yield found.refusal
    if found.bundle:
        state = f"calibrated for {found.calibration.search_id}" if found.calibration else "not calibrated"
        yield f"Wrote {found.bundle.folder} (version {found.bundle.version}, {state}). Next, try it on live traffic:"
        yield f"  {found.next_command}"
