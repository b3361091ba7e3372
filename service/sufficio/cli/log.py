"""`sufficio log feedback` and `sufficio log export`."""

from pathlib import Path
from typing import Annotated

import typer

from sufficio.cli import options
from sufficio.log.database import DEFAULT_LOG, LogDatabase
from sufficio.log.export import WITHOUT_IMAGES, export_audits
from sufficio.log.images import NO_IMAGES_ADVICE
from sufficio.log.label_import import import_labels
from sufficio.log.labels import tally_labels
from sufficio.log.queries import AuditQuery
from sufficio.log.times import parse_time
from sufficio.progress import printable, say

log_app = typer.Typer(help="Import labels into the audit log, or export a part of it.", no_args_is_help=True)


@log_app.command()
def feedback(
    file: Annotated[Path, typer.Argument(help="A CSV with request_id and label, and optionally model.")],
    log: options.LogOption = DEFAULT_LOG,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model that the labels are for.")] = None,
    label_column: Annotated[str, typer.Option(metavar="NAME", help="The column with the true class.")] = "label",
) -> None:
    """Import true labels by request id, and print the measured accuracy."""
    database = LogDatabase.open(log)
    imported = import_labels(database, file, model, label_column)
    print(f"Stored {imported.labels:,} labels.")
    if imported.blank:
        say(f"Passed over {imported.blank:,} rows with no label.")
    if imported.unmatched:
        say(f"{len(imported.unmatched):,} match no audit yet, such as {imported.unmatched[0]!r}; they are kept.")
    for (name, version), tally in sorted(tally_labels(database).items()):
        line = f"{name} ({version}): {tally.right / tally.labelled:.1%} right ({tally.right:,} of {tally.labelled:,})"
        estimate = f"; their risks said {tally.estimated_right / tally.estimated:.1%}" if tally.estimated else ""
        print(printable(line + estimate))


@log_app.command()
def export(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The new folder to write.")] = Path(
        "sufficio-export"
    ),
    log: options.LogOption = DEFAULT_LOG,
    model: options.ModelOption = None,
    version: options.VersionOption = None,
    source: options.SourceOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    predicted: Annotated[str | None, typer.Option("--class", metavar="NAME", help="Only this predicted class.")] = None,
    flagged: Annotated[bool, typer.Option("--flagged", help="Only predictions in the near-zero logit band.")] = False,
    labelled: Annotated[bool, typer.Option("--labelled", help="Only audits that have a label.")] = False,
    min_risk: Annotated[
        float | None, typer.Option(min=0, max=1, help="Only audits with at least this error risk.")
    ] = None,
    min_percentile: Annotated[
        float | None, typer.Option(min=0, max=100, help="Only audits whose MPS area is at or above this percentile.")
    ] = None,
    max_percentile: Annotated[
        float | None, typer.Option(min=0, max=100, help="Only audits whose MPS area is at or below this percentile.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**12, help="Only this many audits, the newest.")] = None,
    images: options.ImagesOption = None,
) -> None:
    """Write a part of the log as a data set: images, and labels.csv."""
    query = AuditQuery(
        parse_time(since),
        parse_time(until),
        model,
        version,
        source,
        predicted=predicted,
        flagged=flagged or None,
        labelled=labelled or None,
        min_risk=min_risk,
        min_percentile=min_percentile,
        max_percentile=max_percentile,
    )
    done = export_audits(LogDatabase.open(log), query, limit, images, output)
    print(
        printable(f"Wrote {output}: {done.with_images:,} audits with their images, {done.labelled:,} of them labelled.")
    )
    if done.without_images:
        say(f"{done.without_images:,} with no image are in {output / WITHOUT_IMAGES}; {NO_IMAGES_ADVICE}.")
    if not done.with_images:
        raise typer.Exit(1)
