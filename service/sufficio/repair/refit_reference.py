"""The reference of a refitted bundle, in which a source that changed has its new look as its normal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sufficio.audit.ranks import LEAST_ROWS
from sufficio.auditing.options import ModelOptions
from sufficio.bundle.reading import Bundle
from sufficio.bundle.references import read_reference, references_for, write_reference
from sufficio.calibration.examples import RECOMMENDED_IMAGES
from sufficio.calibration.storing import CalibrationResult
from sufficio.errors import BundleError
from sufficio.inputs.datasets import Row
from sufficio.offline.cache import MeasurementCache
from sufficio.offline.runs import sample_of
from sufficio.repair.adaptation import Adaptation
from sufficio.repair.calibrating import calibrate_repaired, calibration_notes
from sufficio.repair.refit_rows import RefitRows

# Sources that exist only while the reference is fitted, so that two looks are never averaged into one normal.
_OTHER_LOOK, _UNNAMED = "(another look)", "(no source)"
_ENOUGH_HELD_OUT = 100

_Example = tuple[Row, int | None]


def calibrate_refit(
    old: Bundle, new: Bundle, rows: RefitRows, found: Adaptation, options: ModelOptions, cache: MeasurementCache
) -> tuple[CalibrationResult, list[str]]:
    """Stores the reference in `new`. Returns it, and what a user should know of it."""
    examples = list(zip(rows.rows, _honest_labels(rows, found), strict=True))
    recent = sample_of([examples[at] for at in np.flatnonzero(rows.is_new)], RECOMMENDED_IMAGES // 2)
    recent += [(row, None) for row in sample_of(rows.unlabelled, RECOMMENDED_IMAGES // 2 - len(recent))]
    home = sample_of([examples[at] for at in _home_places(rows)], RECOMMENDED_IMAGES - len(recent))
    renewed, known = _with_a_normal(recent), _with_a_normal(home)
    every = [
        *(_under(_OTHER_LOOK, each) if each[0].source in renewed else each for each in home),
        *(_under(_OTHER_LOOK, each) if each[0].source in known - renewed else each for each in recent),
    ]
    if _OTHER_LOOK not in _with_a_normal(every):
        every = [each for each in every if each[0].source != _OTHER_LOOK]
    if "" in renewed | known:
        every = [each if each[0].source else _under(_UNNAMED, each) for each in every]
    origin = f"a refit's {len(home):,} home and {len(recent):,} new rows"
    made = calibrate_repaired(new, options, [row for row, _ in every], [label for _, label in every], cache, origin)
    made = _without_stand_ins(new, made)
    unrenewed = sorted({row.source for row, _ in recent} - renewed)
    return made, [*calibration_notes(old, made), *_source_notes(old, made, renewed, unrenewed)]


def _honest_labels(rows: RefitRows, found: Adaptation) -> list[int | None]:
    """Labels by which the head is right or wrong on each row as it was in cross-validation.

    The true ones would give the error risk, and each source's accuracy, those of a model on its own training rows.
    """
    images = rows.images
    final = found.head.evaluate(images.embeddings, images.classes)
    labels = np.where(final.is_right == found.is_right, images.classes, final.rivals)
    is_judged = rows.is_new | rows.is_home_judged
    return [int(label) if judged else None for label, judged in zip(labels, is_judged, strict=True)]


def _home_places(rows: RefitRows) -> list[int]:
    """A model is surer of its training rows than of traffic, so a source with enough held-out rows has those alone."""
    held_out = Counter(rows.rows[at].source for at in np.flatnonzero(rows.is_held_out))
    places = np.flatnonzero(~rows.is_new).tolist()
    return [at for at in places if rows.is_held_out[at] or held_out[rows.rows[at].source] < _ENOUGH_HELD_OUT]


def _with_a_normal(examples: Sequence[_Example]) -> set[str]:
    """The sources with enough images for a normal. An exported log names an image's file by its contents."""
    counts = Counter(source for source, _ in {(row.source, row.file) for row, _ in examples})
    return {source for source, count in counts.items() if count >= LEAST_ROWS}


def _under(source: str, example: _Example) -> _Example:
    return replace(example[0], source=source), example[1]


def _without_stand_ins(bundle: Bundle, made: CalibrationResult) -> CalibrationResult:
    """Traffic with no source is compared with the pool, so the pool takes the normal of the rows with none."""
    reference = read_reference(made.file).reference
    if (inputs := reference.inputs) is None:
        return made
    sources = {name: normal for name, normal in inputs.sources.items() if name not in (_OTHER_LOOK, _UNNAMED)}
    inputs = replace(inputs, pool=inputs.sources.get(_UNNAMED, inputs.pool), sources=sources)
    # Or it would be kept as an earlier reference.
    made.file.unlink()
    write_reference(bundle.folder, replace(reference, inputs=inputs))
    return replace(made, sources={name: normal.rows for name, normal in sources.items()})


def _source_notes(old: Bundle, made: CalibrationResult, renewed: set[str], unrenewed: Sequence[str]) -> Iterator[str]:
    fix = "Once the new bundle has traffic, `sufficio calibrate --from-log` renews the normals."
    if unrenewed:
        yield (
            f"The new rows have under {LEAST_ROWS} images of {_named(unrenewed)}, too few to be a normal, so an input "
            f"alarm there may go on. {fix}"
        )
    if renewed == {""} and made.sources:
        yield f"The new rows name no source, so each named one keeps its old normal, and its alarm may go on. {fix}"
    had: set[str] = set()
    with suppress(BundleError):
        normals = (stored.reference.inputs for stored in references_for(old).values())
        had = {name for inputs in normals if inputs for name in inputs.sources}
    if lost := sorted(had - made.sources.keys() - set(unrenewed)):
        yield (
            f"The old bundle had a normal for {_named(lost)}, and the new one has none, for want of home rows with "
            f"that source (see --source-column). {fix}"
        )


def _named(sources: Sequence[str]) -> str:
    first = repr(sources[0][:80]) if sources[0] else "traffic with no source"
    return first + f" and {len(sources) - 1:,} more" * (len(sources) > 1)
