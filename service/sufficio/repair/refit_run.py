"""The steps of `sufficio repair refit`: embed, refit and judge, and if it is better write and calibrate a bundle."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from sufficio.bundle.names import short_name
from sufficio.bundle.reading import Bundle
from sufficio.bundle.references import references_for
from sufficio.bundle.versions import VERSIONS_SUFFIX, ServedName
from sufficio.bundle.writing import staged_bundle
from sufficio.calibration.storing import CalibrationResult
from sufficio.errors import BundleError
from sufficio.log.labels import Chosen
from sufficio.repair.adaptation import MOST_HOME_LOSS, Adaptation, adapt
from sufficio.repair.encoding import BundleEncoder
from sufficio.repair.options import RefitOptions
from sufficio.repair.preparation import cache_folder, open_for_repair, open_workspace
from sufficio.repair.refit_reference import calibrate_refit
from sufficio.repair.refit_rows import RefitRows, embed_rows, list_rows
from sufficio.repair.writing import copy_with_head

_ENOUGH_LABELS, _CLASSES_NAMED, _MANY_NEAR_COPIES = 100, 5, 0.2


@dataclass
class RefitFindings:
    """How a refit does. There is no `bundle` after a `refusal`, unless it is forced."""

    served: ServedName
    old_version: str
    adapted: Adaptation
    refusal: str | None
    notes: list[str] = field(default_factory=list)
    bundle: Bundle | None = None
    calibration: CalibrationResult | None = None

    @property
    def next_command(self) -> str | None:
        if not self.bundle:
            return None
        return shlex.join(["sufficio", "version", "try", str(self.served.path), str(self.bundle.folder)])

    def figures(self) -> dict[str, object]:
        adapted, made, bundle = self.adapted, self.calibration, self.bundle
        return {
            "old_version": self.old_version,
            "helps": self.refusal is None,
            "refusal": self.refusal,
            "new": asdict(adapted.new),
            "home": asdict(adapted.home),
            "control": adapted.control and asdict(adapted.control),
            "notes": self.notes,
            "bundle": bundle and {"folder": str(bundle.folder), "version": bundle.version},
            "calibration": made and {"search_id": made.search_id, "images": made.images, "sources": made.sources},
            "next": self.next_command,
        }


def run_refit(bundle: Path, dataset: Path, home: Path, options: RefitOptions) -> RefitFindings:
    folder, model = cache_folder(options.cache, options.output), options.model
    read = {"DATASET": dataset, "--home": home}
    old = open_for_repair(bundle, options.output, model, written={"--cache": folder}, read=read)
    encoder = BundleEncoder(old, model.backend_choice)
    listed = list_rows(dataset, home, old.manifest.labels, options)
    with open_workspace(folder, model.backend_choice.threads) as workspace:
        rows = embed_rows(listed, encoder, workspace)
        adapted = adapt(encoder.head, rows)
        served, live = _served_as(old)
        found = RefitFindings(served, old.version, adapted, _refusal(adapted))
        found.notes += [*rows.notes, *_cautions(old, rows, adapted)]
        if live != old.folder:
            found.notes.append(f"This refits {old.folder}, but the live version of {served.name} is {live}.")
        if not found.refusal or options.force:
            with staged_bundle(options.output) as staging:
                new = copy_with_head(old, adapted.head, staging)
                if not options.no_calibrate and _has_reference(old):
                    found.calibration, notes = calibrate_refit(old, new, rows, adapted, model, workspace.cache)
                    found.notes += notes
                else:
                    found.notes.append("The new bundle has no reference, so it is not watched until you calibrate it.")
            found.bundle = replace(new, folder=options.output.absolute())
    return found


def _refusal(adapted: Adaptation) -> str | None:
    new, home = adapted.new, adapted.home
    if not new.is_better:
        if new.before.value >= min(home.before.value, home.after.value) - MOST_HOME_LOSS:
            advice = (
                "The old model does about as well there as at home. If the inputs changed harmlessly, take a new "
                "reference with `sufficio calibrate --from-log`"
            )
        elif new.images < _ENOUGH_LABELS or new.mended > new.broke:
            advice = "Label more rows, drawn at random, and repeat the command"
        else:
            advice = "Check the labels and the camera. If both are sound, the whole network needs training again"
        return (
            f"The refit is not clearly better on the new rows: it mends {new.mended:,} of {new.images:,} and breaks "
            f"{new.broke:,}. {advice}."
        )
    if adapted.harms_home:
        loss = -max(each.change.value for each in (home, adapted.control) if each)
        return (
            f"The refit costs {100 * loss:.0f} points of accuracy at home, which is clearly over "
            f"{100 * MOST_HOME_LOSS:.0f}. Check that the new labels mean what the old ones did, and give --home "
            "more rows. If one head cannot serve both, give the changed source a model of its own."
        )
    return None


def _cautions(old: Bundle, rows: RefitRows, adapted: Adaptation) -> Iterator[str]:
    labels, classes = old.manifest.labels, rows.images.classes
    if not rows.is_held_out.any():
        yield (
            "--home has no validation or test split. If the old model was trained on those rows, both home figures "
            "are too high, the one before more so. The control is then the fairer test: its figure before is that of "
            "a refit without the new rows."
        )
    new_rows = (row for row, is_new in zip(rows.rows, rows.is_new, strict=True) if is_new)
    if picked := sum(row.cells.get("chosen") == Chosen.PICKED for row in new_rows):
        yield f"{picked:,} new rows were picked by hand, so the figures for the new rows are not those of the traffic."
    if rows.unlabelled:
        yield f"{len(rows.unlabelled):,} new rows have no label, and count only towards a reference."
    if len(lacking := np.setdiff1d(classes, classes[rows.is_new])):
        yield (
            f"No new row is labelled {_names(labels, lacking.tolist())}. The figures say nothing of such images from "
            "the changed source, and the refit may miss them."
        )
    if len(lacking := np.setdiff1d(range(len(labels)), classes[rows.is_home_judged])):
        yield f"No home row that was judged is labelled {_names(labels, lacking.tolist())}, so harm there is not seen."
    if adapted.near_copies > _MANY_NEAR_COPIES * adapted.new.images:
        yield (
            f"To the model, {adapted.near_copies:,} new images are near copies of others, so the intervals are too "
            "narrow. Label images from a longer window."
        )
    if old.manifest.threshold is not None:
        yield f"The threshold stays {old.manifest.threshold:g}, on the new head's probabilities. Check its recall."


def _names(labels: Sequence[str], classes: Sequence[int]) -> str:
    more = f" or {len(classes) - _CLASSES_NAMED:,} more" * (len(classes) > _CLASSES_NAMED)
    return ", ".join(repr(short_name(labels[index])) for index in classes[:_CLASSES_NAMED]) + more


def _served_as(old: Bundle) -> tuple[ServedName, Path]:
    """The name that a bundle is a version of, which after a promotion is not its folder's, and that name's live one."""
    for file in sorted(old.folder.parent.glob(f"*{VERSIONS_SUFFIX}")):
        # Another model's damaged file must not stop this one's repair.
        with suppress(BundleError):
            versions = (name := ServedName.at(file)).read()
            if old.folder in (name.path, *map(name.folder, versions.folders)):
                return name, name.folder(versions.live)
    return ServedName(old.folder), old.folder


def _has_reference(bundle: Bundle) -> bool:
    try:
        return bool(references_for(bundle))
    except BundleError:
        # A damaged one still shows that the model is meant to be watched.
        return True
