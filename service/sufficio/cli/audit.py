"""`sufficio audit`."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from PIL import Image

from sufficio.audit.settings import MAX_BUDGET, Baseline, SearchMethod
from sufficio.auditing.auditor import Auditor
from sufficio.cli import auditors
from sufficio.cli.auditors import REQUESTS_AT_ONCE, AuditFunction, FileResult, ServerOption
from sufficio.cli.listing import AuditTable, json_line
from sufficio.errors import InvalidInputError, SufficioError
from sufficio.inputs.datasets import TABLE_SUFFIXES, Row, read_dataset
from sufficio.inputs.name_lists import read_region_names
from sufficio.offline.pictures import PictureWriter
from sufficio.offline.shards import ResultsFile, shard_indices
from sufficio.progress import say, with_progress
from sufficio_client._requests import AuditOptions


def audit(
    paths: Annotated[
        list[Path], typer.Argument(help="A bundle (not with --server), then images, folders or CSV files.")
    ],
    server: ServerOption = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the server's models.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each image.")] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Add the JSON to a file, and resume from it.")
    ] = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Take only share I of N, from 0.")] = None,
    masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each MPS as STEM.png.")] = None,
    overlays: Annotated[Path | None, typer.Option(metavar="DIR", help="Save a picture of each audit.")] = None,
    budget: Annotated[int | None, typer.Option(min=0, max=MAX_BUDGET, help="Most passes; 0 skips the search.")] = None,
    baseline: Annotated[Baseline | None, typer.Option(help="What replaces hidden pixels.")] = None,
    search: Annotated[SearchMethod | None, typer.Option(help="A preset, or reference, which takes minutes.")] = None,
    backend: auditors.BackendOption = None,
    width: auditors.WidthOption = None,
    top_k: Annotated[int | None, typer.Option(min=0, max=10**6, help="Classes to list in the JSON.")] = None,
    region_masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Label maps, named STEM.png.")] = None,
    region_names: Annotated[
        str, typer.Option(metavar="face|FILE", show_default=False, help="Names for their values.")
    ] = "grid",
    upright_masks: Annotated[
        bool, typer.Option("--upright-masks", help="The label maps were drawn after EXIF rotation.")
    ] = False,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Use only this split's rows.")] = None,
    source: Annotated[str | None, typer.Option(metavar="TAG", help="With --server: where the images are from.")] = None,
    unmonitored: Annotated[
        bool, typer.Option("--unmonitored", help="With --server: stay out of its drift statistics and its log.")
    ] = False,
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
        source=source,
        unmonitored=unmonitored,
    )
    if output or masks or overlays:
        options |= {"mode": "inline", "sample_rate": 1}
    with ExitStack() as stack:
        if server:
            auditors.refuse_local_options(backend, width)
            client = stack.enter_context(auditors.connect(server))
            auditor = auditors.remote_auditor(
                client, auditors.choose_model(auditors.list_models(client, server), model).name
            )
        else:
            loaded = Auditor.load(paths.pop(0), threads=threads, backend=backend or "cpu", width=width)
            auditor = auditors.local_auditor(loaded)
        rows = [row for path in paths for row in _rows(path, split)]
        if region_masks:
            rows = [replace(row, mask=region_masks / f"{row.file.stem}.png") for row in rows]
        indices: Sequence[int] = shard_indices(len(rows), shard)
        emit: Callable[[str], None] | None = partial(print, flush=True) if as_json else None
        if output:
            kept, everything = ResultsFile(output, _identity(auditor, options)), len(indices)
            indices, emit = kept.still_to_do(rows, indices), kept.add
            say(f"{output} already has {everything - len(indices):,} of {everything:,} audits")
        pictures = PictureWriter(rows, masks, overlays)
        at_once = (threads or REQUESTS_AT_ONCE) if server else 1
        results = auditors.audit_files(auditor, (rows[index] for index in indices), options, at_once)
        # On one screen, lines of JSON and a moving bar would garble each other.
        shown = with_progress(
            results, len(indices), "Auditing", shown=bool(output) or not (as_json and sys.stdout.isatty())
        )
        _report(shown, indices, pictures, emit)


def _rows(path: Path, split: str | None) -> list[Row]:
    is_dataset = split or path.suffix.lower() in TABLE_SUFFIXES or os.path.isdir(path)  # noqa: PTH112
    return read_dataset(path, split=split) if is_dataset else [Row(path)]


def _identity(auditor: AuditFunction, options: AuditOptions) -> tuple[str, str]:
    """Asked of the model itself, since a server's defaults and cap decide the search id."""
    picture = io.BytesIO()
    Image.new("L", (1, 1)).save(picture, "PNG")
    model = auditor(picture.getvalue(), options | {"unmonitored": True, "sample_rate": 0}).model
    return model.version, model.search_id


def _report(
    results: Iterable[FileResult], indices: Sequence[int], pictures: PictureWriter, emit: Callable[[str], None] | None
) -> None:
    table, failures = AuditTable(), []
    for result, index in zip(results, indices, strict=True):
        try:
            written = pictures.save(index, result.file, result.response) if result.response else {}
        except (SufficioError, OSError) as error:
            result, written = FileResult(result.file, error=f"cannot save its pictures: {error}"), {}
        if result.error:
            failures.append(f"{result.file}: {result.error}")
        if emit:
            emit(json_line(result, written))
        else:
            table.add(result)
    if not emit:
        table.print()
        for failure in failures:
            say(failure)
    if failures:
        say(f"{len(failures)} of {len(indices)} images failed")
        raise typer.Exit(1)
