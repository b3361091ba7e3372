"""The command, which runs one of two demos."""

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
) -> None:
    """Serve a small model to five cameras, blur one, and see which alarms rise."""
    if photos:
        show_photos(photos, output)
    else:
        show_factory(output, quick=quick)
