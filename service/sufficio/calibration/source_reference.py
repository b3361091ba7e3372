"""Adds the sources' normals and the known evidence to a reference: from images, or renewed from the log."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from sufficio.audit.input_features import EARLY_LAYERS
from sufficio.audit.ranks import LEAST_ROWS
from sufficio.audit.reference import Reference
from sufficio.calibration.examples import Example
from sufficio.calibration.input_readings import InputReadings
from sufficio.calibration.source_normals import fit_normals, renew_normals
from sufficio.errors import InvalidInputError
from sufficio.progress import printable
from sufficio.text import source_name

_RENEWED = "; last renewed for "


def with_sources(
    reference: Reference,
    examples: Sequence[Example],
    readings: InputReadings | None,
    earlier: Reference | None,
    *,
    of_one_source: bool,
) -> Reference:
    if readings:
        normals = fit_normals(reference, readings.examples, readings.copies, readings.tolerated)
        return replace(reference, inputs=normals, evidence=readings.evidence)
    kept = earlier.inputs if earlier else None
    has_early_layers = sum(bool(each.inputs and each.inputs.early_layers) for each in examples) >= LEAST_ROWS
    if kept is None or (has_early_layers and EARLY_LAYERS not in kept.spaces):
        normals = fit_normals(reference, examples)
    else:
        # Those were ranks among the earlier reference's areas.
        kept = replace(kept, sources={name: replace(each, area_ranks=None) for name, each in kept.sources.items()})
        # One source is no guide to those that have only the pool to go by.
        normals = renew_normals(reference, kept, examples, keep_pool=of_one_source) or kept
    return replace(reference, inputs=normals, evidence=earlier.evidence if earlier else ())


def with_source_renewed(earlier: Reference | None, examples: Sequence[Example], source: str, origin: str) -> Reference:
    if earlier is None or earlier.inputs is None:
        raise InvalidInputError(
            "--only-source changes one normal in a reference, and this search has none with normals; "
            "calibrate once without it"
        )
    # Requests with no source have the pool as their normal.
    normals = renew_normals(earlier, earlier.inputs, examples, keep_pool=bool(source))
    if normals is None:
        raise InvalidInputError(
            f"under {LEAST_ROWS} distinct images of {source!r} have their input features in the log, so nothing was "
            "changed; widen the window"
        )
    # Only the last renewal is named, or the origin would grow without end. The earlier references name the others.
    origin = f"{earlier.origin.partition(_RENEWED)[0]}{_RENEWED}{printable(source_name(source))}, on {origin}"
    return replace(earlier, inputs=normals, created=datetime.now(UTC).replace(microsecond=0), origin=origin)
