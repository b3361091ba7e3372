"""`sufficio report`."""

from pathlib import Path
from typing import Annotated

import typer

import sufficio
from sufficio.cli import options
from sufficio.log.database import DEFAULT_LOG
from sufficio.progress import printable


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
) -> None:
    """Write an HTML page on a window of the audit log: by default, its last 24 hours of traffic."""
    print(printable(f"Wrote {sufficio.report(**locals()).file}"))
