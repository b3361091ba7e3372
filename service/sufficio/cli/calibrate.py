"""`sufficio calibrate`."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from sufficio.audit.ranks import LEAST_ROWS
from sufficio.audit.reference import Reference
from sufficio.audit.risk import Risks
from sufficio.audit.settings import MAX_BUDGET, Baseline, SearchMethod, SearchSettings
from sufficio.auditing.auditor import Auditor
from sufficio.auditing.model import Model
from sufficio.auditing.request import SearchDefaults, search_settings
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.references import references_for, write_reference
from sufficio.calibration.examples import RECOMMENDED_IMAGES, Example
from sufficio.calibration.from_log import logged_examples
from sufficio.calibration.journal import Journal
from sufficio.cli import auditors
from sufficio.cli.calibration_audits import Calibrator
from sufficio.cli.windows import LogOption, SinceOption, SourceOption, UntilOption, parse_time
from sufficio.errors import BundleError, InvalidInputError
from sufficio.inputs.datasets import Row, class_indices, read_dataset
from sufficio.log.database import DEFAULT_LOG, LogDatabase
from sufficio.log.queries import Window, series_in
from sufficio.progress import printable
from sufficio.runtime.backends import BackendChoice, BackendName
from sufficio.runtime.cpus import available_cpus
from sufficio.server.messages import to_search_defaults
from sufficio_client._requests import AuditOptions

_BAND_SHARE = 0.1


def calibrate(
    bundle: Annotated[Path, typer.Argument(help="The bundle that gets the reference.")],
    dataset: Annotated[
        str | None, typer.Argument(help="Normal images: a folder or a CSV. Labels are optional.")
    ] = None,
    server: auditors.ServerOption = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name on the server or in the log.")
    ] = None,
    from_log: Annotated[bool, typer.Option("--from-log", help="Use logged traffic in place of a data set.")] = False,
    log: LogOption = DEFAULT_LOG,
    since: SinceOption = None,
    until: UntilOption = None,
    source: SourceOption = None,
    refit_risk: Annotated[
        bool, typer.Option("--refit-risk", help="With --from-log: feedback is a random sample.")
    ] = False,
    label_column: Annotated[str | None, typer.Option(metavar="NAME", help="The data set's label column.")] = None,
    no_labels: Annotated[bool, typer.Option("--no-labels", help="Pass over labels and folder names.")] = False,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Use only this split's rows.")] = None,
    budget: Annotated[int | None, typer.Option(min=0, max=MAX_BUDGET, help="As the server will have it.")] = None,
    baseline: Annotated[Baseline | None, typer.Option(help="As the server will have it.")] = None,
    search: Annotated[SearchMethod | None, typer.Option(help="As the server will have it.")] = None,
    backend: auditors.BackendOption = None,
    width: auditors.WidthOption = None,
    band_share: Annotated[
        float, typer.Option(min=0.001, max=0.5, help="The share of images in the band.")
    ] = _BAND_SHARE,
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads; with --server, requests at once.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Store a reference of normal traffic in a bundle, for percentiles, error risk and drift alerts."""
    choice = BackendChoice(backend or BackendName.CPU, threads or available_cpus())
    opened, asked = open_bundle(bundle), SearchDefaults(budget, baseline, search).on(choice.name, width)
    settings = search_settings(opened.manifest, asked)
    if from_log:
        if server or label_column or split:
            raise InvalidInputError("--server, --label-column and --split go with a data set, not with --from-log")
        database = LogDatabase.open(dataset or log)
        window = Window(parse_time(since), parse_time(until), model, opened.version, source=source)
        # Unless told, take the search that the servers really ran.
        live = [series for series in series_in(database, window) if series.monitored and asked == SearchDefaults()]
        search_id = max(live, key=lambda series: series.last).search_id if live else settings.search_id
        earlier = _earlier(opened, search_id)
        risks = earlier.risks if earlier else None
        # People label what they doubt, and a risk fitted on that would be far too high.
        names = opened.manifest.labels if refit_risk and not no_labels else ()
        examples, first, last = logged_examples(database, replace(window, search_id=search_id), names)
        origin = f"live traffic from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"
        _store(opened, examples, search_id, origin, band_share, risks, as_json)
        return
    if dataset is None or since or until or source:
        raise InvalidInputError(
            "give a data set of normal images, or --from-log, which --since, --until and --source need"
        )
    rows = read_dataset(Path(dataset), label_column=label_column, split=split)
    if len(rows) < LEAST_ROWS:
        raise InvalidInputError(
            f"{dataset} is too small, with {len(rows)} images; a reference needs at least {LEAST_ROWS}, and "
            f"{RECOMMENDED_IMAGES:,} are recommended"
        )
    try:
        labels = [None] * len(rows) if no_labels else class_indices(rows, opened.manifest.labels)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error}. To calibrate without labels, add --no-labels") from error
    with ExitStack() as stack:
        if server:
            auditors.refuse_local_options(backend, width)
            calibrator = _on_server(stack, server, model, opened, asked, threads)
        else:
            # With no references, so that a damaged one can be replaced.
            auditor = Auditor(Model(opened, {}, asked, choice))
            calibrator = _calibrator(auditors.local_auditor(auditor), "here", opened, settings, 1)
        journal = Journal(opened.folder, calibrator.search_id)
        examples = calibrator.examples(rows, labels, journal)
    _store(opened, examples, calibrator.search_id, Path(dataset).resolve().name, band_share, None, as_json)
    journal.discard()


def calibrate_new(
    bundle: Bundle,
    files: Sequence[Path],
    labels: Sequence[int],
    asked: SearchDefaults,
    choice: BackendChoice,
    work: Path,
) -> tuple[Reference, list[str]]:
    """For a bundle that is still being written, so the journal lies in `work`. Returns the cautions too."""
    from sufficio.calibration.evaluation import evaluate
    from sufficio.calibration.fitting import fit_reference
    from sufficio.calibration.summary import cautions

    settings, auditor = search_settings(bundle.manifest, asked), Auditor(Model(bundle, {}, asked, choice))
    calibrator = _calibrator(auditors.local_auditor(auditor), choice.name, bundle, settings, 1)
    examples = calibrator.examples([Row(file) for file in files], labels, Journal(work, settings.search_id))
    reference = fit_reference(examples, bundle.version, settings.search_id, "a repair's held-out rows", _BAND_SHARE)
    write_reference(bundle.folder, reference)
    return reference, list(cautions(reference, evaluate(examples, _BAND_SHARE), examples))


def _on_server(
    stack: ExitStack, server: str, name: str | None, bundle: Bundle, asked: SearchDefaults, at_once: int | None
) -> Calibrator:
    client = stack.enter_context(auditors.connect(server))
    models = auditors.list_models(client, server)
    same = [info for info in models if info.version == bundle.version and name in (None, info.name)]
    if not same:
        served = ", ".join(f"{info.name} (version {info.version})" for info in models)
        raise InvalidInputError(
            f"{bundle.name} has version {bundle.version}, and the server has {served}; serve this bundle"
        )
    info = next((info for info in same if info.name == bundle.name), same[0])
    settings = search_settings(bundle.manifest, to_search_defaults(info), asked.budget, asked.baseline, asked.search)
    audit = auditors.remote_auditor(client, info.name)
    return _calibrator(audit, "server", bundle, settings, at_once or auditors.REQUESTS_AT_ONCE)


def _calibrator(
    audit: auditors.AuditFunction, place: str, bundle: Bundle, settings: SearchSettings, at_once: int
) -> Calibrator:
    names = bundle.manifest.regions.names
    options = AuditOptions(
        budget=settings.budget, baseline=settings.baseline, search=settings.method, region_names=names
    )
    return Calibrator(audit, place, bundle.version, settings.search_id, options, at_once)


def _earlier(bundle: Bundle, search_id: str) -> Reference | None:
    with suppress(BundleError, KeyError):
        return references_for(bundle)[search_id].reference
    return None


def _store(
    bundle: Bundle,
    examples: Sequence[Example],
    search_id: str,
    origin: str,
    band_share: float,
    earlier_risks: Risks | None,
    as_json: bool,
) -> None:
    # Imported late, so that a server does not carry scikit-learn in its memory.
    from sufficio.calibration.evaluation import evaluate
    from sufficio.calibration.fitting import fit_reference
    from sufficio.calibration.summary import cautions, summary_fields, summary_lines

    reference = fit_reference(examples, bundle.version, search_id, printable(origin), band_share, earlier_risks)
    if reference.areas is None and (earlier := _earlier(bundle, search_id)) and earlier.areas:
        raise InvalidInputError(
            f"under {LEAST_ROWS} of these images have an MPS, so area could no longer be watched. "
            "The earlier reference is kept; use more images, or a longer window"
        )
    held_out = evaluate(examples, band_share)
    file = write_reference(bundle.folder, reference)
    notes = list(cautions(reference, held_out, examples))
    if as_json:
        print(json.dumps({"file": str(file), **summary_fields(reference, held_out), "notes": notes}))
        return
    print(printable(f"Calibrated {bundle.name} (version {bundle.version}, search {search_id}) on {origin}"))
    for line in (*summary_lines(reference, held_out), *(f"Note: {note}" for note in notes)):
        print(f"  {printable(line)}", flush=True)
