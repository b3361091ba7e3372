"""`sufficio log feedback`, `sufficio log queue` and `sufficio log export`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from sufficio.cli import options
from sufficio.files import write_atomically
from sufficio.inputs.text_files import read_text
from sufficio.log.accuracy import FairCounts
from sufficio.log.database import DEFAULT_LOG, LogDatabase
from sufficio.log.export import WITHOUT_IMAGES, export_audits
from sufficio.log.images import NO_IMAGES_ADVICE
from sufficio.log.label_files import LabelFile, import_labels
from sufficio.log.label_studio import export_tasks, labelling_config
from sufficio.log.label_tally import Tally, tally_labels
from sufficio.log.labels import Chosen
from sufficio.log.queries import AuditQuery
from sufficio.log.times import parse_time
from sufficio.log.windows import only_model_of
from sufficio.progress import printable, say

_SOURCES_SHOWN = 20

log_app = typer.Typer(help="Import labels into the audit log, or export a part of it.", no_args_is_help=True)


@log_app.command()
def feedback(
    file: Annotated[
        Path, typer.Argument(help="A CSV with request_id and label, and optionally model; or Label Studio's export.")
    ],
    log: options.LogOption = DEFAULT_LOG,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model that the labels are for.")] = None,
    label_column: Annotated[str, typer.Option(metavar="NAME", help="The column with the true class.")] = "label",
    random: Annotated[
        bool, typer.Option("--random", help="The requests were drawn at random, so their labels measure accuracy.")
    ] = False,
) -> None:
    """Import true labels by request id, and print the measured accuracy."""
    database, chosen = LogDatabase.open(log), Chosen.RANDOM if random else None
    imported = import_labels(database, LabelFile(read_text(file), str(file), model, label_column, chosen))
    print(f"Stored {imported.labels:,} labels.")
    if imported.blank:
        say(f"Passed over {imported.blank:,} rows with no label.")
    if imported.conflicting:
        say(f"Passed over {imported.conflicting:,} tasks whose annotators disagree; settle them and import again.")
    if imported.unmatched:
        say(f"{len(imported.unmatched):,} match no audit yet, such as {imported.unmatched[0]!r}; they are kept.")
    for (name, version), tally in sorted(tally_labels(database).items()):
        for line in _describe(tally):
            print(printable(f"{name} ({version}){line}"))


def _describe(tally: Tally) -> Iterator[str]:
    """Accuracy is given for each source, since one may have far more than its share of the labels."""
    fair = {source: counts.fair() for source, counts in tally.by_source.items()}
    measured = sorted((source for source in fair if fair[source].labelled), key=lambda s: (-fair[s].labelled, s))
    whole = FairCounts.total(fair.values())
    if len(measured) > 1:
        yield f": {whole.right / whole.labelled:.1%} right ({whole.right:,} of {whole.labelled:,}), in these sources"
    for source in measured[:_SOURCES_SHOWN]:
        each, counts = fair[source], tally.by_source[source]
        low, high = each.bounds()
        line = f": {each.right / each.labelled:.1%} right ({each.right:,} of {each.labelled:,})"
        line += f", between {low:.0%} and {high:.0%}"
        if counts.is_complete_check:
            line += ", from {:%Y-%m-%d %H:%M} to {:%Y-%m-%d %H:%M} UTC".format(*tally.spans[source])
        if counts.estimated and not each.other:
            line += f"; their risks said {counts.estimated_right / counts.estimated:.1%}"
        yield f", source {source}{line}" if source else line
    if len(measured) > _SOURCES_SHOWN:
        yield f": {len(measured) - _SOURCES_SHOWN:,} more sources have fewer labels"
    if other := whole.other:
        agreeing = tally.right - whole.right
        yield (
            f": {other:,} labels were not drawn at random, so how many match ({agreeing:,} of {other:,}) "
            "says nothing of the rest. If they were, import them with --random"
        )


@log_app.command()
def queue(
    source: Annotated[str, typer.Option(metavar="TAG", help="The source to draw from. '' is requests with none.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The tasks to write.")] = Path(
        "tasks.json"
    ),
    log: options.LogOption = DEFAULT_LOG,
    model: options.ModelOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most pictures.")] = 100,
) -> None:
    """Write a random sample of a source's pictures as Label Studio's tasks, and its labelling interface beside them."""
    database, interface = LogDatabase.open(log), output.with_name(f"{output.stem}-interface.xml")
    window = AuditQuery(parse_time(since), parse_time(until), model, source=source)
    window, classes = only_model_of(database, window)
    tasks = export_tasks(database, window, limit)
    write_atomically(interface, labelling_config(classes).encode())
    write_atomically(output, tasks)
    print(printable(f"Wrote {len(json.loads(tasks)):,} tasks to {output}, and the labelling interface to {interface}."))
    say("Label them in Label Studio, in order. Export them as JSON, and give that file to `sufficio log feedback`.")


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
