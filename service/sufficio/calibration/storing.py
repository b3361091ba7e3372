"""Fits a reference to a calibration's examples, stores it in the bundle, and says what it is worth."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sufficio.audit.ranks import LEAST_ROWS
from sufficio.audit.settings import baseline_in
from sufficio.bundle.reading import Bundle
from sufficio.bundle.references import references_for, without_proxy_hash, write_reference
from sufficio.bundle.restoring import restore_command
from sufficio.calibration.class_figures import ClassFigures, class_figures, class_lines
from sufficio.calibration.evaluation import HeldOut, evaluate
from sufficio.calibration.examples import DEFAULT_BAND_SHARE, Example
from sufficio.calibration.fitting import fit_reference
from sufficio.calibration.input_readings import InputReadings
from sufficio.calibration.search_setup import SearchSetup
from sufficio.calibration.source_reference import with_source_renewed, with_sources
from sufficio.calibration.summary import cautions, source_cautions, summary_lines
from sufficio.errors import BundleError, InvalidInputError
from sufficio.progress import printable
from sufficio.text import source_name


@dataclass(frozen=True)
class CalibrationResult:
    """The reference that was stored in `file`, with the figures of `sufficio calibrate --json`.

    `held_out` is None without enough labels. `skipped` counts the images that could not be audited, and `summary` is
    the text that the command prints. `sources` has the images of each source that has a normal of its own, and
    `replaced` the id of the earlier reference, which is kept.
    """

    file: Path
    model_version: str
    search_id: str
    baseline: str | None
    images: int
    band_width: float
    band_rate: float
    estimated_accuracy: float | None
    median_area: float | None
    held_out: HeldOut | None
    classes: tuple[ClassFigures, ...]
    notes: tuple[str, ...]
    skipped: int
    summary: str = field(repr=False)
    sources: Mapping[str, int] = field(default_factory=dict)
    replaced: str | None = None


def store_reference(
    bundle: Bundle,
    examples: Sequence[Example],
    search_id: str,
    origin: str,
    band_share: float = DEFAULT_BAND_SHARE,
    *,
    readings: InputReadings | None = None,
    source: str | None = None,
    only_source: bool = False,
    skipped: int = 0,
    setup: SearchSetup | None = None,
) -> CalibrationResult:
    """Examples from the log have no `readings`, and what needs images or labels then stays as it was.

    They may all be of one `source`. With `only_source`, nothing but its own normal changes.
    """
    replaced = None
    # A damaged reference must not stand in the way of its replacement.
    with suppress(BundleError, KeyError):
        stored = references_for(bundle)
        replaced = stored.get(search_id) or stored[without_proxy_hash(search_id)]
    earlier = replaced.reference if replaced else None
    if only_source:
        reference = with_source_renewed(earlier, examples, source or "", printable(origin))
    else:
        risks = earlier.risks if earlier and not readings else None
        reference = fit_reference(examples, bundle.version, search_id, printable(origin), band_share, risks)
        reference = with_sources(reference, examples, readings, earlier, of_one_source=source is not None)
    if reference.areas is None and earlier and earlier.areas:
        raise InvalidInputError(
            f"under {LEAST_ROWS} of these images have an MPS, so area could no longer be watched. "
            "The earlier reference is kept; use more images, or a longer window"
        )
    held_out = evaluate(examples, band_share, reference.areas)
    classes = class_figures(examples, bundle.manifest)
    notes = (*(setup.notes if setup else ()), *cautions(reference, held_out, examples))
    notes += tuple(source_cautions(reference, examples, bundle))
    if earlier and not earlier.margins.shrinkage_rows:
        notes += ("This replaces an earlier release's reference, and servers of that release cannot load it.",)
    title = f"Calibrated {bundle.name} (version {bundle.version}, search {search_id}) on {origin}"
    lines = (title, *summary_lines(reference, held_out), *class_lines(classes), *(f"Note: {note}" for note in notes))
    if only_source:
        named = source_name(source or "")
        title = f"Renewed the normal of {named} in {bundle.name}, on {len(examples):,} images of {origin}"
        notes, lines = (), (title,)
    if replaced:
        lines += (f"The earlier reference is kept. To go back to it: {restore_command(bundle, replaced)}",)
    # The reference comes last, so that a first calibration that fails here is still the first when it is run again.
    if setup:
        setup.store()
    return CalibrationResult(
        file=write_reference(bundle.folder, reference),
        model_version=bundle.version,
        search_id=search_id,
        baseline=baseline_in(search_id),
        images=reference.images,
        band_width=reference.band_width,
        band_rate=reference.band_rate,
        estimated_accuracy=reference.estimated_accuracy,
        median_area=reference.areas.final.pooled.quantile(0.5) if reference.areas else None,
        held_out=held_out,
        classes=classes,
        sources={name: each.rows for name, each in reference.inputs.sources.items()} if reference.inputs else {},
        notes=notes,
        skipped=skipped,
        replaced=replaced.id if replaced else None,
        summary="\n  ".join(map(printable, lines)),
    )
