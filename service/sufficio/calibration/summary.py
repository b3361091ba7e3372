"""Says in words what a calibration measured, and what to beware of."""

from collections.abc import Iterator, Sequence

from sufficio.audit.input_features import EARLY_LAYERS
from sufficio.audit.ranks import LEAST_ROWS
from sufficio.audit.reference import Reference
from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import Baseline, baseline_in
from sufficio.bundle.reading import Bundle
from sufficio.calibration.evaluation import Estimate, HeldOut
from sufficio.calibration.examples import RECOMMENDED_IMAGES, Example
from sufficio.calibration.harm_fit import PRIOR_HARM
from sufficio.calibration.risk_fit import LEAST_OF_EACH

_FEW_ERRORS = 30
_PLAIN_SHARE = 0.05
_SOURCES_NAMED = 8


def summary_lines(reference: Reference, held_out: HeldOut | None) -> Iterator[str]:
    yield f"Images:   {reference.images:,}"
    if areas := reference.areas:
        low, median, high = map(areas.final.pooled.quantile, (0.05, 0.5, 0.95))
        yield f"MPS area: median {median:.1%}; nine in ten from {low:.1%} to {high:.1%}"
        if areas.right_answers and areas.wrong_answers:
            right, wrong = areas.right_answers.quantile(0.5), areas.wrong_answers.quantile(0.5)
            yield f"          median {right:.1%} for right answers, and {wrong:.1%} for wrong ones"
    yield f"Band:     margins under {reference.band_width:.2f}, which {reference.band_rate:.0%} of the images have"
    yield "Regions:  " + ", ".join(f"{len(names)} from the {source}" for source, names in reference.regions.items())
    if inputs := reference.inputs:
        watched = "early layers and image properties" if EARLY_LAYERS in inputs.spaces else "image properties"
        yield f"Inputs:   watched by their {watched}"
        named = [f"{name[:40]} ({normal.rows:,})" for name, normal in inputs.sources.items()]
        more = f" and {len(named) - _SOURCES_NAMED:,} more" * (len(named) > _SOURCES_NAMED)
        yield "Sources:  " + (", ".join(named[:_SOURCES_NAMED]) + more or "none is named, so all share one normal")
    if held_out:
        yield f"On held-out rows ({held_out.labelled:,} labelled, {held_out.errors:,} wrong), with 95% intervals:"
        for title, estimate, form in (
            ("Accuracy", held_out.accuracy, ".1%"),
            ("AUROC of the area's percentile", held_out.area_auroc, ".2f"),
            ("AUROC of the margin", held_out.margin_auroc, ".2f"),
            ("AUROC of the error risk", held_out.risk_auroc, ".2f"),
            ("Calibration error of the risk", held_out.risk_calibration_error, ".3f"),
            ("Errors captured by the band", held_out.band_error_capture, ".0%"),
            ("Enrichment of errors in the band", held_out.band_enrichment, ".1f"),
        ):
            yield f"  {title:<34}{_with_interval(estimate, form)}"


def cautions(reference: Reference, held_out: HeldOut | None, examples: Sequence[Example]) -> Iterator[str]:
    is_rival = baseline_in(reference.search_id) is Baseline.RIVAL
    if reference.images < RECOMMENDED_IMAGES:
        yield (
            f"{reference.images:,} images is a small set, and {RECOMMENDED_IMAGES:,} are recommended. To keep false "
            "alarms rare, the detectors will need a larger shift."
        )
    labelled, errors = sum(each.label is not None for each in examples), sum(bool(each.wrong) for each in examples)
    if not held_out:
        cause = (
            f"{errors} wrong and {labelled - errors} right answers are too few" if labelled else "No labels were used"
        )
        outcome = "the earlier reference's error risk is kept" if reference.risks else "there is no error risk"
        yield f"{cause}, so {outcome}. Fitting one takes at least {LEAST_OF_EACH} wrong answers and as many right ones."
    elif errors < _FEW_ERRORS:
        yield f"The error risk rests on {errors} errors, so it is rough."
    if errors > labelled / 2 and examples[0].seen.labels_on is None:
        yield "Most labelled images are wrong. Check the labels, and the bundle's preprocessing and class order."
    if held_out and held_out.area_auroc and held_out.area_auroc.low <= 0.5:
        yield "On this set, area does not clearly tell one wrong answer from a right one. It may still show drift."
    if (rate := reference.status_rate(MpsStatus.BASELINE_SUFFICES)) > _PLAIN_SHARE:
        yield f"The bare baseline is enough for {rate:.0%} of images, which then have no area. " + (
            "Calibrate on images of every class." if is_rival else "Try --baseline auto."
        )
    if len(reference.classes) == 1:
        yield "The model gives every image one class. Add images of the others, or their percentiles will mislead."
    if not reference.areas:
        yield "Too few images have an MPS, so area will not be watched."


def source_cautions(reference: Reference, examples: Sequence[Example], bundle: Bundle) -> Iterator[str]:
    if (inputs := reference.inputs) is None:
        yield "These audits have no image properties, so inputs will not be watched. Calibrate on a data set."
        return
    if not any(each.file or each.inputs for each in examples):
        yield "These audits come from an earlier release, so the normals of the inputs stay as they were."
    if small := sorted({each.source for each in examples if each.source} - inputs.sources.keys()):
        lacking = "source has no normal of its own" if len(small) == 1 else "sources have no normal of their own"
        yield (
            f"{len(small):,} {lacking}, such as {small[0][:80]!r}, and will be compared with the pool. "
            f"One takes at least {LEAST_ROWS} images."
        )
    if bundle.early_layers_file.is_file() and EARLY_LAYERS not in inputs.spaces:
        yield "These audits lack the early layers, which the server logs from now on. Calibrate again to use them."
    if inputs.harm == PRIOR_HARM:
        yield "The harm estimate is not fitted to this model, which takes a calibration on a data set."
    if not reference.evidence and reference.areas:
        yield "Shortcuts will not be looked for, which takes a calibration on a data set."


def _with_interval(estimate: Estimate | None, form: str) -> str:
    if estimate is None:
        return "not measurable"
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"
