"""Settles a calibration's baseline and backgrounds, and stores them in the bundle once it has succeeded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from sufficio.audit.settings import Baseline
from sufficio.auditing.blank_warning import FEW_CLASSES, has_many_classes
from sufficio.auditing.model import LoadedModel
from sufficio.bundle.backgrounds import BACKGROUNDS_FOLDER, INDEX_FILE, delete_backgrounds, write_backgrounds
from sufficio.bundle.reading import Bundle
from sufficio.bundle.references import references_for
from sufficio.bundle.writing import write_manifest
from sufficio.calibration.background_choice import choose_backgrounds
from sufficio.calibration.baseline_choice import choose_baseline, on_baseline
from sufficio.calibration.examples import RECOMMENDED_IMAGES
from sufficio.calibration.from_dataset import audited_examples
from sufficio.calibration.survey import Survey
from sufficio.errors import BundleError, InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.offline.cache import MeasurementCache

AUTO = "auto"
# Enough for the outline control, and to see whether one of many classes is common.
_SHORT_SURVEY = 200


@dataclass(frozen=True)
class BaselinePlan:
    """What to do about the baseline. With no `baseline`, it is to be chosen."""

    baseline: Baseline | None
    becomes_default: bool
    allows_backgrounds: bool = True

    @classmethod
    def of(cls, bundle: Bundle, asked: str | None, *, new_backgrounds: bool, no_backgrounds: bool) -> Self:
        """A bundle's first calibration sets its baseline. Later ones keep it, unless they are asked to choose."""
        default, is_first = bundle.manifest.audit.baseline, not _is_calibrated(bundle)
        if asked not in (None, AUTO, *Baseline):
            raise InvalidInputError(f"unknown baseline {asked!r}; choose from {', '.join((*Baseline, AUTO))}")
        loses_default = no_backgrounds and default is Baseline.RIVAL
        is_chosen = asked == AUTO or (asked is None and (loses_default or (is_first and default is Baseline.ZERO)))
        baseline = None if is_chosen else Baseline(asked or default)
        if no_backgrounds and (new_backgrounds or baseline is Baseline.RIVAL):
            raise InvalidInputError("--no-backgrounds goes with neither --baseline rival nor --new-backgrounds")
        if new_backgrounds and baseline not in (None, Baseline.RIVAL):
            raise InvalidInputError(f"the {baseline} baseline has no backgrounds; add --baseline rival, or auto")
        return cls(baseline, is_chosen or is_first or loses_default, not no_backgrounds)


def _is_calibrated(bundle: Bundle) -> bool:
    """Whether this version of the model has a reference with searches in it. A damaged one may have had."""
    try:
        return any(stored.reference.searches for stored in references_for(bundle).values())
    except BundleError:
        return True


@dataclass(frozen=True)
class SearchSetup:
    """A model on the baseline that a plan led to. `original` is its bundle as it is on disk."""

    model: LoadedModel
    survey: Survey
    plan: BaselinePlan
    original: Bundle

    @classmethod
    def of(cls, model: LoadedModel, plan: BaselinePlan, rows: Sequence[Row], cache: MeasurementCache) -> Self:
        """Backgrounds that the model's bundle lacks, or has from another version, are chosen from the rows."""
        bundle, baseline = model.bundle, plan.baseline
        is_thorough = not has_many_classes(model.classifier) if baseline is None else baseline is Baseline.RIVAL
        survey = Survey(model, rows, RECOMMENDED_IMAGES if is_thorough else _SHORT_SURVEY)

        kept = bundle.backgrounds if bundle.backgrounds and bundle.backgrounds.model_version == bundle.version else None
        # Backgrounds of one class leave that class with no rival.
        if kept and len(kept.classes) == 1 < len(survey.by_class):
            kept = None

        def on_rival() -> LoadedModel | None:
            if not plan.allows_backgrounds:
                return None
            if (backgrounds := kept or choose_backgrounds(survey)) is None:
                return None
            options = replace(model.options, baseline=Baseline.RIVAL)
            return model.with_search(replace(bundle, backgrounds=backgrounds), options)

        if baseline is Baseline.RIVAL:
            # With no image that can be read, the calibration goes on to say why.
            chosen = on_rival() or model
        elif baseline or not model.default_search.budget:
            chosen = on_baseline(model, baseline or Baseline.ZERO)
        else:
            chosen = choose_baseline(
                model,
                survey,
                on_rival,
                lambda tried, sample: audited_examples(tried, bundle, sample, [None] * len(sample), cache, survey)[0],
            )
        return cls(chosen, survey, plan, bundle)

    @property
    def notes(self) -> list[str]:
        """What a user must know of the change to their bundle."""
        baseline, default, notes = self.model.default_search.baseline, self.original.manifest.audit.baseline, []
        if self._has_new_backgrounds and (backgrounds := self.model.bundle.backgrounds):
            notes.append(
                f"{len(backgrounds.pictures)} of your images are now stored in "
                f"{self.original.name}/{BACKGROUNDS_FOLDER}, and evidence pictures show them. Share the bundle as you "
                "would the images, or calibrate with --no-backgrounds, which stores none."
            )
        elif baseline is Baseline.RIVAL and (lacking := self._classes_without_backgrounds()):
            notes.append(f"No background shows {lacking}; --new-backgrounds chooses some from these images.")
        if not self.plan.allows_backgrounds and (self.original.folder / INDEX_FILE).exists():
            notes.append("The bundle's backgrounds are deleted.")
        if baseline is not default and self.plan.becomes_default:
            notes.append(f"The bundle's baseline is now {baseline}, in place of {default}.")
        elif baseline is not default:
            notes.append(
                f"The bundle's baseline stays {default}. To use this reference, serve with --baseline {baseline}."
            )
        return notes

    def store(self) -> None:
        folder, manifest, baseline = self.original.folder, self.original.manifest, self.model.default_search.baseline
        try:
            if self._has_new_backgrounds and self.model.bundle.backgrounds:
                write_backgrounds(folder, manifest, self.model.bundle.backgrounds)
            if self.plan.becomes_default and baseline is not manifest.audit.baseline:
                write_manifest(folder, manifest.with_baseline(baseline))
            if not self.plan.allows_backgrounds:
                delete_backgrounds(folder)
        except OSError as error:
            raise BundleError(f"cannot write to {folder}: {error.strerror}. Calibrate a writable copy of it") from error

    def _classes_without_backgrounds(self) -> str:
        backgrounds, names = self.model.bundle.backgrounds, self.model.classifier.labels
        if backgrounds is None or len(self.survey.by_class) > FEW_CLASSES:
            return ""
        return ", ".join(f"`{names[index]}`" for index in sorted(self.survey.by_class.keys() - backgrounds.classes))

    @property
    def _has_new_backgrounds(self) -> bool:
        return self.model.bundle.backgrounds is not self.original.backgrounds
