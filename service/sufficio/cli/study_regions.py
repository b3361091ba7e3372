"""`sufficio study regions`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sufficio.audit.results import RegionSource
from sufficio.auditing.request import SearchDefaults
from sufficio.cli import auditors, study
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import read_dataset
from sufficio.inputs.name_lists import read_region_names
from sufficio.progress import printable, say

if TYPE_CHECKING:
    from sufficio.studies.regions.study import RegionStudy

_REGIONS_SHOWN = 5


def regions(
    paths: Annotated[
        list[Path], typer.Argument(metavar="BUNDLE [BUNDLE] DATASET", help="Two bundles are set side by side.")
    ],
    class_name: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="Default: each image's predicted class.")
    ] = None,
    output: study.OutputOption = Path("sufficio-regions.html"),
    as_json: study.JsonOption = False,
    group_column: Annotated[str | None, typer.Option(metavar="NAME", help="Split the figures by this column.")] = None,
    label_column: study.LabelOption = None,
    split: study.SplitOption = None,
    limit: study.LimitOption = None,
    region_masks: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Label maps named STEM.png, or CelebAMask-HQ's parts.")
    ] = None,
    region_names: Annotated[
        str, typer.Option(metavar="face|FILE", show_default=False, help="Names for the maps' values.")
    ] = "grid",
    upright_masks: Annotated[
        bool, typer.Option("--upright-masks", help="The masks were drawn after EXIF rotation.")
    ] = False,
    top_k: Annotated[int, typer.Option(min=0, max=50, help="Patches to show for each region.")] = 6,
    search: study.SearchOption = None,
    budget: study.BudgetOption = None,
    baseline: study.BaselineOption = None,
    backend: auditors.BackendOption = None,
    width: auditors.WidthOption = None,
    threads: study.ThreadsOption = None,
    cache: study.CacheOption = None,
) -> None:
    """Show which regions a model relies on, over a data set."""
    # Imported late, so that a server does not carry matplotlib in its memory.
    from sufficio.studies.regions.page import render_regions
    from sufficio.studies.regions.sources import MaskSource
    from sufficio.studies.regions.study import RegionOptions, study_regions

    *bundles, dataset = paths
    if len(bundles) not in (1, 2):
        raise InvalidInputError("give one bundle, or two to set side by side, and then a data set")
    rows = read_dataset(dataset, label_column=label_column, split=split, group_column=group_column)
    masks = MaskSource(rows, region_masks, read_region_names(region_names) or (), upright=upright_masks)
    subjects = study.load(bundles, SearchDefaults(budget, baseline, search), backend, width, threads)
    with study.resuming(output, cache) as records:
        found = study_regions(subjects, rows, RegionOptions(class_name, masks, top_k, limit), records, study.progress)
        study.write(output, render_regions(found), found.figures(), found.skipped, as_json=as_json)
    if found.without_masks:
        say(f"Images left out for having no mask: {found.without_masks:,}.")
    if any(name.startswith("region_") for name in found.findings[0].coverage):
        is_parsed = RegionSource.PARSER in found.findings[0].sources
        say(f"To name the regions, {'export with --regions' if is_parsed else 'add --region-names'} face, or a file.")
    if not as_json:
        print("\n".join(map(printable, _summary(found))))


def _summary(found: "RegionStudy") -> Iterator[str]:
    for findings in found.findings:
        whole = findings.whole.summary()
        images = f"{whole.images:,} image{'s' * (whole.images != 1)}"
        yield f"{findings.subject.identity.name}, on {images}, with regions from the {' and '.join(findings.sources)}:"
        yield "  By IoR:   " + ", ".join(f"{each.name} {each.ior:.2f}" for each in whole.ranking[:_REGIONS_SHOWN])
        yield "  Combined: " + ", ".join(each.name for each in whole.combined_ranking[:_REGIONS_SHOWN])
        yield "  Leans on: " + (", ".join(whole.leant_on) or "no single region")
