"""`sufficio report`."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from sufficio.cli import windows
from sufficio.errors import InvalidInputError
from sufficio.log.database import DEFAULT_LOG, LogDatabase
from sufficio.log.queries import Window, series_in
from sufficio.progress import printable, with_progress

_DEFAULT_SPAN = timedelta(hours=24)


def report(
    log: windows.LogOption = DEFAULT_LOG,
    model: windows.ModelOption = None,
    version: windows.VersionOption = None,
    source: windows.SourceOption = None,
    since: windows.SinceOption = None,
    until: windows.UntilOption = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Your own copies of the images.")] = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The page.")] = Path(
        "sufficio-report.html"
    ),
) -> None:
    """Write an HTML page on a window of the audit log: by default, its last 24 hours of traffic."""
    # Imported late, so that a server does not carry matplotlib in its memory.
    from sufficio.reporting.page import render_report

    database = LogDatabase.open(log)
    if output.is_dir() or (database.file and output.resolve() == database.file.resolve()):
        raise InvalidInputError(f"{output} is a folder or the log itself; name an HTML file")
    window = Window(windows.parse_time(since), windows.parse_time(until), model, version, source=source)
    if since is None and (found := series_in(database, window)):
        window = replace(window, since=max(series.last for series in found) - _DEFAULT_SPAN)
    page = render_report(database, window, images, lambda files: with_progress(files, len(files), "Finding images"))
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(page, encoding="utf-8", errors="replace")
    print(printable(f"Wrote {output}"))
