"""`sufficio.calibrate`: stores a reference of normal traffic in a bundle."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from sufficio.audit.multi_label import Truth
from sufficio.audit.ranks import LEAST_ROWS
from sufficio.audit.settings import MAX_BUDGET, Baseline, baseline_in
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions, check_range
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.references import REFERENCES_FOLDER, without_proxy_hash
from sufficio.calibration.examples import DEFAULT_BAND_SHARE, RECOMMENDED_IMAGES
from sufficio.calibration.from_dataset import audited_examples
from sufficio.calibration.from_log import logged_examples, logged_name, refuse_harmful, search_with_normals
from sufficio.calibration.input_readings import read_inputs
from sufficio.calibration.search_setup import AUTO, BaselinePlan, SearchSetup
from sufficio.calibration.storing import CalibrationResult, store_reference
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, read_dataset
from sufficio.inputs.truths import truths_of
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, series_in
from sufficio.log.times import parse_time
from sufficio.offline.cache import MeasurementCache
from sufficio.offline.server_auditor import ServerAuditor
from sufficio.progress import say
from sufficio.runtime.early_layers import write_early_layers


def calibrate(
    bundle: str | os.PathLike[str],
    dataset: str | os.PathLike[str] | None = None,
    *,
    server: str | None = None,
    model: str | None = None,
    from_log: bool = False,
    log: str | os.PathLike[str] | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    source: str | None = None,
    only_source: bool = False,
    force: bool = False,
    refit_risk: bool = False,
    label_column: str | None = None,
    source_column: str | None = None,
    no_labels: bool = False,
    split: str | None = None,
    budget: int | None = None,
    baseline: str | None = None,
    new_backgrounds: bool = False,
    no_backgrounds: bool = False,
    search: str | None = None,
    backend: str | None = None,
    width: int | None = None,
    max_budget: int | None = None,
    band_share: float = DEFAULT_BAND_SHARE,
    threads: int | None = None,
) -> CalibrationResult:
    """Stores a reference in a bundle, as `sufficio calibrate` does. See `docs/monitoring.md`."""
    check_range("band_share", band_share, 0.001, 0.5)
    if (server or from_log) and (baseline == AUTO or new_backgrounds or no_backgrounds):
        raise InvalidInputError(
            "--server and --from-log take the search that the server runs; to choose a baseline or backgrounds, "
            "calibrate on a data set without them"
        )
    if only_source and not (from_log and source is not None):
        raise InvalidInputError("--only-source renews one source's normal, so it needs --from-log and --source NAME")
    opened = open_bundle(bundle, with_backgrounds=not (new_backgrounds or no_backgrounds))
    options = ModelOptions(search, budget, baseline, backend, width, threads).capped_as_by_a_server(max_budget)
    if from_log:
        if server or label_column or source_column or split:
            raise InvalidInputError(
                "--server, --source-column, --label-column and --split go with a data set, not with --from-log"
            )
        search_id = options.search_settings(opened).search_id
        with closing(LogDatabase.open(dataset or log)) as database:
            name = model or logged_name(database, opened)
            window = AuditQuery(parse_time(since), parse_time(until), name, opened.version, source, monitored=True)
            ran = [series.search_id for series in sorted(series_in(database, window), key=lambda series: series.last)]
            if any(each is not None for each in (search, budget, baseline, backend, width, max_budget)):
                ran = [each for each in ran if each in (search_id, without_proxy_hash(search_id))]
            # A reference for backgrounds that have since been replaced could never be used.
            backgrounds = opened.backgrounds.hash if opened.backgrounds else None
            ran = [
                each for each in ran if baseline_in(each) is not Baseline.RIVAL or each.split("-")[-1] == backgrounds
            ]
            # Of the searches that the servers really ran, the latest.
            search_id = ran[-1] if ran else search_id
            # People label what they doubt, and a risk fitted on that would be far too high.
            classes = opened.manifest.classes if refit_risk and not no_labels else None
            if only_source:
                search_id = search_with_normals(opened, search_id)
            examples, origin = logged_examples(
                database, replace(window, search_id=search_id), classes, any_search=only_source
            )
            if not force:
                refuse_harmful(database, window)
        write_early_layers(opened)
        return store_reference(opened, examples, search_id, origin, band_share, source=source, only_source=only_source)

    if dataset is None or since or until or source:
        raise InvalidInputError(
            "give a data set of normal images, or --from-log, which --since, --until and --source need"
        )
    rows, labels = _labelled_rows(Path(dataset), opened, label_column, source_column, split, no_labels=no_labels)
    origin = Path(dataset).resolve().name
    if server:
        with closing(ServerAuditor(server, model, options, opened)) as auditor:
            search_id = auditor.identity.search_id
            with _progress(opened, search_id) as cache:
                examples, skipped = audited_examples(auditor, opened, rows, labels, cache)
                # A server gives no early layers, so this machine's CPU works them out.
                write_early_layers(opened)
                local = LoadedModel(opened, ModelOptions(budget=0, baseline=Baseline.ZERO), with_references=False)
                readings = read_inputs(local, examples, cache)
                return store_reference(
                    opened, examples, search_id, origin, band_share, readings=readings, skipped=skipped.count
                )

    plan = BaselinePlan.of(opened, baseline, new_backgrounds=new_backgrounds, no_backgrounds=no_backgrounds)
    options = replace(options, baseline=Baseline.ZERO if plan.baseline in (None, Baseline.RIVAL) else plan.baseline)
    _say_if_capped(opened, options)
    write_early_layers(opened)
    # With no references, so that a damaged one can be replaced.
    loaded = LoadedModel(opened, options, with_references=False)
    with _progress(opened, loaded.identity.search_id) as cache:
        return calibrate_locally(loaded, plan, rows, labels, cache, origin, band_share)


def calibrate_locally(
    model: LoadedModel,
    plan: BaselinePlan,
    rows: Sequence[Row],
    labels: Sequence[Truth | None],
    cache: MeasurementCache,
    origin: str,
    band_share: float = DEFAULT_BAND_SHARE,
) -> CalibrationResult:
    """Settles the baseline, audits the rows in this process, and stores the outcome in the model's bundle."""
    setup, bundle = SearchSetup.of(model, plan, rows, cache), model.bundle
    examples, skipped = audited_examples(setup.model, bundle, rows, labels, cache, setup.survey)
    search_id, readings = setup.model.identity.search_id, read_inputs(model, examples, cache)
    return store_reference(
        bundle, examples, search_id, origin, band_share, readings=readings, skipped=skipped.count, setup=setup
    )


@contextmanager
def _progress(bundle: Bundle, search_id: str) -> Iterator[MeasurementCache]:
    """The cache through which an interrupted calibration resumes. It is deleted on success."""
    file = bundle.folder / REFERENCES_FOLDER / f".{search_id}.progress"
    with closing(MeasurementCache(file, "Delete it, or calibrate a writable copy of the bundle")) as cache:
        yield cache
    file.unlink(missing_ok=True)


def _say_if_capped(bundle: Bundle, options: ModelOptions) -> None:
    if (wanted := replace(options, max_budget=MAX_BUDGET).search_settings(bundle).budget) > options.max_budget:
        say(
            f"The budget is lowered from {wanted:,} to {options.max_budget:,}, as a server lowers it. "
            "If yours has another --max-budget, give that here too."
        )


def _labelled_rows(
    dataset: Path,
    bundle: Bundle,
    label_column: str | None,
    source_column: str | None,
    split: str | None,
    *,
    no_labels: bool,
) -> tuple[list[Row], Sequence[Truth | None]]:
    keep_cells = bundle.manifest.multi_label
    rows = read_dataset(
        dataset, label_column=label_column, split=split, source_column=source_column, keep_cells=keep_cells
    )
    if len(rows) < LEAST_ROWS:
        raise InvalidInputError(
            f"{dataset} is too small, with {len(rows)} images; a reference needs at least {LEAST_ROWS}, and "
            f"{RECOMMENDED_IMAGES:,} are recommended"
        )
    try:
        return rows, [None] * len(rows) if no_labels else truths_of(rows, bundle.manifest.classes)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error}. To calibrate without labels, add --no-labels") from error
