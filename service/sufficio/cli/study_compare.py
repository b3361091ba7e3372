"""`sufficio study compare`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sufficio.audit.settings import Baseline, SearchMethod
from sufficio.auditing.request import SearchDefaults
from sufficio.cli import auditors, study
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import read_dataset
from sufficio.progress import printable, say
from sufficio.studies.compare.gate import Thresholds
from sufficio.studies.subject import sample_of

if TYPE_CHECKING:
    from sufficio.studies.compare.study import Comparison

_MAX_MODELS = 8
# 1 is an error, and 2 a wrong use of the command.
_GATE_FAILED = 3


def compare(
    bundles: Annotated[list[Path], typer.Argument(metavar="BUNDLE...", help="The model in production comes first.")],
    data: Annotated[Path, typer.Option(metavar="DATASET", help="The images, with labels if there are any.")],
    output: study.OutputOption = Path("sufficio-compare.html"),
    as_json: study.JsonOption = False,
    label_column: study.LabelOption = None,
    split: study.SplitOption = None,
    limit: study.LimitOption = None,
    sensitivity: Annotated[
        int, typer.Option(min=0, metavar="N", help="Images to audit again under other settings; 0 for none.")
    ] = 20,
    min_accuracy: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Gate: a candidate's least accuracy.")
    ] = None,
    max_accuracy_drop: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Gate: 0.01 allows a fall of one point.")
    ] = None,
    max_changed: Annotated[float | None, typer.Option(metavar="SHARE", help="Gate: answers that may change.")] = None,
    max_area_shift: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Gate: 0.25 allows areas 1.25 times larger or smaller.")
    ] = None,
    max_skipped: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Gate: images that may go unaudited. With any gate, 0.")
    ] = None,
    search: study.SearchOption = None,
    budget: study.BudgetOption = None,
    baseline: study.BaselineOption = None,
    backend: auditors.BackendOption = None,
    width: auditors.WidthOption = None,
    threads: study.ThreadsOption = None,
    cache: study.CacheOption = None,
) -> None:
    """Compare models by the area and position of their MPSs. If a gate fails, the exit status is 3."""
    # Imported late: they need matplotlib and the `studies` extra.
    from sufficio.studies.compare import study as comparing
    from sufficio.studies.compare.audits import Audits
    from sufficio.studies.compare.page import render_comparison

    if not 2 <= len(bundles) <= _MAX_MODELS:
        raise InvalidInputError(f"give from 2 to {_MAX_MODELS} bundles, with the one in production first")
    thresholds = Thresholds(min_accuracy, max_accuracy_drop, max_changed, max_area_shift, max_skipped)
    _check(thresholds)
    rows = sample_of(read_dataset(data, label_column=label_column, split=split), limit)
    if thresholds.need_labels and not any(row.label for row in rows):
        raise InvalidInputError(f"a gate on accuracy needs labels, and {data} has none; name them with --label-column")
    # Each bundle's own settings would give areas that do not compare.
    defaults = SearchDefaults(budget, baseline or Baseline.ZERO, search or SearchMethod.DEFAULT)
    subjects = study.load(bundles, defaults, backend, width, threads)
    with study.resuming(output, cache) as records:
        audits = Audits(subjects, records)
        audits.run(rows, sensitivity, study.progress)
        found = comparing.compare(audits, thresholds)
        study.write(output, render_comparison(audits, found), found.figures(), found.skipped, as_json=as_json)
    if not as_json:
        print("\n".join(map(printable, _summary(found))))
    for check in (check for check in found.checks if not check.passed):
        value = "cannot be measured" if check.value is None else f"is {check.value:.4g}"
        say(f"{check.candidate} fails {_flag(check.rule)} {check.limit:g}: it {value}")
    if not found.passed:
        raise typer.Exit(_GATE_FAILED)


def _flag(rule: str) -> str:
    return "--" + rule.replace("_", "-")


def _check(thresholds: Thresholds) -> None:
    for rule, limit in vars(thresholds).items():
        if limit is not None and not 0 <= limit <= (sys.float_info.max if rule == "max_area_shift" else 1):
            raise InvalidInputError(f"{_flag(rule)} is {limit:g}; give a share, such as 0.05 for 5%")


def _summary(found: "Comparison") -> Iterator[str]:
    for place, model in enumerate(found.models):
        parts = [f"geometric mean area {model.area.geometric_mean.value:.1%}" if model.area else "no areas"]
        parts += [f"accuracy {model.accuracy.value:.1%}"] if model.accuracy else []
        parts += [f"{model.changed.value:.1%} of answers changed"] if place else []
        yield f"{model.name}: {', '.join(parts)}"
    if found.friedman:
        yield f"Friedman's p for a difference in area, on {found.images_with_areas:,} images: {found.friedman.p:.2g}"
    if found.checks:
        yield f"The gate {'passes' if found.passed else 'fails'}."
