"""Runs the comparison, and puts its page together. Charts know models by colour, so no user's text goes in them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from sufficio.audit.settings import Baseline, SearchMethod
from sufficio.auditing.options import ModelOptions
from sufficio.auditing.request import AuditRequest
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.inputs.views import spotlight
from sufficio.pages import CHART_STYLE, as_svg, render
from sufficio.studies.compare.areas import Table
from sufficio.studies.compare.audits import ComparisonAudits
from sufficio.studies.compare.gate import GateThresholds
from sufficio.studies.compare.measure import MOST_DISJOINT
from sufficio.studies.compare.study import Comparison, area_table, compare
from sufficio.studies.models import load_models
from sufficio.studies.output import resuming, write_page

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8a94a0")
_VARIATIONS = {
    "main": "As above",
    "seed": "Another seed",
    "baseline": "Another baseline",
    "budget": "Half the budget",
    "search": "Another search",
}
_MAX_MODELS, _EXAMPLES, _MOST_DOTS = 8, 6, 400


def run_comparison(
    bundles: Sequence[Path],
    rows: Sequence[Row],
    options: ModelOptions,
    thresholds: GateThresholds,
    sensitivity: int,
    output: Path,
    cache: Path | None,
) -> Comparison:
    if not 2 <= len(bundles) <= _MAX_MODELS:
        raise InvalidInputError(f"give from 2 to {_MAX_MODELS} bundles, with the one in production first")
    if thresholds.need_labels and not any(row.label for row in rows):
        raise InvalidInputError("a gate on accuracy needs labels, and --data has none; name them with --label-column")
    # Each bundle's own settings would give areas that do not compare.
    shared = replace(options, search=options.search or SearchMethod.DEFAULT, baseline=options.baseline or Baseline.ZERO)
    models = load_models(bundles, shared)
    with resuming(output, cache) as records:
        audits = ComparisonAudits(models, records)
        audits.run(rows, sensitivity)
        found = compare(audits, thresholds)
        write_page(output, render_comparison(audits, found), found.figures(), found.skipped)
    return found


def render_comparison(audits: ComparisonAudits, comparison: Comparison) -> str:
    images = [image for image in audits.images if audits.has_areas(image)]
    examples = [
        [
            (
                spotlight(
                    model.prepare(AuditRequest(image.file)).picture().convert("RGB"),
                    Image.fromarray(each.mask),
                    brightness=0.5,
                ),
                model.manifest.labels[each.predicted],
                each.area,
                image.file.name,
            )
            for model, each in zip(audits.models, audits.across_models(image), strict=True)
        ]
        for image in images[:_EXAMPLES]
    ]
    return render(
        "compare.html",
        study=comparison,
        colours=dict(zip(audits.names, COLOURS, strict=False)),
        area_chart=_area_chart(area_table(audits, images)) if images else None,
        sensitivity_chart=_sensitivity_chart(comparison) if comparison.sensitivity else None,
        examples=examples,
        variations=_VARIATIONS,
        most_disjoint=MOST_DISJOINT,
    )


def _area_chart(areas: Table) -> bytes:
    rng = np.random.default_rng(0)
    with mpl.rc_context(CHART_STYLE):
        figure = Figure((10.5, 0.7 + 0.55 * areas.shape[1]), layout="constrained")
        axes = figure.subplots()
        for place, (column, colour) in enumerate(zip(areas.T, COLOURS, strict=False)):
            dots, (low, median, high) = column[:_MOST_DOTS], np.percentile(column, [25, 50, 75])
            axes.scatter(dots, rng.uniform(-0.3, 0.3, len(dots)) - place, s=12, color=colour, alpha=0.4, linewidths=0)
            axes.plot([low, high], [-place, -place], color="#1b2430", linewidth=2.5)
            axes.plot(median, -place, "o", color=colour, markersize=10, markeredgecolor="#1b2430")
        axes.set(xscale="log", xlabel="MPS area", yticks=[])
        axes.spines["left"].set_visible(False)
        _in_percent(axes.xaxis)
        return as_svg(figure)


def _sensitivity_chart(comparison: Comparison) -> bytes:
    with mpl.rc_context(CHART_STYLE):
        figure = Figure((10.5, 2.6), layout="constrained")
        axes, titles = figure.subplots(), [_VARIATIONS[each.variation] for each in comparison.sensitivity]
        lines = np.array([each.geometric_mean_areas for each in comparison.sensitivity]).T
        for line, colour in zip(lines, COLOURS, strict=False):
            axes.plot(titles, line, "o:", color=colour, markersize=8, linewidth=1)
        axes.set(yscale="log", ylabel="Geometric mean area")
        axes.margins(0.1, 0.15)
        _in_percent(axes.yaxis)
        return as_svg(figure)


def _in_percent(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axis.set_major_formatter(FuncFormatter(lambda area, _: f"{100 * area:.3g}%"))
    axis.set_minor_formatter(NullFormatter())
