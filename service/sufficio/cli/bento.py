"""`sufficio bento`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sufficio.progress import printable
from sufficio.server.bento_project import write_project


def bento(
    bundles: Annotated[list[Path], typer.Argument(help="The bundles to serve.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The folder for the BentoML project.")
    ] = Path("sufficio-bento"),
    wheel: Annotated[Path | None, typer.Option(metavar="FILE", help="Sufficio's wheel, for a container.")] = None,
) -> None:
    """Save bundles in BentoML's model store, and write a project for `bentoml serve` and `bentoml build`."""
    tags = write_project(bundles, output, wheel)
    step = "bentoml build --containerize" if wheel else "bentoml serve"
    print(printable(f"Saved {', '.join(tags)}. Next: cd {shlex.quote(str(output))} && {step}"))
