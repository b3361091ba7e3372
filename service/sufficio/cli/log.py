"""`sufficio log feedback` and `sufficio log export`."""

from pathlib import Path
from typing import Annotated

import sqlalchemy as sql
import typer

from sufficio.cli import windows
from sufficio.errors import InvalidInputError
from sufficio.log.database import DEFAULT_LOG, LogDatabase
from sufficio.log.export import WITHOUT_IMAGES, export_audits
from sufficio.log.images import NO_IMAGES_ADVICE
from sufficio.log.label_import import import_labels
from sufficio.log.labels import tally_labels, true_class
from sufficio.log.queries import Condition, Window, class_names
from sufficio.log.schema import audits
from sufficio.log.schema import feedback as given
from sufficio.progress import printable, say, with_progress

log_app = typer.Typer(help="Import labels into the audit log, or export a part of it.", no_args_is_help=True)


@log_app.command()
def feedback(
    file: Annotated[Path, typer.Argument(help="A CSV with request_id and label, and optionally model.")],
    log: windows.LogOption = DEFAULT_LOG,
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
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="A new folder.")] = Path(
        "sufficio-export"
    ),
    log: windows.LogOption = DEFAULT_LOG,
    model: windows.ModelOption = None,
    version: windows.VersionOption = None,
    source: windows.SourceOption = None,
    since: windows.SinceOption = None,
    until: windows.UntilOption = None,
    predicted: Annotated[str | None, typer.Option("--class", metavar="NAME", help="Only this predicted class.")] = None,
    flagged: Annotated[bool, typer.Option("--flagged", help="Only predictions inside the band.")] = False,
    labelled: Annotated[bool, typer.Option("--labelled", help="Only audits that have a label.")] = False,
    min_risk: Annotated[float | None, typer.Option(min=0, max=1, help="Only error risks from this up.")] = None,
    min_percentile: Annotated[float | None, typer.Option(min=0, max=100, help="Only areas from this up.")] = None,
    max_percentile: Annotated[float | None, typer.Option(min=0, max=100, help="Only areas up to this.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**12, help="Only the newest so many.")] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Your own copies of the images.")] = None,
) -> None:
    """Write a part of the log as a data set: images, and labels.csv."""
    database = LogDatabase.open(log)
    conditions = Window(
        windows.parse_time(since), windows.parse_time(until), model, version, source=source
    ).conditions()
    conditions += [audits.c.flagged] if flagged else []
    conditions += [given.c.label.is_not(None)] if labelled else []
    conditions += [audits.c.error_risk >= min_risk] if min_risk is not None else []
    conditions += [audits.c.percentile >= min_percentile] if min_percentile is not None else []
    conditions += [audits.c.percentile <= max_percentile] if max_percentile is not None else []
    conditions += [_is_predicted(database, predicted)] if predicted else []
    done = export_audits(
        database, conditions, limit, images, output, lambda files: with_progress(files, len(files), "Finding images")
    )
    print(
        printable(f"Wrote {output}: {done.with_images:,} audits with their images, {done.labelled:,} of them labelled.")
    )
    if done.without_images:
        say(f"{done.without_images:,} with no image are in {output / WITHOUT_IMAGES}; {NO_IMAGES_ADVICE}.")
    if not done.with_images:
        raise typer.Exit(1)


def _is_predicted(database: LogDatabase, label: str) -> Condition:
    indices = {key: true_class(label, names) for key, names in class_names(database).items()}
    each = [
        (audits.c.model == model) & (audits.c.version == version) & (audits.c.class_index == index)
        for (model, version), index in indices.items()
        if index is not None
    ]
    if not each:
        raise InvalidInputError(f"no model in the log has exactly one class {label!r}; give a class's name or index")
    return sql.or_(*each)
