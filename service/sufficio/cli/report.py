"""`sufficio report`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter

import sufficio
from sufficio.cli import options
from sufficio.log.database import DEFAULT_LOG
from sufficio.progress import printable, say

_LISTED = 10


def report(
    log: options.LogOption = DEFAULT_LOG,
    model: options.ModelOption = None,
    version: options.VersionOption = None,
    source: options.SourceOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    images: options.ImagesOption = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The HTML page to write.")] = Path(
        "sufficio-report.html"
    ),
    as_json: Annotated[bool, typer.Option("--json", help="Print the incidents as JSON.")] = False,
) -> None:
    """Say what happened to each model's sources, and write an HTML page on it: by default, for the last 24 hours."""
    result = sufficio.report(
        log=log, model=model, version=version, source=source, since=since, until=until, images=images, output=output
    )
    if as_json:
        print(TypeAdapter(type(result)).dump_json(result, indent=2).decode())
        return
    # Standard output has only the line that scripts may read.
    for incident in result.incidents[:_LISTED]:
        say(f"{incident.model}: {incident.summary}")
    if (more := len(result.incidents) - _LISTED) > 0 or not result.incidents:
        say(f"The page has {more:,} more." if result.incidents else "No incident.")
    print(printable(f"Wrote {result.file}"))
