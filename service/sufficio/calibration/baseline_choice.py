"""Tries the baselines on a sample, and takes the one that gives every class a meaningful MPS."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import Baseline
from sufficio.auditing.blank_warning import FEW_CLASSES, blank_classes, has_many_classes
from sufficio.auditing.model import LoadedModel
from sufficio.calibration.examples import Example
from sufficio.calibration.survey import Survey
from sufficio.inputs.datasets import Row
from sufficio.progress import say

_TRIAL_ROWS, _MOST_ROWS_OF_A_CLASS, _LEAST_ROWS_TO_JUDGE = 100, 20, 5
# A baseline works if this share of every class's masks is a proper part that passes by its content.
_WORKS = 0.7
# Among many classes, the one that a blank picture gives may have this share of the images.
_TOLERABLE_BLANK_SHARE = 0.05
# A baseline that is tried later must beat an earlier one by this much, since the sample is small.
_CLEARLY_BETTER = 0.1


@dataclass(frozen=True)
class _BaselineTrial:
    """`usable` has each class's share of masks that are a proper part, and pass by their content."""

    model: LoadedModel
    usable: list[float]


def choose_baseline(
    model: LoadedModel,
    survey: Survey,
    on_rival: Callable[[], LoadedModel | None],
    audit_rows: Callable[[LoadedModel, Sequence[Row]], list[Example]],
) -> LoadedModel:
    """Returns the model on the first baseline that works, or else on the best. `on_rival` is called only if needed."""
    blank_share = _share_that_blank_gives(model, survey)
    if not survey.by_class or (has_many_classes(model.classifier) and blank_share <= _TOLERABLE_BLANK_SHARE):
        return on_baseline(model, Baseline.ZERO)
    rows, trials = _sample_of_each_class(survey), []
    # With one class in the sample, zero may only seem to work, since the class that it fails is missing.
    for candidate in _candidates(model, on_rival, zero_first=not blank_share and len(survey.by_prediction) > 1):
        say(f"Trying the {candidate.default_search.baseline} baseline on {len(rows)} images ...")
        trials.append(_BaselineTrial(candidate, _usable_shares(audit_rows(candidate, rows))))
        if min(trials[-1].usable) >= _WORKS:
            return candidate
    best = max(fmean(trial.usable) for trial in trials)
    return next(trial.model for trial in trials if fmean(trial.usable) > best - _CLEARLY_BETTER)


def on_baseline(model: LoadedModel, baseline: Baseline) -> LoadedModel:
    return model.with_search(model.bundle, replace(model.options, baseline=baseline))


def _candidates(
    model: LoadedModel, on_rival: Callable[[], LoadedModel | None], zero_first: bool
) -> Iterator[LoadedModel]:
    if zero_first:
        yield on_baseline(model, Baseline.ZERO)
    if rival := on_rival():
        yield rival
    for baseline in (Baseline.ZERO, Baseline.BLUR, Baseline.MEAN, Baseline.NOISE)[zero_first:]:
        yield on_baseline(model, baseline)


def _share_that_blank_gives(model: LoadedModel, survey: Survey) -> float:
    """The share of the images whose predicted class a blank picture gives or ties."""
    counts = {index: len(images) for index, images in survey.by_prediction.items()}
    given, tied = blank_classes(model.classifier)
    return sum(counts.get(index, 0) for index in {*given, *tied}) / max(sum(counts.values()), 1)


def _sample_of_each_class(survey: Survey) -> list[Row]:
    commonest = sorted(survey.by_prediction.values(), key=len, reverse=True)[:FEW_CLASSES]
    count = min(_MOST_ROWS_OF_A_CLASS, _TRIAL_ROWS // len(commonest))
    return [Row(image.row.file) for images in commonest for image in images[:count]]


def _usable_shares(examples: Sequence[Example]) -> list[float]:
    by_class = defaultdict(list)
    for example in examples:
        by_class[example.seen.predicted].append(example)
    judged = [
        rows
        for rows in by_class.values()
        if len(rows) >= _LEAST_ROWS_TO_JUDGE or all(row.seen.status is MpsStatus.BASELINE_SUFFICES for row in rows)
    ]
    return [
        fmean(row.seen.status is MpsStatus.FOUND and not row.outline_decides for row in rows)
        for rows in judged or [list(examples)]
    ]
