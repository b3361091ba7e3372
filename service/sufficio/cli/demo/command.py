"""The command, which runs one of two demos."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sufficio.cli.demo.factory import show_factory
from sufficio.cli.demo.photos import show_photos


def demo(
    photos: Annotated[
        Path | None, typer.Argument(help="Your own folder of photos, to audit with ResNet-18 instead.")
    ] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to work in.")] = Path("sufficio-demo"),
    quick: Annotated[bool, typer.Option("--quick", help="Stop after the first audits.")] = False,
    console: Annotated[
        bool | None,
        typer.Option(help="End in the console, until Ctrl-C. Default: only in a terminal.", show_default=False),
    ] = None,
) -> None:
    """Serve a small model to five cameras, blur one, and open the console on that incident."""
    if photos:
        show_photos(photos, output)
    else:
        show_factory(output, quick=quick, stays_open=sys.stdout.isatty() if console is None else console)
