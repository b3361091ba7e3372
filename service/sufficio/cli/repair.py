"""`sufficio repair`: the options that its commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from sufficio.auditing.request import SearchDefaults
from sufficio.runtime.backends import BackendChoice

BundleArgument = Annotated[Path, typer.Argument(help="The model to repair. It is left as it is.")]
DatasetArgument = Annotated[Path, typer.Argument(help="Labelled images: a folder, a CSV or an exported log.")]
OutputOption = Annotated[Path, typer.Option("-o", "--output", metavar="NEW_BUNDLE", help="The repaired bundle.")]
ReportOption = Annotated[Path, typer.Option(metavar="FILE", help="The page. Its figures go beside it, as .json.")]
GroupOption = Annotated[str | None, typer.Option(metavar="NAME", help="Report by this column. No choice sees it.")]
SplitOption = Annotated[str | None, typer.Option(metavar="NAME", help="The rows to train on. Default: train.")]
HeldOutOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The rows to choose by. Default: validation, or a fifth of train.")
]
TestOption = Annotated[str | None, typer.Option(metavar="NAME", help="The rows to report on. Default: test.")]
CacheOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Embeddings and checkpoints. Default: .sufficio-repair beside -o.")
]
NoCalibrateOption = Annotated[bool, typer.Option("--no-calibrate", help="Store no reference in the new bundle.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Write the bundle even if the repair does not help.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**31, metavar="N", help="For clustering and generation.")]

DEFAULT_REPORT = Path("sufficio-repair.html")


@dataclass(frozen=True)
class Source:
    bundle: Path
    dataset: Path
    label_column: str | None
    group_column: str | None
    split: str | None
    held_out_split: str | None
    test_split: str | None
    choice: BackendChoice


@dataclass(frozen=True)
class Destination:
    """`search` is the one to calibrate for."""

    bundle: Path
    report: Path
    cache: Path | None
    search: SearchDefaults
    calibrate: bool
    force: bool
    as_json: bool
