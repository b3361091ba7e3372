"""Gives a repaired bundle a reference, on the old bundle's baseline."""

from collections.abc import Sequence

from sufficio.audit.settings import Baseline, baseline_in
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.bundle.reading import Bundle
from sufficio.bundle.references import references_for, without_proxy_hash
from sufficio.calibration.api import calibrate_locally
from sufficio.calibration.search_setup import BaselinePlan
from sufficio.calibration.storing import CalibrationResult
from sufficio.errors import BundleError
from sufficio.inputs.datasets import Row
from sufficio.offline.cache import MeasurementCache
from sufficio.runtime.early_layers import write_early_layers


def calibrate_repaired(
    new: Bundle,
    options: ModelOptions,
    rows: Sequence[Row],
    labels: Sequence[int | None],
    cache: MeasurementCache,
    origin: str,
) -> CalibrationResult:
    # An earlier release's bundle had none to copy.
    if not new.early_layers_file.is_file():
        write_early_layers(new)
    model = LoadedModel(new, options, with_references=False)
    plan = BaselinePlan(model.default_search.baseline, becomes_default=False)
    return calibrate_locally(model, plan, rows, labels, cache, origin)


def calibration_notes(old: Bundle, made: CalibrationResult) -> list[str]:
    # The bundle was calibrated under a temporary name.
    staging = made.file.parent.parent.name
    notes = [f"Calibration: {note}".replace(f"{staging}/", "the new bundle's ") for note in made.notes]
    try:
        others = sorted(references_for(old))
    except BundleError:
        others = []
    if others := [each for each in others if _settings_in(each) != _settings_in(made.search_id)]:
        notes.append(f"The old bundle also has a reference for {', '.join(others)}; `sufficio calibrate` makes one.")
    return notes


def _settings_in(search_id: str) -> str:
    """A search id without the hash of its proxy or its backgrounds, since a new head changes both."""
    return search_id.rpartition("-")[0] if baseline_in(search_id) is Baseline.RIVAL else without_proxy_hash(search_id)
