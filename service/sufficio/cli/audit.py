"""`sufficio audit`."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import Baseline, SearchMode
from sufficio.auditing.blank_warning import BLANK_FIX, blank_warning
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import DEFAULT_TOP_K, AuditRequest
from sufficio.bundle.reading import open_bundle
from sufficio.cli import options
from sufficio.cli.flag_groups import with_flags
from sufficio.cli.listing import AuditTable, json_line
from sufficio.cli.local_paths import local_path
from sufficio.errors import InvalidInputError, SufficioError
from sufficio.inputs.datasets import TABLE_SUFFIXES, Row, read_dataset
from sufficio.inputs.name_lists import read_region_names
from sufficio.offline.phrases import short_label
from sufficio.offline.pictures import PictureWriter
from sufficio.offline.runs import FileResult, audit_files
from sufficio.offline.server_auditor import ServerAuditor
from sufficio.offline.shards import ResultsFile, shard_indices
from sufficio.progress import say, track
from sufficio.stores.bundles import local_bundle


@with_flags(model_options=options.model_flags)
def audit(
    paths: Annotated[
        list[str], typer.Argument(help="A bundle or its URL (not with --server), then images, folders or CSV files.")
    ],
    server: options.ServerOption = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --server: the model to use, if it has several.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each image.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Append the JSON lines to this file. A rerun resumes from it."
        ),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Audit only every Nth image, starting at the Ith. I counts from 0."),
    ] = None,
    masks: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each minimal sufficient pixel set (MPS) as DIR/STEM.png.")
    ] = None,
    overlays: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a picture of each audit as DIR/STEM.png.")
    ] = None,
    evidence: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Save what the model passed as DIR/STEM.png, and with nothing kept as STEM-background.png.",
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="LABEL", help="For a multi-label model: the label to explain, on or off.")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(min=0, max=10**6, help="How many of the likeliest classes the JSON lists.")
    ] = None,
    region_masks: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder with each image's label map of regions, as STEM.png.")
    ] = None,
    region_names: options.RegionNamesOption = "grid",
    upright_masks: options.UprightOption = False,
    split: options.SplitOption = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="TAG", help="With --server: a tag for its log and report, such as a camera's name."),
    ] = None,
    unmonitored: Annotated[
        bool, typer.Option("--unmonitored", help="With --server: stay out of its drift statistics and its log.")
    ] = False,
    *,
    model_options: ModelOptions,
) -> None:
    """Audit images, with a bundle or against a server."""
    if not server and (len(paths) < 2 or model):
        raise InvalidInputError("give a bundle and then images, or --server HOST:PORT [--model NAME] and images")
    inputs = [local_path(each) for each in (paths if server else paths[1:])]
    keeps_masks = bool(output or masks or overlays or evidence)
    each_request = AuditRequest(
        image=b"",
        top_k=DEFAULT_TOP_K if top_k is None else top_k,
        region_names=read_region_names(region_names) or (),
        region_mask_upright=upright_masks,
        source=source or "",
        mode=SearchMode.INLINE if keeps_masks else None,
        sample_rate=1 if keeps_masks else None,
        unmonitored=unmonitored,
        return_mask=bool(masks or overlays),
        return_heat_map=bool(overlays),
        return_evidence=bool(overlays or evidence),
        target=target,
    )
    with (
        closing(ServerAuditor(server, model, model_options))
        if server
        else nullcontext(LoadedModel(open_bundle(local_bundle(paths[0])), model_options))
    ) as auditor:
        rows = [row for path in inputs for row in _rows(path, split)]
        warning = _check_model(auditor, target) if isinstance(auditor, LoadedModel) else None
        if region_masks:
            rows = [replace(row, mask=region_masks / f"{row.file.stem}.png") for row in rows]
        indices: Sequence[int] = shard_indices(len(rows), shard)
        emit: Callable[[str], None] | None = partial(print, flush=True) if as_json else None
        if output:
            kept, everything = ResultsFile(output, auditor.identity, target), len(indices)
            indices, emit = kept.still_to_do(rows, indices), kept.add
            say(f"{output} already has {everything - len(indices):,} of {everything:,} audits")
        pictures = PictureWriter(rows, masks, overlays, evidence)
        results = audit_files(auditor, (rows[index] for index in indices), each_request)
        # On one screen, lines of JSON and a moving bar would garble each other.
        shown = track(results, "Auditing", len(indices), bar=bool(output) or not (as_json and sys.stdout.isatty()))
        _report(shown, indices, pictures, emit, warning, target)


def _check_model(model: LoadedModel, target: str | None) -> str | None:
    """Refuses a target that the model lacks, and returns a warning if the zero baseline does not suit it."""
    model.label_index(target)
    search, statuses = model.default_search, model.reference.reference.class_statuses if model.reference else {}
    is_shown_to_work = statuses and not any(MpsStatus.BASELINE_SUFFICES in counts for counts in statuses.values())
    if not search.budget or search.baseline is not Baseline.ZERO or is_shown_to_work:
        return None
    return blank_warning(model.classifier)


def _rows(path: Path, split: str | None) -> list[Row]:
    is_dataset = split or path.suffix.lower() in TABLE_SUFFIXES or os.path.isdir(path)  # noqa: PTH112
    return read_dataset(path, split=split) if is_dataset else [Row(path)]


def _report(
    results: Iterable[FileResult],
    indices: Sequence[int],
    pictures: PictureWriter,
    emit: Callable[[str], None] | None,
    warning: str | None,
    target: str | None,
) -> None:
    table, failures = AuditTable(), []
    for result, index in zip(results, indices, strict=True):
        try:
            written = pictures.save(index, result.file, result.audit) if result.audit else {}
        except (SufficioError, OSError) as error:
            result, written = FileResult(result.file, error=f"cannot save its pictures: {error}"), {}
        if not warning and result.audit and result.audit.mps.status is MpsStatus.BASELINE_SUFFICES:
            baseline, answer = result.audit.mps.baseline, short_label(result.audit.explained.label)
            warning = f"the bare {baseline} baseline gives {answer!r}, so some images have no MPS. {BLANK_FIX}"
        if result.error:
            failures.append(f"{result.file}: {result.error}")
        if emit:
            emit(json_line(result, written | ({"target": target} if target else {})))
        else:
            table.add(result)
    if not emit:
        table.print()
        for failure in failures:
            say(failure)
    if warning:
        say(f"Warning: {warning}")
    if failures:
        say(f"{len(failures)} of {len(indices)} images failed")
        raise typer.Exit(1)
