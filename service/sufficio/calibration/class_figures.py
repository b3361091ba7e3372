"""What the MPS is worth for each predicted class: figures, a table of them, and a sentence on what to expect."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from sufficio.audit.ranks import ROWS_FOR_A_CLASS
from sufficio.audit.results import MpsStatus
from sufficio.auditing.blank_warning import FEW_CLASSES
from sufficio.bundle.manifest import Manifest
from sufficio.bundle.names import short_name
from sufficio.calibration.evaluation import Estimate, auroc, estimate
from sufficio.calibration.examples import Example
from sufficio.calibration.risk_fit import can_fit

_OFTEN, _FEW_ROWS, _LARGE_AREA = 0.2, 30, 0.5
# A class is recognised by absence if it needs this much, and this many times what overturns one of its images.
_ABSENCE_AREA, _ABSENCE_RATIO = 0.2, 4


@dataclass(frozen=True)
class ClassFigures:
    """One predicted class's searches. `found`, `empty` and `whole` are shares of its `images`.

    `outline` is the share of found masks that pass by their outline alone. `area_auroc` is how well the area tells the
    class's wrong answers from its right ones. A figure that could not be measured is None.
    """

    label: str
    images: int
    found: float
    empty: float
    whole: float
    outline: float | None
    median_area: float
    area_auroc: Estimate | None
    expect: str


def class_figures(examples: Sequence[Example], manifest: Manifest) -> tuple[ClassFigures, ...]:
    """Each predicted class's figures. Of a model with many classes, only the commonest with enough rows are listed."""
    by_class, set_against = defaultdict(list), defaultdict(list)
    for example in examples:
        if example.seen.area is not None:
            by_class[example.seen.predicted].append(example)
            set_against[example.rival].append(example.seen.area)
    listed, names = sorted(by_class), manifest.classes.names
    if len(manifest.labels) > FEW_CLASSES:
        commonest = sorted(listed, key=lambda index: -len(by_class[index]))[:FEW_CLASSES]
        listed = sorted(index for index in commonest if len(by_class[index]) >= ROWS_FOR_A_CLASS)
    return tuple(_figures(names[index], by_class[index], set_against[index]) for index in listed)


def _figures(label: str, rows: Sequence[Example], areas_against_it: Sequence[float]) -> ClassFigures:
    found, empty, whole = (
        fmean(row.seen.status is status for row in rows)
        for status in (MpsStatus.FOUND, MpsStatus.BASELINE_SUFFICES, MpsStatus.WHOLE_IMAGE_NEEDED)
    )
    controls = [row.outline_decides for row in rows if row.outline_decides is not None]
    outline, area = fmean(controls) if controls else None, median(row.seen.area or 0 for row in rows)
    judged = [row for row in rows if row.class_is_wrong is not None]
    areas, wrong = np.array([row.seen.area for row in judged]), np.array([row.class_is_wrong for row in judged], bool)

    if empty > _OFTEN:
        expect = "is what the bare baseline gives, so it has no MPS and its area is not watched"
    elif outline is not None and outline > _OFTEN:
        expect = "often passes by a mask's outline alone, so do not read much into where its masks lie"
    elif areas_against_it and area >= max(_ABSENCE_AREA, _ABSENCE_RATIO * median(areas_against_it)):
        expect = "is recognised by absence, so its areas are large: a mask must cover what shows another class"
    elif area >= _LARGE_AREA or whole > _OFTEN:
        expect = "needs most of the picture, so its areas are large"
    else:
        expect = f"is recognised by a part of the picture, typically {area:.1%} of it"
    sentence = f"`{short_name(label)}` {expect}."
    if len(rows) < _FEW_ROWS:
        ranks = "its percentiles are rough" if len(rows) >= ROWS_FOR_A_CLASS else "it is ranked among other classes"
        sentence += f" With only {len(rows)} of its images here, {ranks}."
    area_auroc = estimate(auroc, areas, wrong) if can_fit(wrong) else None
    return ClassFigures(label, len(rows), found, empty, whole, outline, area, area_auroc, sentence)


def class_lines(classes: Sequence[ClassFigures]) -> Iterator[str]:
    if not classes:
        return
    width = max(len("Class"), *(len(short_name(each.label)) for each in classes))
    yield f"{'Class':<{width}}  Images  Found  Empty  Whole  Outline decides  Median area  Error AUROC"
    for each in classes:
        outline, score = "-" if each.outline is None else f"{each.outline:.0%}", each.area_auroc
        yield (
            f"{short_name(each.label):<{width}}  {each.images:>6,}  {each.found:>5.0%}  {each.empty:>5.0%}  "
            f"{each.whole:>5.0%}  {outline:>15}  {each.median_area:>11.1%}  "
            + (f"{score.value:.2f} ({score.low:.2f} to {score.high:.2f})" if score else "-")
        )
    yield from (each.expect for each in classes)
