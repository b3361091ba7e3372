"""`sufficio study`: what its commands share."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from sufficio.audit.settings import MAX_BUDGET, Baseline, SearchMethod
from sufficio.auditing.request import SearchDefaults
from sufficio.errors import InvalidInputError, SetupError
from sufficio.offline.cache import Cache
from sufficio.progress import say, with_progress
from sufficio.runtime.backends import BackendChoice, BackendName
from sufficio.runtime.cpus import available_cpus
from sufficio.studies.compute import DeviceName, Dtype
from sufficio.studies.subject import Skipped, Subject, open_subjects

OutputOption = Annotated[
    Path, typer.Option("-o", "--output", metavar="FILE", help="The page. Its figures go beside it, as .json.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
LabelOption = Annotated[str | None, typer.Option(metavar="NAME", help="The column with the true class.")]
SplitOption = Annotated[str | None, typer.Option(metavar="NAME", help="Use only this split's rows.")]
LimitOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Take a seeded sample of so many images.")]
CacheOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Keep what is measured here, for later studies to reuse.")
]
SearchOption = Annotated[SearchMethod | None, typer.Option(help="The preset.")]
BudgetOption = Annotated[int | None, typer.Option(min=0, max=MAX_BUDGET, help="Most passes for a search.")]
BaselineOption = Annotated[Baseline | None, typer.Option(help="What replaces pixels outside an MPS.")]
ThreadsOption = Annotated[int | None, typer.Option(min=1, help="CPU threads.")]
DeviceOption = Annotated[DeviceName, typer.Option(help="Where hub models run.")]
DtypeOption = Annotated[Dtype, typer.Option(help="Their precision. `auto` is bfloat16 where the hardware has it.")]

_FAILURES_SHOWN = 5


def load(
    bundles: Sequence[Path], search: SearchDefaults, backend: BackendName | None, width: int | None, threads: int | None
) -> list[Subject]:
    choice = BackendChoice(backend or BackendName.CPU, threads or available_cpus())
    return open_subjects(bundles, search.on(choice.name, width), choice)


def progress(items: Sequence[Any], description: str) -> Iterable[Any]:
    return with_progress(items, len(items), description)


def prepare_page(output: Path, flag: str) -> None:
    """Makes its folder, so that a bad path is refused before the work and not after it."""
    if output.is_dir() or output.suffix.lower() not in (".html", ".htm"):
        raise InvalidInputError(f"{flag} is {output}; name a file that ends in .html")
    if output.with_suffix(".json").is_dir():
        raise InvalidInputError(f"the figures go to {output.with_suffix('.json')}, which is a folder; change {flag}")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(f"cannot make the folder {output.parent}: {error.strerror}; change {flag}") from error


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # By name, since torch may not be installed.
        if type(error).__name__ != "OutOfMemoryError":
            raise
        raise SetupError(
            "the GPU is out of memory. A smaller --batch, where the command has one, goes on from here; otherwise "
            "free the GPU, or use --device cpu"
        ) from error


@contextmanager
def resuming(output: Path, kept: Path | None) -> Iterator[Cache]:
    """With no cache to keep, one lies beside the page until the study is done."""
    prepare_page(output, "-o")
    if kept and kept.resolve() in (output.resolve(), output.with_suffix(".json").resolve()):
        raise InvalidInputError(f"the study writes {kept} itself; name another file for --cache")
    file = kept or output.with_name(f".{output.name}.progress")
    is_new = not file.exists()
    with closing(Cache(file)) as cache:
        try:
            yield cache
        except InvalidInputError:
            if is_new and not (kept or cache.measured):
                file.unlink()
            raise
        except KeyboardInterrupt:
            say("Stopped. Repeat the command to go on from here.")
            raise
    if cache.reused:
        say(f"Reused {cache.reused:,} of {cache.reused + cache.measured:,} measurements.")
    if not kept:
        file.unlink()


def write(output: Path, page: str, figures: dict[str, Any], skipped: Skipped, *, as_json: bool) -> None:
    text = json.dumps(figures, indent=2, allow_nan=False)
    output.write_text(page, encoding="utf-8", errors="replace")
    output.with_suffix(".json").write_text(text + "\n")
    for failure in skipped.first[:_FAILURES_SHOWN]:
        say(f"Skipped {failure}")
    if skipped.count:
        say(f"Images that could not be studied: {skipped.count:,}.")
    say(f"Wrote {output} and {output.with_suffix('.json')}")
    if as_json:
        print(text)
