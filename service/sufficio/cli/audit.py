"""`sufficio audit`."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from sufficio.audit.settings import MAX_BUDGET, Baseline, SearchMethod
from sufficio.cli.auditors import FileResult, audit_files, local_auditor, remote_auditor
from sufficio.cli.listing import AuditTable, json_line
from sufficio.cli.pictures import PictureWriter
from sufficio.cli.terminal import say, with_progress
from sufficio.errors import InvalidInputError, SufficioError
from sufficio.inputs.datasets import TABLE_SUFFIXES, Row, read_dataset
from sufficio.inputs.name_lists import read_region_names
from sufficio_client import Client
from sufficio_client._requests import AuditOptions

_REQUESTS_AT_ONCE = 4


def audit(
    paths: Annotated[
        list[Path], typer.Argument(help="A bundle (not with --server), then images, folders or CSV files.")
    ],
    server: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use a server, not a bundle.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the server's models.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each image.")] = False,
    masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each MPS as STEM.png.")] = None,
    overlays: Annotated[Path | None, typer.Option(metavar="DIR", help="Save a picture of each audit.")] = None,
    budget: Annotated[int | None, typer.Option(min=0, max=MAX_BUDGET, help="Most passes; 0 skips the search.")] = None,
    baseline: Annotated[Baseline | None, typer.Option(help="What replaces hidden pixels.")] = None,
    search: Annotated[SearchMethod | None, typer.Option(help="The reference search takes minutes.")] = None,
    top_k: Annotated[int | None, typer.Option(min=0, max=10**6, help="Classes to list in the JSON.")] = None,
    region_masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Label maps, named STEM.png.")] = None,
    region_names: Annotated[
        str, typer.Option(metavar="face|FILE", show_default=False, help="Names for their values.")
    ] = "grid",
    upright_masks: Annotated[
        bool, typer.Option("--upright-masks", help="The label maps were drawn after EXIF rotation.")
    ] = False,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Use only this split's rows.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads; with --server, requests at once.")] = None,
) -> None:
    """Audit images, with a bundle or against a server."""
    if not server and (len(paths) < 2 or model):
        raise InvalidInputError("give a bundle and then images, or --server HOST:PORT [--model NAME] and images")
    options = AuditOptions(
        budget=budget,
        baseline=baseline,
        search=search,
        top_k=top_k,
        region_names=read_region_names(region_names),
        region_mask_upright=upright_masks,
        return_mask=bool(masks or overlays),
        return_heat_map=bool(overlays),
    )
    with ExitStack() as stack:
        if server:
            auditor = remote_auditor(stack.enter_context(Client(server)), server, model)
        else:
            auditor = local_auditor(paths.pop(0), threads)
        rows = [row for path in paths for row in _rows(path, split)]
        if region_masks:
            rows = [replace(row, mask=region_masks / f"{row.file.stem}.png") for row in rows]
        results = audit_files(auditor, rows, options, (threads or _REQUESTS_AT_ONCE) if server else 1)
        _report(results, rows, PictureWriter(rows, masks, overlays), as_json=as_json)


def _rows(path: Path, split: str | None) -> list[Row]:
    is_dataset = split or path.suffix.lower() in TABLE_SUFFIXES or os.path.isdir(path)  # noqa: PTH112
    return read_dataset(path, split=split) if is_dataset else [Row(path)]


def _report(results: Iterable[FileResult], rows: Sequence[Row], pictures: PictureWriter, *, as_json: bool) -> None:
    table, failures = AuditTable(), []
    # On one screen, lines of JSON and a moving bar would garble each other.
    show_bar = not (as_json and sys.stdout.isatty())
    for index, result in enumerate(with_progress(results, len(rows), "Auditing", shown=show_bar)):
        try:
            written = pictures.save(index, result.file, result.response) if result.response else {}
        except (SufficioError, OSError) as error:
            result, written = FileResult(result.file, error=f"cannot save its pictures: {error}"), {}
        if result.error:
            failures.append(f"{result.file}: {result.error}")
        if as_json:
            print(json_line(result, written), flush=True)
        else:
            table.add(result)
    if not as_json:
        table.print()
    for failure in () if as_json else failures:
        say(failure)
    if failures:
        say(f"{len(failures)} of {len(rows)} images failed")
        raise typer.Exit(1)
