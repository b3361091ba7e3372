"""`sufficio.calibrate`: stores a reference of normal traffic in a bundle."""

import os
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from sufficio.audit.ranks import LEAST_ROWS
from sufficio.audit.settings import MAX_BUDGET
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions, check_range
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.references import REFERENCES_FOLDER, without_proxy_hash
from sufficio.calibration.examples import DEFAULT_BAND_SHARE, RECOMMENDED_IMAGES
from sufficio.calibration.from_dataset import audited_examples
from sufficio.calibration.from_log import logged_examples, logged_name
from sufficio.calibration.storing import CalibrationResult, store_reference
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row, class_indices, read_dataset
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, series_in
from sufficio.log.times import parse_time
from sufficio.offline.cache import MeasurementCache
from sufficio.offline.server_auditor import ServerAuditor
from sufficio.progress import say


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
    refit_risk: bool = False,
    label_column: str | None = None,
    no_labels: bool = False,
    split: str | None = None,
    budget: int | None = None,
    baseline: str | None = None,
    search: str | None = None,
    backend: str | None = None,
    width: int | None = None,
    max_budget: int | None = None,
    band_share: float = DEFAULT_BAND_SHARE,
    threads: int | None = None,
) -> CalibrationResult:
    """Stores a reference in a bundle, as `sufficio calibrate` does. See `docs/monitoring.md`."""
    check_range("band_share", band_share, 0.001, 0.5)
    opened = open_bundle(bundle)
    options = ModelOptions(search, budget, baseline, backend, width, threads).capped_as_by_a_server(max_budget)
    search_id = options.search_settings(opened).search_id
    if from_log:
        if server or label_column or split:
            raise InvalidInputError("--server, --label-column and --split go with a data set, not with --from-log")
        with closing(LogDatabase.open(dataset or log)) as database:
            name = model or logged_name(database, opened)
            window = AuditQuery(parse_time(since), parse_time(until), name, opened.version, source, monitored=True)
            ran = [series.search_id for series in sorted(series_in(database, window), key=lambda series: series.last)]
            if any(each is not None for each in (search, budget, baseline, backend, width, max_budget)):
                ran = [each for each in ran if each in (search_id, without_proxy_hash(search_id))]
            # Of the searches that the servers really ran, the latest.
            search_id = ran[-1] if ran else search_id
            # People label what they doubt, and a risk fitted on that would be far too high.
            names = opened.manifest.labels if refit_risk and not no_labels else ()
            examples, origin = logged_examples(database, replace(window, search_id=search_id), names)
        return store_reference(opened, examples, search_id, origin, band_share, keep_risk=True)

    if dataset is None or since or until or source:
        raise InvalidInputError(
            "give a data set of normal images, or --from-log, which --since, --until and --source need"
        )
    rows, labels = _labelled_rows(Path(dataset), opened, label_column, split, no_labels=no_labels)
    if not server:
        _say_if_capped(opened, options)
    with (
        closing(ServerAuditor(server, model, options, opened))
        if server
        # With no references, so that a damaged one can be replaced.
        else nullcontext(LoadedModel(opened, options, with_references=False))
    ) as auditor:
        search_id = auditor.identity.search_id
        progress = opened.folder / REFERENCES_FOLDER / f".{search_id}.progress"
        with closing(MeasurementCache(progress, "Delete it, or calibrate a writable copy of the bundle")) as cache:
            examples, skipped = audited_examples(auditor, opened, rows, labels, cache)
    result = store_reference(
        opened, examples, search_id, Path(dataset).resolve().name, band_share, skipped=skipped.count
    )
    progress.unlink(missing_ok=True)
    return result


def _say_if_capped(bundle: Bundle, options: ModelOptions) -> None:
    if (wanted := replace(options, max_budget=MAX_BUDGET).search_settings(bundle).budget) > options.max_budget:
        say(
            f"The budget is lowered from {wanted:,} to {options.max_budget:,}, as a server lowers it. "
            "If yours has another --max-budget, give that here too."
        )


def _labelled_rows(
    dataset: Path, bundle: Bundle, label_column: str | None, split: str | None, *, no_labels: bool
) -> tuple[list[Row], Sequence[int | None]]:
    rows = read_dataset(dataset, label_column=label_column, split=split)
    if len(rows) < LEAST_ROWS:
        raise InvalidInputError(
            f"{dataset} is too small, with {len(rows)} images; a reference needs at least {LEAST_ROWS}, and "
            f"{RECOMMENDED_IMAGES:,} are recommended"
        )
    try:
        return rows, [None] * len(rows) if no_labels else class_indices(rows, bundle.manifest.labels)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error}. To calibrate without labels, add --no-labels") from error
