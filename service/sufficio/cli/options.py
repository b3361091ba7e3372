"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from sufficio.audit.settings import MAX_BUDGET, MAX_WIDTH, Baseline, SearchMethod
from sufficio.auditing.options import ModelOptions
from sufficio.runtime.backends import BackendName
from sufficio.studies.compute import DeviceName, Dtype

ServerOption = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Use a server; tls://HOST:PORT for TLS. See SUFFICIO_CLIENT_* in the docs."),
]
SearchOption = Annotated[
    SearchMethod | None,
    typer.Option(
        help="The search for the minimal sufficient pixel set (MPS): a preset, or reference, which takes minutes."
    ),
]
BudgetOption = Annotated[
    int | None, typer.Option(min=0, max=MAX_BUDGET, help="The most model passes in one MPS search; 0 for no search.")
]
BaselineOption = Annotated[Baseline | None, typer.Option(help="What replaces the pixels outside a mask.")]
BackendOption = Annotated[
    BackendName | None, typer.Option(help="The runtime for the model. Default: cpu. It never falls back to another.")
]
WidthOption = Annotated[
    int | None,
    typer.Option(min=1, max=MAX_WIDTH, help="Masks tried in each round of a search. Default: 1 on a CPU, 8 on a GPU."),
]
ThreadsOption = Annotated[int | None, typer.Option(min=1, help="CPU threads; against a server, requests at once.")]
DeviceOption = Annotated[
    DeviceName, typer.Option(help="The device for Hugging Face models. `auto` takes a GPU if there is one.")
]
DtypeOption = Annotated[
    Dtype, typer.Option(help="The precision of Hugging Face models. `auto` is bfloat16 where the hardware has it.")
]

LabelOption = Annotated[str | None, typer.Option(metavar="NAME", help="The data set's column with the true class.")]
SplitOption = Annotated[str | None, typer.Option(metavar="NAME", help="Use only this split of the data set.")]
LimitOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Use only a seeded sample of N images.")]
RegionNamesOption = Annotated[
    str, typer.Option(metavar="face|FILE", show_default=False, help="The region name for each value in the label maps.")
]
UprightOption = Annotated[bool, typer.Option("--upright-masks", help="The label maps were drawn after EXIF rotation.")]

JsonOption = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
PageOption = Annotated[
    Path,
    typer.Option("-o", "--output", metavar="FILE", help="The HTML page to write. Its figures go beside it, as .json."),
]
CacheOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Keep each image's measurements in this file, for later studies to reuse."),
]

LogOption = Annotated[
    str, typer.Option(envvar="SUFFICIO_LOG", metavar="URL", help="The audit log: a SQLite file or a postgresql:// URL.")
]
ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this model's audits.")]
VersionOption = Annotated[str | None, typer.Option(metavar="HASH", help="Only this model version's audits.")]
SourceOption = Annotated[str | None, typer.Option(metavar="TAG", help="Only audits with this source tag.")]
SinceOption = Annotated[
    str | None, typer.Option(metavar="T", help="Only audits since this time: 90m, 2d or 2026-12-25T14:00 (UTC).")
]
UntilOption = Annotated[
    str | None, typer.Option(metavar="T", help="Only audits until this time: 90m, 2d or 2026-12-25T14:00 (UTC).")
]
ImagesOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder with your own copies of the logged images.")
]


def model_flags(
    search: SearchOption = None,
    budget: BudgetOption = None,
    baseline: BaselineOption = None,
    backend: BackendOption = None,
    width: WidthOption = None,
    threads: ThreadsOption = None,
) -> ModelOptions:
    return ModelOptions(search, budget, baseline, backend, width, threads)
