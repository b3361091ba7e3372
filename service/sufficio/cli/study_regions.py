"""`sufficio study regions`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sufficio.audit.results import RegionSource
from sufficio.auditing.options import ModelOptions
from sufficio.cli import options
from sufficio.cli.flag_groups import with_flags
from sufficio.cli.long_runs import print_outcome, resumable
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import read_dataset
from sufficio.inputs.name_lists import read_region_names
from sufficio.progress import say

if TYPE_CHECKING:
    from sufficio.studies.regions.study import RegionStudy

_REGIONS_SHOWN = 5


@with_flags(model_options=options.model_flags)
def regions(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="BUNDLE [BUNDLE] DATASET", help="A bundle, or two to set side by side, and then the data set."
        ),
    ],
    class_name: Annotated[
        str | None,
        typer.Option("--class", metavar="NAME", help="The class to study. Default: each image's predicted class."),
    ] = None,
    output: options.PageOption = Path("sufficio-regions.html"),
    as_json: options.JsonOption = False,
    group_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Repeat the figures for each group in this column.")
    ] = None,
    label_column: options.LabelOption = None,
    split: options.SplitOption = None,
    limit: options.LimitOption = None,
    region_masks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A folder of label maps named STEM.png, or of CelebAMask-HQ's parts."),
    ] = None,
    region_names: options.RegionNamesOption = "grid",
    upright_masks: options.UprightOption = False,
    top_k: Annotated[int, typer.Option(min=0, max=50, help="Patches to show for each region.")] = 6,
    cache: options.CacheOption = None,
    *,
    model_options: ModelOptions,
) -> None:
    """Show which regions a model relies on, over a data set."""
    # Imported late, so that a server does not carry matplotlib in its memory.
    from sufficio.studies.regions.page import run_regions_study
    from sufficio.studies.regions.sources import MaskSource
    from sufficio.studies.regions.study import RegionOptions

    *bundles, dataset = paths
    if len(bundles) not in (1, 2):
        raise InvalidInputError("give one bundle, or two to set side by side, and then a data set")
    rows = read_dataset(dataset, label_column=label_column, split=split, group_column=group_column)
    masks = MaskSource(rows, region_masks, read_region_names(region_names) or (), upright=upright_masks)
    with resumable():
        found = run_regions_study(
            bundles, rows, model_options, RegionOptions(class_name, masks, top_k, limit), output, cache
        )
    if found.without_masks:
        say(f"Images left out for having no mask: {found.without_masks:,}.")
    if any(name.startswith("region_") for name in found.findings[0].coverage):
        is_parsed = RegionSource.PARSER in found.findings[0].sources
        say(f"To name the regions, {'export with --regions' if is_parsed else 'add --region-names'} face, or a file.")
    print_outcome(output, _summary(found), as_json=as_json)


def _summary(found: "RegionStudy") -> Iterator[str]:
    for findings in found.findings:
        whole = findings.whole.summary()
        images = f"{whole.images:,} image{'s' * (whole.images != 1)}"
        yield f"{findings.model.name}, on {images}, with regions from the {' and '.join(findings.sources)}:"
        yield "  By IoR:   " + ", ".join(f"{each.name} {each.ior:.2f}" for each in whole.ranking[:_REGIONS_SHOWN])
        yield "  Combined: " + ", ".join(each.name for each in whole.combined_ranking[:_REGIONS_SHOWN])
        yield "  Leans on: " + (", ".join(whole.leant_on) or "no single region")
